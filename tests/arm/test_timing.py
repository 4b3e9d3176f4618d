import numpy as np
import pytest
from numpy.testing import assert_allclose

from vital.arm.timing import TICK, at_ticks, scale


def rough_paths(kind, rng):
    steps = rng.normal(size=(30, 100, 6))
    if kind == "smooth":
        steps = steps.cumsum(axis=1) * 0.004
    elif kind == "jagged":
        steps *= 0.02
    elif kind == "uneven":
        steps = steps.cumsum(axis=1) * 10 ** rng.uniform(-5, -1.5, (30, 100, 1))
    else:
        steps = steps.cumsum(axis=1) * 0.004 * (rng.random((30, 100, 1)) < 0.8)
    return steps.cumsum(axis=1)


@pytest.mark.parametrize("kind", ["smooth", "jagged", "uneven", "pausing"])
@pytest.mark.parametrize(("speed", "acceleration"), [(3.0, 25.0), (0.5, 2.0), (3.0, 2.0)])
def test_ticks_keep_the_limits_from_rest_to_rest(kind, speed, acceleration):
    rng = np.random.default_rng(0)
    paths = rough_paths(kind, rng)
    for path, speeds in zip(paths, scale(paths, rng.uniform(0.3, 9, (30, 100)), speed, acceleration), strict=True):
        ticks = at_ticks(path, speeds)
        assert_allclose(ticks[-1], path[-1], atol=1e-9)
        ticks = np.concatenate([path[[0, 0]], ticks, path[[-1]]])
        assert np.abs(np.diff(ticks, axis=0)).max() <= speed * TICK * (1 + 1e-9)
        assert np.abs(np.diff(ticks, 2, axis=0)).max() <= acceleration * TICK**2


@pytest.mark.parametrize(("wanted", "cruise"), [(0.5, 0.5), (9.0, 2.0)])
def test_a_straight_path_cruises_at_the_wanted_speed_or_the_limit(wanted, cruise):
    path = np.linspace(np.zeros(6), (1, -3, 2, 0, 0.5, 1), 100)
    ticks = at_ticks(path, scale(path[None], np.full((1, 100), wanted), 2.0, 20.0)[0])
    assert np.abs(np.diff(ticks, axis=0)).max() / TICK == pytest.approx(cruise)
    assert 3 / cruise < len(ticks) * TICK < 3 / cruise + 0.25
