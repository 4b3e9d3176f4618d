"""Retargeting: from an operator's hands and buttons, at 30 Hz, to commands within the robot's limits."""

from dataclasses import dataclass

import numpy as np

from vital.arm import gripper, kinematics
from vital.arm.timing import TICK
from vital.control.tracker import Tracker
from vital.geometry.poses import Array, invert, transform
from vital.world.shape import nearest_object
from vital.world.state import Command, Observation
from vital.world.task import Task

TICKS_PER_FRAME = 2
FRAME = TICKS_PER_FRAME * TICK
SCALE = 1.25  # robot metres per hand metre

_CLEAR = 0.10  # m from a release, after which the fingers open all the way
_EMPTY = 0.002  # m between pads that have closed on nothing


@dataclass(frozen=True)
class Hands:
    """One frame of an operator's input."""

    poses: Array  # (arms, 4, 4), in axes parallel to the cell's
    grip: Array  # (arms,) pressed in this frame: close if open, open if closed
    mark: Array  # (arms,) pressed in this frame
    takeover: bool = False  # pressed in this frame: from the policy to the hands, or back

    @classmethod
    def idle(cls, poses: Array, *, takeover: bool = False) -> "Hands":
        """With no gripper's or mark's press."""
        return cls(poses, np.zeros(len(poses), bool), np.zeros(len(poses), bool), takeover)


class Retargeter:
    """Motion is relative to where the hands and the tools were at the first frame, so starting moves nothing."""

    def __init__(self, task: Task, observation: Observation, hands: Hands) -> None:
        self._task, self._hands = task, hands.poses
        self._tools = np.array([task.cell.tcp(arm, joints) for arm, joints in enumerate(observation.joints)])
        self._base_from_world = invert(task.cell.bases)
        self.tracker = Tracker(task.cell.limits, observation.joints, (0.95, 0.9))
        self._wanted = observation.joints
        self._widths = observation.widths.clip(0.001, gripper.STROKE)
        self._forces = np.full(len(self._wanted), gripper.MIN_FORCE)
        self._poses = dict(observation.poses)  # a hidden object is where it was last seen
        self._released_at = self._tools[:, :3, 3].copy()
        self.closed = np.zeros(len(self._wanted), bool)
        for arm in np.flatnonzero(observation.holding).tolist():
            self._work_gripper(arm, self._tools[arm, :3, 3], observation, pressed=True)

    def keep_gripping(self, before: Command, observation: Observation) -> None:
        """Go on squeezing as `before` did, though the object be hidden or its contact flag flicker."""
        squeezing = (before.widths[-1] == 0) & (observation.widths > _EMPTY)
        self.closed |= squeezing
        self._widths[squeezing], self._forces[squeezing] = 0.0, before.forces[squeezing]

    def command(self, observation: Observation, hands: Hands) -> Command:
        self._poses |= observation.poses
        turn = hands.poses[:, :3, :3] @ self._hands[:, :3, :3].swapaxes(1, 2)
        shift = SCALE * (hands.poses - self._hands)[:, :3, 3]
        tools = transform(self._tools[:, :3, 3] + shift, turn @ self._tools[:, :3, :3])
        for arm, tool in enumerate(tools):
            self._work_gripper(arm, tool[:3, 3], observation, pressed=hands.grip[arm])
        solved, reached = kinematics.inverse(self._base_from_world @ tools, self._wanted, gripper.TOOL_LENGTH)
        # Out of reach, an arm waits at the last pose that was not.
        previous, self._wanted = self._wanted, np.where(reached[:, None], solved, self._wanted)
        pace = (self._wanted - previous) / FRAME
        joints = np.array([self.tracker.follow(previous + pace * TICK * i, pace) for i in range(TICKS_PER_FRAME)])
        return Command(joints, np.tile(self._widths, (TICKS_PER_FRAME, 1)), self._forces.copy())

    def _work_gripper(self, arm: int, position: Array, observation: Observation, *, pressed: bool) -> None:
        self.closed[arm] ^= pressed
        if pressed and self.closed[arm]:
            role = nearest_object(self._task.shapes, self._poses, position) if self._poses else None
            self._widths[arm] = 0.0
            self._forces[arm] = self._task.objects[role].object.grip_force if role else gripper.MIN_FORCE
        elif pressed:
            gap = gripper.RELEASE_GAP if observation.holding[arm] else gripper.STROKE
            self._widths[arm] = gripper.opening(observation.widths[arm], gap)
            self._released_at[arm] = position
        elif not self.closed[arm] and np.linalg.norm(position - self._released_at[arm]) > _CLEAR:
            self._widths[arm] = gripper.STROKE
