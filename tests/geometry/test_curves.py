import numpy as np
import pytest
from numpy.testing import assert_allclose

from vital.geometry.curves import arc_length, fit_polynomial, resample, spline_basis


def test_resampling_spaces_unevenly_sampled_arcs_evenly():
    def arcs(u):
        return np.array([radius * np.c_[np.cos(2 * u), np.sin(2 * u)] for radius in (0.5, 3.0)])

    points = arcs(np.linspace(0, 1, 2000) ** 3)
    assert_allclose(arc_length(points)[:, -1], [1, 6], rtol=1e-5)
    assert_allclose(resample(points, arc_length(points), 100), arcs(np.linspace(0, 1, 100)), atol=1e-5)


def test_resampling_keeps_both_ends_of_rows_that_pause_or_never_move():
    points = np.random.default_rng(0).normal(size=(50, 30, 3))
    points[:, :5], points[:, -5:], points[7] = points[:, :1], points[:, -1:], 4.0
    assert_allclose(resample(points, arc_length(points), 17)[:, [0, -1]], points[:, [0, -1]], atol=1e-9)


@pytest.mark.parametrize("degree", [2, 5, 9])
def test_the_fit_is_the_best_polynomial_through_both_ends(degree):
    u, values = np.linspace(0, 1, 60), np.random.default_rng(degree).normal(size=(60, 2)).cumsum(axis=0)
    fitted = fit_polynomial(values, degree)
    pinned = np.polynomial.polynomial.polyfit(2 * u - 1, values, degree, w=np.r_[1e5, np.ones(58), 1e5])
    assert_allclose(fitted, np.polynomial.polynomial.polyval(2 * u - 1, pinned).T, atol=1e-5)
    assert_allclose(fitted[[0, -1]], values[[0, -1]], atol=1e-12)


def test_splines_hold_any_cubic_and_bend_only_at_joins():
    basis, k = spline_basis([0, 59, 79, 99], [4, 2, 2]), np.arange(100.0)

    def misfit(curve):
        return np.abs(basis @ np.linalg.lstsq(basis, curve)[0] - curve).max()

    assert_allclose(basis.sum(axis=1), 1)
    assert np.linalg.matrix_rank(basis) == basis.shape[1]
    assert misfit((k / 30 - 1) ** 3 + np.abs(k - 59) - 2 * np.abs(k - 79)) < 1e-9
    assert misfit(np.abs(k - 30)) > 0.5
