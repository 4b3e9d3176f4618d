"""A planned motion of one arm, and the command that carries it out."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vital.arm import gripper, timing
from vital.geometry.paths import EVENT
from vital.geometry.poses import Array
from vital.world.state import Command
from vital.world.task import Task

Event = Literal["grasp", "mark", "release", "park"]
EVENTS: tuple[Event, ...] = ("grasp", "mark", "release", "park")

_SETTLE = 0.15  # s at the event, on top of the fingers' travel


@dataclass(frozen=True)
class Motion:
    """One subtask, or the way home after one. A park has no anchor, and its frames are the identity."""

    event: Event
    arm: int
    joints: Array  # (k, 6)
    speeds: Array  # (k,) as scaled by `vital.arm.timing`
    subtask: int
    role: str  # the object grasped or in hand
    width: float  # the object's, between the pads
    anchor: Array  # world_from_anchor
    moving_from_tcp: Array
    pace: Array  # (k,) the wanted speeds in m/s, before scaling
    end: Array  # world_from_tcp at the last waypoint

    def ticks(self) -> tuple[Array, Array]:
        """Joint targets, a tick each, up to the event and after it."""
        if self.event == "park":
            return timing.at_ticks(self.joints, self.speeds), self.joints[-1:]
        return (
            timing.at_ticks(self.joints[: EVENT + 1], self.speeds[: EVENT + 1]),
            timing.at_ticks(self.joints[EVENT:], self.speeds[EVENT:]),
        )


def finger_gaps(event: Event, width: float) -> tuple[float, float]:
    """The gap between the pads before an event and after it, around an object this wide."""
    if event == "grasp":
        return gripper.opening(width, gripper.APPROACH_GAP), width
    return width, width if event == "mark" else gripper.opening(width, gripper.RELEASE_GAP)


def event_rows(motion: Motion) -> tuple[int, int]:
    """In the motion's command, the row that reaches the event and the first row of the retreat."""
    if motion.event == "park":
        return -1, -1
    before = len(motion.ticks()[0])
    return before - 1, before + _wait(motion)


def _wait(motion: Motion) -> int:
    before, after = finger_gaps(motion.event, motion.width)
    return 0 if before == after else int((abs(before - after) / gripper.SPEED + _SETTLE) / timing.TICK)


def command_for(task: Task, motion: Motion, previous: Command) -> Command:
    """The motion as a command. The other arm and its gripper stay as the previous command left them."""
    before, after = motion.ticks()
    gaps = finger_gaps(motion.event, motion.width)
    path = np.concatenate([before, before[-1:].repeat(_wait(motion), axis=0), after, after[-1:].repeat(2, axis=0)])
    all_joints, all_widths = (
        previous.joints[-1:].repeat(len(path), axis=0),
        previous.widths[-1:].repeat(len(path), axis=0),
    )
    forces = previous.forces.copy()
    all_joints[:, motion.arm] = path
    if motion.event != "park":
        forces[motion.arm] = task.objects[motion.role].object.grip_force
        # A gripper holds by trying to close all the way.
        all_widths[: len(before), motion.arm] = gaps[0] if motion.event == "grasp" else 0.0
        all_widths[len(before) :, motion.arm] = gaps[1] if motion.event == "release" else 0.0
    return Command(all_joints, all_widths, forces)
