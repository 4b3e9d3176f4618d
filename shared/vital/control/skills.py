"""What demonstrations showed: how each object was grasped, and what was then done with it.

Skills fix the frames of each subtask, relative to the objects' sizes. The path between those frames is the model's.
"""

from functools import lru_cache
from typing import Literal

import numpy as np

from vital.geometry.poses import Array, from_pose, to_pose, transform
from vital.world.parts import Vector
from vital.world.shape import Shape
from vital.world.spec import Spec

Quaternion = tuple[float, float, float, float]


def quaternion_of(rotation: Array) -> Quaternion:
    x, y, z, w = to_pose(transform(rotation=rotation[:3, :3]))[3:].tolist()
    return x, y, z, w


class Spot(Spec):
    """A point by an object: a share of its half size, plus whatever lies outside its box in metres."""

    share: Vector
    offset: Vector = (0.0, 0.0, 0.0)

    @classmethod
    def of(cls, point: Array, shape: Shape) -> "Spot":
        within = np.clip(point, -shape.half, shape.half)
        return cls(share=(within / shape.half).tolist(), offset=(point - within).tolist())

    def on(self, shape: Shape) -> Array:
        point: Array = shape.half * self.share + self.offset
        return point


class Move(Spec):
    """A subtask done with the object in hand."""

    subtask: int
    event: Literal["mark", "release"]
    rotation: Quaternion  # grasp_from_moving
    yaw: float = 0.0  # of the anchor frame, from the anchor object's
    via: tuple[str, Spot] | None = None  # the role and point that it passes, if it reaches no goal itself

    @property
    def grasp_from_moving(self) -> Array:
        return _frame_of(self.rotation)


@lru_cache(maxsize=256)  # An array kept on the model itself would make comparing two skills fail.
def _frame_of(rotation: Quaternion) -> Array:
    return from_pose((0, 0, 0, *rotation))


class Use(Spec):
    """The moves that reached one kind of goal."""

    kind: str
    target: str | None  # the target object's name
    moves: tuple[Move, ...]


class Routine(Spec):
    """One mode of grasping one kind of object, and the uses that were shown with that grasp."""

    object: str
    round: bool
    subtask: int
    spot: Spot
    rotation: Quaternion  # object_from_grasp: z up, x the way the gripper faces
    tool_rotation: Quaternion  # grasp_from_tcp
    uses: tuple[Use, ...]


class Skills(Spec):
    subtasks: tuple[str, ...]  # a name for each subtask index; each mode has subtasks of its own
    routines: tuple[Routine, ...]
