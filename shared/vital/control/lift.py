"""Straight up with the object in hand: the way out of a place from which no learned path is clear."""

import numpy as np

from vital.arm import gripper, kinematics, timing
from vital.control.belief import Grip
from vital.geometry.poses import UP, Array, invert, transform
from vital.world.cell import MIN_DEXTERITY
from vital.world.screen import Leg, screen
from vital.world.state import Command, Observation
from vital.world.task import Task

_HEIGHTS = np.linspace(0, 0.12, 20)  # m
_SPEED = 0.6  # rad/s
_UNJUDGED = 0.03  # m; it may begin nearer to something than the screen's margin


def lift(task: Task, believed: Observation, arm: int, grip: Grip, standing: Command) -> Command | None:
    """None if that is out of reach, or not clear."""
    cell, start = task.cell, believed.joints[arm]
    tools = invert(cell.bases[arm]) @ transform(np.outer(_HEIGHTS, UP)) @ cell.tcp(arm, start)
    (path,), (reached,) = kinematics.follow(tools[None], start[None], gripper.TOOL_LENGTH)
    carried = grip.role, grip.tcp_from_object
    leg = Leg(arm, path, believed.joints, believed.widths[arm], believed.poses, carried, _HEIGHTS - _UNJUDGED)
    if not reached or kinematics.dexterity(path).min() < MIN_DEXTERITY or screen(task, [leg])[0]:
        return None
    wanted = np.full((1, len(path)), _SPEED)
    (speeds,) = timing.scale(path[None], wanted, 0.95 * cell.limits.joint_speed, cell.limits.joint_acceleration)
    ticks = timing.at_ticks(path, speeds)
    joints: Array = standing.joints.repeat(len(ticks) + 2, axis=0)
    joints[:, arm] = np.concatenate([ticks, ticks[-1:], ticks[-1:]])
    return Command(joints, standing.widths.repeat(len(joints), axis=0), standing.forces)
