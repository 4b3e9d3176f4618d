"""What one cell needs added, in the world, to the paths that work in the twin.

What all subtasks share is the camera's, and is added to the objects' poses. The closed loop starts from it and refines
it, so it is applied once. What is left for each subtask is added to that subtask's path.
"""

from dataclasses import dataclass

import numpy as np

from vital.control.belief import NOISE, SIZE
from vital.geometry.poses import Array
from vital.world.parts import Vector
from vital.world.spec import Spec

_SPREAD = np.array([0.003, 0.003, 0.006])  # m; how a person's aim usually varies, and in height with the objects' sizes


@dataclass(frozen=True)
class Residual:
    """How far one event was from the nominal one. None where that cannot be told."""

    subtask: int
    blind: Array | None  # going by the reported poses, with the object taken to sit in the hand as it was shown
    watched: Array | None  # going by where the held object is seen; None for a grasp
    by_camera: bool = True  # whether the anchor comes from a reported pose, as against a fixed place in the cell


class Offsets(Spec):
    shared: Vector
    blind: tuple[Vector, ...]  # by subtask, for the open loop
    watched: tuple[Vector, ...]  # and for the closed loop

    def of_subtasks(self, *, open_loop: bool) -> Array:
        return np.array(self.blind if open_loop else self.watched)


def offsets_from(residuals: list[Residual], heights: list[tuple[float, float]], subtasks: int) -> Offsets:
    """`heights` has, for resting objects, how much too high each was seen and how far its centre is above its base."""
    errors, centres = np.array(heights or [(0.0, 0.0)]).T
    level = np.mean([r.blind for r in residuals if r.blind is not None and r.by_camera], axis=0) * [1, 1, 0]
    blind, watched = [], []
    for subtask in range(subtasks):
        mine = [r for r in residuals if r.subtask == subtask]
        blind.append(_clear_part([r.blind - level * r.by_camera for r in mine if r.blind is not None]))
        seen = [r.watched for r in mine if r.watched is not None]
        watched.append(_clear_part(seen) if seen else blind[-1])
    height = -np.average(errors, weights=1 / (NOISE**2 + (SIZE * centres) ** 2))
    return Offsets(shared=(level[0], level[1], height), blind=tuple(blind), watched=tuple(watched))


def _clear_part(samples: list[Array]) -> Vector:
    """The mean, shrunk toward zero as far as chance could explain it."""
    if not samples:
        return 0.0, 0.0, 0.0
    mean = np.mean(samples, axis=0)
    # A few samples say little of their own spread, so the usual one counts as two more.
    variance = (np.square(np.array(samples) - mean).sum(axis=0) + 2 * _SPREAD**2) / (len(samples) + 1) / len(samples)
    x, y, z = (mean * np.maximum(0, 1 - 2 * variance / (mean**2 + 1e-12))).tolist()
    return x, y, z
