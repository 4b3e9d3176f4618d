"""Sampled curves: arc length, resampling, and polynomial and spline bases."""

import numpy as np

from vital.geometry.poses import Array


def arc_length(points: Array) -> Array:
    """The length (..., k) along points (..., k, d), from 0."""
    steps = np.diff(points, axis=-2, prepend=points[..., :1, :])
    length: Array = np.sqrt(np.einsum("...d,...d->...", steps, steps)).cumsum(axis=-1)
    return length


def resample(values: Array, length: Array, count: int) -> Array:
    """Values (b, k, d) at `count` points evenly spaced in `length` (b, k). Both ends are kept."""
    rows, k = length.shape
    length = length - length[:, :1] + np.arange(k) * 1e-9
    # Rows are laid end to end, so that one interpolation serves the batch.
    offsets = 2.0 * np.arange(rows)[:, None]
    wanted = np.linspace(0, 1, count) + offsets
    index = np.interp(wanted, (length / length[:, -1:] + offsets).ravel(), np.arange(rows * k, dtype=float))
    lower = np.minimum(index.astype(int), (np.arange(rows) * k + k - 2)[:, None])
    flat = values.reshape(rows * k, -1)
    result: Array = flat[lower] + (index - lower)[..., None] * (flat[lower + 1] - flat[lower])
    return result


def fit_polynomial(values: Array, degree: int) -> Array:
    """The least-squares polynomial through evenly spaced values (k, d) that meets both ends exactly."""
    u = np.linspace(0, 1, len(values))[:, None]
    chord = values[0] + u * (values[-1] - values[0])
    basis = u * (1 - u) * np.polynomial.chebyshev.chebvander(2 * u[:, 0] - 1, degree - 2)
    fitted: Array = chord + basis @ np.linalg.lstsq(basis, values - chord)[0]
    return fitted


def spline_basis(joins: list[int], spans: list[int]) -> Array:
    """Cubic B-splines (joins[-1] + 1, n) with `spans[i]` pieces after `joins[i]`, free to bend at each join."""
    from scipy.interpolate import BSpline

    knots = [0.0] * 4
    for begin, end, count in zip(joins[:-1], joins[1:], spans, strict=True):
        knots += [*np.linspace(begin, end, count + 1)[1:], end, end]
    samples = np.arange(joins[-1] + 1.0)
    basis: Array = BSpline.design_matrix(samples, np.array([*knots, joins[-1]], float), 3).toarray()
    return basis


def smoothstep(u: Array) -> Array:
    u = np.clip(u, 0, 1)
    eased: Array = u * u * (3 - 2 * u)
    return eased
