import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from vital.geometry import paths
from vital.geometry.paths import GATE
from vital.geometry.poses import from_rpy_deg, transform


def random_frames(seed, *shape):
    rng = np.random.default_rng(seed)
    return transform(rng.normal(size=(*shape, 3)), Rotation.random(rng=rng, shape=shape).as_matrix())


def test_a_step_counts_its_shift_and_its_turn():
    frames = np.array(
        [np.eye(4), from_rpy_deg((0.003, 0, 0.004), (0, 0, 0)), from_rpy_deg((0.003, 0, 0.004), (0, 2, 0))]
    )
    assert_allclose(paths.step_lengths(frames), [0.005, np.radians(2) * paths.METRES_PER_RADIAN], rtol=1e-4)


def test_a_blend_goes_from_its_start_to_the_anchor_by_the_gate():
    starts = random_frames(0, 20)
    frames = paths.blend(starts)
    assert_allclose(frames[:, 0], starts, atol=1e-9)
    assert np.abs(frames[:, GATE:] - np.eye(4)).max() < 1e-12
    assert np.abs(np.diff(frames, axis=1)).max() < 0.15
