"""The default model outside its training: its inputs, its basis, and its network in numpy, which spares torch."""

from functools import cache

import numpy as np
from scipy.special import ndtr

from vital.control.attempts import Queries
from vital.geometry.curves import spline_basis
from vital.geometry.paths import EVENT, GATE, WAYPOINTS
from vital.geometry.poses import Array, turn_log
from vital.geometry.tracks import Tracks, from_channels

INPUTS = 9


def inputs(queries: Queries) -> Array:
    """(b, 9): the subtask, the arm, and the start's place, level distance and turn."""
    rows = np.empty((len(queries.arms), INPUTS))
    rows[:, 0], rows[:, 1], rows[:, 2:5] = queries.subtasks, queries.arms, queries.starts[:, :3, 3]
    rows[:, 5], rows[:, 6:] = np.hypot(rows[:, 2], rows[:, 3]), turn_log(queries.starts[:, :3, :3])
    return rows


def tracks(queries: Queries, rows: Array, coefficients: Array) -> Tracks:
    """The paths that coefficients (b, n, 7) describe, for queries whose `inputs` are `rows`."""
    return from_channels(coefficients.transpose(2, 0, 1) @ basis().T, queries.starts, rows[:, 6:])


@cache
def basis() -> Array:
    return spline_basis([0, GATE, EVENT, WAYPOINTS - 1], [7, 4, 3])


class SplineNetwork:
    """`models.Spline` and `networks.Perceptron`, forward only, from their stored weights."""

    def __init__(self, weights: dict[str, Array]) -> None:
        self._weights = {name.removeprefix("network."): array.astype(float) for name, array in weights.items()}

    def __call__(self, queries: Queries) -> Tracks:
        w, subtasks, rows = self._weights, queries.subtasks, inputs(queries)
        hidden = ((rows - w["input_mean"]) / w["input_scale"])[:, 1:] @ w["first.weight"].T + w["first.bias"]
        hidden += w["subtask.weight"][subtasks]
        for layer in ("rest.1", "rest.3"):
            hidden = (hidden * ndtr(hidden)) @ w[f"{layer}.weight"].T + w[f"{layer}.bias"]  # GELU, then linear
        mean = w["output_mean"][subtasks]
        return tracks(queries, rows, mean + w["output_scale"][subtasks] * hidden.reshape(mean.shape))
