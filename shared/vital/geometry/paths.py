"""The path of one subtask: 100 waypoints of a moving frame, expressed in its anchor's frame.

The *transit* runs from the start to the gate, the *tail* from the gate to the event (a grasp, a release or a mark),
and the *retreat* leaves it. The moving frame meets the anchor frame at the event, and the anchor's z points up.
"""

from dataclasses import dataclass

import numpy as np

from vital.geometry.curves import smoothstep
from vital.geometry.poses import Array, rotation_log, transform, turn_exp, turn_log

WAYPOINTS = 100
GATE = 59
EVENT = 79
METRES_PER_RADIAN = 0.15  # how much a turn counts toward a path's length
SLOWEST = 0.05  # m/s; anything slower in a demonstration was a pause

TRANSIT_PROGRESS = np.minimum(np.arange(WAYPOINTS) / GATE, 1.0)
# The shares of a blend's way and of its turn that are still to come at each waypoint.
TO_GO, TO_TURN = 1 - TRANSIT_PROGRESS, 1 - smoothstep(TRANSIT_PROGRESS)


@dataclass(frozen=True)
class Paths:
    frames: Array  # (b, 100, 4, 4) anchor_from_moving
    speeds: Array  # (b, 100) m/s along the path


def step_lengths(frames: Array) -> Array:
    """The length (..., k - 1) of each step between frames (..., k, 4, 4), turning included."""
    steps = np.diff(frames, axis=-3)
    # A small turn by θ changes a rotation matrix by √2 θ in the Frobenius norm.
    weights = np.array([METRES_PER_RADIAN**2 / 2] * 3 + [1.0])
    lengths: Array = np.sqrt(np.einsum("...ij,...ij,j->...", steps, steps, weights))
    return lengths


def blend(starts: Array) -> Array:
    """The plainest paths (b, 100, 4, 4) from starts (b, 4, 4) to the anchor: a line and one turn, done by the gate."""
    turn = turn_log(starts[:, :3, :3])[:, None] * TO_TURN[:, None]
    return transform(starts[:, None, :3, 3] * TO_GO[:, None], turn_exp(turn))


def to_channels(paths: Paths, base: Array) -> Array:
    """Paths as numbers (b, 100, 7) to learn: offset and turn from the frames `base`, and log speed."""
    turn = rotation_log(base[..., :3, :3].swapaxes(-1, -2) @ paths.frames[..., :3, :3])
    offset = paths.frames[..., :3, 3] - base[..., :3, 3]
    return np.concatenate([offset, turn, np.log(paths.speeds)[..., None]], axis=-1)
