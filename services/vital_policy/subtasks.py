"""A policy's subtasks as clients see them: by name and mode, with their frames on the objects of one task."""

import re
from dataclasses import dataclass, field

import numpy as np

from vital.control.grasps import Grasps, Hold, Repertoire
from vital.control.skills import Routine, Skills
from vital.control.targets import moving_frame
from vital.geometry.poses import Array, from_pose, invert
from vital.world.conditions import Held
from vital.world.goals import ACTIONS
from vital.world.task import Task


@dataclass(frozen=True)
class Frame:
    object_from_frame: Array  # the anchor of a grasp, or the moving frame of a move
    moving_from_tcp: Array  # if the object is held as it was shown
    width: float


@dataclass(frozen=True)
class Subtask:
    index: int
    name: str
    mode: int
    event: str
    routine: Routine
    frames: dict[str, list[Frame]] = field(default_factory=dict)  # by role


def subtasks_of(task: Task, skills: Skills) -> dict[int, Subtask]:
    """Those that the policy has learned, by index."""
    found: dict[int, Subtask] = {}
    for routine in skills.routines:
        events = [(routine.subtask, "grasp"), *((m.subtask, m.event) for use in routine.uses for m in use.moves)]
        for index, event in events:
            name, *mode = re.split(r" \(mode (\d+)\)$", skills.subtasks[index])
            found[index] = Subtask(index, name, int(mode[0]) if mode else 1, event, routine)
    repertoire = Repertoire(task, skills)
    for condition in (c for c in task.goal.conditions if isinstance(c, ACTIONS)):
        role = condition.subject
        for grasps in repertoire.grasps_for(condition):
            if not (holds := _holds(role, grasps)):
                continue
            shown = [(grasps.routine.subtask, [hold.object_from_grasp for hold in holds])]
            for use in () if isinstance(condition, Held) else repertoire.uses(grasps.routine, condition):
                shown += [(m.subtask, [moving_frame(task, hold, condition, m) for hold in holds]) for m in use.moves]
            for index, frames in shown:
                found[index].frames[role] = [
                    Frame(frame, invert(hold.tcp_from_object @ frame), hold.width)
                    for frame, hold in zip(frames, holds, strict=True)
                ]
    return found


def usual_tool(task: Task, subtask: Subtask) -> Array | None:
    """moving_from_tcp, if it is known without seeing the object in the hand, but for half a turn of the gripper."""
    if subtask.event == "grasp":
        return _shown_tool(subtask.routine)
    frames = [frame for frames in subtask.frames.values() for frame in frames]
    # Only on an upright round object does it not matter which way round the gripper took it.
    plain = all(task.shapes[role].round for role in subtask.frames) and all(
        abs(frame.object_from_frame[2, 2]) > 0.99
        and np.allclose(frame.moving_from_tcp, frames[0].moving_from_tcp, atol=0.001)
        for frame in frames
    )
    return frames[0].moving_from_tcp if frames and plain else None


def _holds(role: str, grasps: Grasps) -> list[Hold]:
    """One for each symmetry of the object, leaving out the gripper's own."""
    tool = _shown_tool(grasps.routine)
    return [
        Hold(role, grasps.routine, grasps.object_from_grasp[i], invert(grasps.object_from_tcp[i]), float(width))
        for i, width in enumerate(grasps.widths)
        if np.allclose(grasps.grasp_from_tcp[i], tool)
    ]


def _shown_tool(routine: Routine) -> Array:
    return from_pose((0, 0, 0, *routine.tool_rotation))
