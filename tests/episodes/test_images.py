import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from msgspec.structs import replace

from bus_tools import image, rgbd
from vital.episodes import messages
from vital.episodes.images import color_of, depth_of, image_message

seeded = settings(derandomize=True, database=None, deadline=None)


@seeded
@given(arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=12)))
def test_any_depth_comes_back_exactly(depth):
    sent = image_message(np.zeros((*depth.T.shape, 3), np.uint8), depth.T, (1, 1, 0, 0))
    np.testing.assert_array_equal(
        depth_of(messages.decode(messages.encode(sent), messages.Image)), depth.T, strict=True
    )


def test_a_noisy_frame_shrinks_to_a_quarter_and_keeps_its_colours():
    (color, depth), sent = rgbd(), image()
    assert len(sent.color) + len(sent.depth) < (color.nbytes + depth.nbytes) / 4
    assert np.abs(color_of(sent) - color.astype(int)).mean() < 5
    assert depth_of(image_message(color, None, sent.intrinsics)) is None


def test_depth_in_metres_is_refused():
    color, depth = rgbd(size=(8, 8))
    with pytest.raises(ValueError, match="depth must be uint16"):
        image_message(color, depth / 1000, (1, 1, 0, 0))


@pytest.mark.parametrize("decode", [color_of, depth_of])
def test_a_damaged_image_is_refused(decode):
    sent = image(size=(64, 48))
    cut = {"color": sent.color[:-200], "depth": sent.depth[:-1]}
    for change in (cut, {"color": b"x", "depth": b"x"}, {"size": (32, 48)}, {"size": (10**6, 10**6)}):
        with pytest.raises(ValueError, match="image"):
            decode(replace(sent, **change))


@seeded
@given(st.data())
def test_mangled_bytes_give_a_message_or_a_value_error(data):
    mangled = bytearray(messages.encode(image(size=(8, 8))))
    for _ in range(3):
        mangled[data.draw(st.integers(-120, 10))] = data.draw(st.integers(0, 255))
    try:
        found = messages.decode(bytes(mangled), messages.Image)
    except ValueError:
        return
    assert messages.decode(messages.encode(found), messages.Image) == found
    assert np.isfinite([*found.intrinsics, found.depth_unit, found.time]).all()
