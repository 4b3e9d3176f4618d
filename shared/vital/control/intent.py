"""What a subtask is after, in terms that still hold when its target moves or its object shifts in the hand."""

from dataclasses import dataclass

import numpy as np

from vital.control.motion import Event
from vital.geometry.poses import IDENTITY, UP, Array, about_z, apply, invert, transform
from vital.world.task import Task


@dataclass(frozen=True)
class Intent:
    event: Event
    subtask: int  # -1 for a park
    arm: int
    role: str  # the object to grasp, or in hand
    target: str | None  # the object that the anchor goes with
    anchor: Array  # world_from_anchor, and the rest as they were when it was planned
    target_pose: Array
    moving_from_tcp: Array
    tcp_from_object: Array
    width: float  # the object's, between the pads
    tool: Array  # world_from_tcp at the event

    def tool_for(
        self, task: Task, target_pose: Array, target_size: float, tcp_from_object: Array, size: float
    ) -> Array:
        """world_from_tcp at the event, given the target and the held object as they are, with their sizes as shares."""
        moved = self._target_motion(task, target_pose, target_size) if self.target else IDENTITY
        wanted: Array = moved @ self.tool
        if self.event != "grasp":
            wanted = wanted @ self.tcp_from_object @ transform((1 - size) * self.point) @ invert(tcp_from_object)
        return wanted

    @property
    def point(self) -> Array:
        """Of the object, in its own frame: the one that is brought to the anchor."""
        return invert(self.moving_from_tcp @ self.tcp_from_object)[:3, 3]

    def _target_motion(self, task: Task, pose: Array, size: float) -> Array:
        shape, before = task.shapes[self.target or ""], self.target_pose
        relative = pose[:3, :3] @ before[:3, :3].T
        turn = (
            IDENTITY
            if shape.round
            else about_z(np.arctan2(relative[1, 0] - relative[0, 1], relative[0, 0] + relative[1, 1]))
        )
        foot = shape.base(before)
        # A grasp is where it was shown whatever the object's size; a top is as much higher as the object is taller.
        grown = (size - 1) * (self.anchor[2, 3] - foot[2]) * (self.event != "grasp")
        motion: Array = transform(shape.base(pose) + UP * grown - apply(turn, foot), turn[:3, :3])
        return motion
