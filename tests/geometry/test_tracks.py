import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from vital.geometry import paths, tracks
from vital.geometry.paths import GATE, Paths
from vital.geometry.poses import IDENTITY, transform, turn_log
from vital.geometry.tracks import Tracks


def random_frames(seed, *shape):
    rng = np.random.default_rng(seed)
    return transform(rng.normal(size=(*shape, 3)), Rotation.random(rng=rng, shape=shape).as_matrix())


def test_quaternion_algebra_agrees_with_scipy():
    p, q = (Rotation.random(50, rng=seed) for seed in (0, 1))
    vectors = np.random.default_rng(2).normal(size=(50, 3))
    assert_allclose(tracks.multiply(p.as_quat().T, q.as_quat().T).T, (p * q).as_quat(), atol=1e-12)
    assert_allclose(tracks.matrices(p.as_quat().T).transpose(2, 0, 1), p.as_matrix(), atol=1e-12)
    assert_allclose(tracks.rotate(p.as_quat().T, vectors.T).T, p.apply(vectors), atol=1e-12)


@pytest.mark.parametrize("blended", [False, True])
def test_channels_round_trip(blended):
    original = Paths(random_frames(1, 5, 100), np.random.default_rng(1).uniform(0.05, 2, (5, 100)))
    starts = original.frames[:, 0]
    channels = paths.to_channels(original, paths.blend(starts) if blended else IDENTITY).transpose(2, 0, 1)
    again = tracks.from_channels(channels, starts, turn_log(starts[:, :3, :3]) if blended else None).paths()
    assert_allclose(again.frames, original.frames, atol=1e-9)
    assert_allclose(again.speeds, original.speeds)


def test_a_transit_is_bent_smoothly_to_its_start_and_the_tail_is_left():
    original, starts = Paths(paths.blend(random_frames(3, 20)), np.ones((20, 100))), random_frames(4, 20)
    bent = tracks.from_channels(paths.to_channels(original, IDENTITY).transpose(2, 0, 1), starts).paths().frames
    assert_allclose(bent[:, 0], starts, atol=1e-9)
    assert_allclose(bent[:, GATE:], original.frames[:, GATE:], atol=1e-12)
    assert np.abs(np.diff(bent, axis=1)).max() < 0.25


def test_tracks_keep_their_frames_and_their_quaternions_keep_their_sign():
    original = Paths(random_frames(5, 30, 1) @ paths.blend(random_frames(6, 30)), np.ones((30, 100)))
    found = Tracks.of(original)
    assert_allclose(found.paths().frames, original.frames, atol=1e-9)
    assert np.abs(np.diff(found.quaternions)).max() < 0.1
