"""Closing the loop within a subtask: at each look the course goes on, bends, waits, or is broken off."""

from dataclasses import replace

import numpy as np

from vital.control.belief import Belief
from vital.control.course import Course
from vital.control.intent import Intent
from vital.control.memory import Memory
from vital.geometry.paths import METRES_PER_RADIAN
from vital.geometry.poses import IDENTITY, Array, rotation_angle
from vital.world.state import LEAD, Observation
from vital.world.task import Task

LOOK = 6  # ticks between looks

_CLOSE_ENOUGH = 0.001  # m
_TOO_FAR = 0.012  # m by which an event may be off, if the course can no longer bend
_MOVED = 0.025  # m, after which the way past an object is screened again
_LONGEST_WAIT = 60  # ticks for a gripper


def steered(task: Task, observation: Observation, memory: Memory, belief: Belief, course: Course) -> Memory:
    if (intent := memory.intent) is None or memory.resuming or len(course.joints) < LEAD + 2:
        return memory
    if 0 <= course.event <= LEAD or (course.event < 0 and intent.event != "park"):
        return replace(memory, course=_awaiting_gripper(course, intent, observation))
    grip, carries = belief.grips[intent.arm], intent.event in ("mark", "release")
    if carries and grip is None:
        return _broken_off(task, memory, course)
    poses, bent = belief.poses(task, observation.joints), course
    in_hand = grip.tcp_from_object if grip and carries else None
    if intent.event != "park":
        wanted = wanted_tool(task, intent, belief, poses)
        miss = _distance(wanted, task.cell.tcp(intent.arm, course.joints[course.event, intent.arm]))
        # While the event is far off, a small miss is mostly noise, and there is time to see.
        if miss > min(_CLOSE_ENOUGH * max(1.0, course.event / LOOK - 3), _TOO_FAR):
            bent = course.bent(task.cell, intent.arm, wanted) or course
            if bent is not course and not bent.is_admissible(task.cell, observation.holding, observation.widths):
                bent = course
            if bent is course and miss > _TOO_FAR:
                return _broken_off(task, memory, course)
    free = {role: pose for role, pose in poses.items() if in_hand is None or role != intent.role}
    if any(_distance(pose, memory.screened[role]) > _MOVED for role, pose in free.items()):
        if not bent.is_clear(task, intent, poses, in_hand):
            return _broken_off(task, memory, course)
        memory = replace(memory, screened=poses)
    return replace(memory, course=bent)


def wanted_tool(task: Task, intent: Intent, belief: Belief, poses: dict[str, Array]) -> Array:
    target, grip = intent.target, belief.grips[intent.arm]
    size = belief.size(target, task.shapes[target], poses[target]) if target else 1.0
    held = (grip.tcp_from_object, grip.size) if grip else (intent.tcp_from_object, 1.0)
    return intent.tool_for(task, poses[target] if target else IDENTITY, size, *held)


def _awaiting_gripper(course: Course, intent: Intent, observation: Observation) -> Course:
    """The arm does not leave before the fingers have closed on something, or on nothing, or have opened."""
    due = intent.event != "mark" and LEAD <= course.retreat < LEAD + LOOK and course.waited < _LONGEST_WAIT
    if not due:
        return course
    width, holding = observation.widths[intent.arm], observation.holding[intent.arm]
    ready = holding or width < 0.002 if intent.event == "grasp" else not holding
    return course if ready else course.waiting(LOOK)


def _broken_off(task: Task, memory: Memory, course: Course) -> Memory:
    return replace(memory.undone(), course=course.braked(task.cell), broken_off=memory.broken_off + 1, resuming=True)


def _distance(a: Array, b: Array) -> float:
    return float(np.linalg.norm((a - b)[:3, 3]) + METRES_PER_RADIAN * rotation_angle(a, b))
