"""The executor: one function from what is observed to the next command."""

from dataclasses import replace

import numpy as np

from vital.arm import gripper
from vital.control.attempts import Propose, Queries
from vital.control.belief import Belief, glanced, updated
from vital.control.course import Course
from vital.control.grasps import repertoire_of
from vital.control.lift import lift
from vital.control.memory import Memory
from vital.control.motion import command_for, event_rows
from vital.control.sequencer import next_motion
from vital.control.steering import LOOK, steered
from vital.geometry.paths import EVENT, Paths
from vital.policy.policy import Policy
from vital.world.state import Command, Observation
from vital.world.task import Task

SPARE_GRASPS = 2  # beyond one for each condition; then it gives up
MOST_BREAKS = 6  # subtasks broken off in one run

_PRESSED, _EASING = 0.006, 0.04  # m past a strike's anchor, and m/s back out of that
_PATIENCE = 20  # looks
_LAG = 0.15  # rad by which an arm may trail the end of its course
_ASTRAY = 0.8  # rad from its course, at which an arm is not following it


class Executor:
    """A policy at work on a task, which need not be the one that it was taught.

    Open loop is the paper's way: one look before each subtask, the grasp taken to be as planned, and no second try.
    """

    def __init__(self, policy: Policy, task: Task, *, open_loop: bool = False, cell: str = "") -> None:
        """The corrections that apply are those of `cell`, by default the task's own."""
        cell = cell or task.cell.identity
        self._task, self._open_loop = task, open_loop
        propose = policy.proposer(cell, open_loop=open_loop)
        self._propose = _easing_off(propose) if task.strikes else propose
        self._bias = policy.bias(cell)
        self._repertoire = repertoire_of(task.text, policy.record.skills)

    def step(self, observation: Observation, memory: Memory) -> tuple[Command | None, Memory]:
        """The rest of a subtask. There is no command when the task is done, or when `memory.gave_up` says why not."""
        intent, course = memory.intent, memory.course and memory.course.at(observation.time)
        grasping = {intent.arm: (intent.role, intent.tcp_from_object)} if intent and intent.event == "grasp" else {}
        belief = memory.belief or Belief.first(len(observation.joints), self._bias)
        belief = (glanced if self._open_loop else updated)(self._task, belief, observation, grasping)
        memory = replace(memory, belief=belief, course=course)
        if course is None or course.done:
            memory = self._next(observation, memory, belief)
        elif np.abs(course.joints[0] - observation.joints).max() > _ASTRAY:
            memory = replace(memory, course=None, gave_up="off_course")
        elif not self._open_loop:
            memory = steered(self._task, observation, memory, belief, course)
        return memory.course.command(None if self._open_loop else LOOK) if memory.course else None, memory

    def _next(self, observation: Observation, memory: Memory, belief: Belief) -> Memory:
        standing = self._standing(observation, memory.course, belief)
        unseen = self._task.objects.keys() - belief.tracks.keys()
        unsure = any(track.jumped for track in belief.tracks.values()) or any(g and g.unfelt for g in belief.grips)
        if (unseen or unsure) and memory.patience < _PATIENCE:
            rows = standing.joints.repeat(LOOK, axis=0), standing.widths.repeat(LOOK, axis=0)
            return replace(
                memory, course=Course(observation.time, *rows, standing.forces), patience=memory.patience + 1
            )
        if unseen or memory.broken_off > MOST_BREAKS:
            return replace(memory, course=None, gave_up="object_not_seen" if unseen else "out_of_retries")
        poses = belief.poses(self._task, standing.joints[0])
        believed = replace(observation, joints=standing.joints[0], poses=poses)
        spare = 0 if self._open_loop else SPARE_GRASPS
        motion, after = next_motion(self._repertoire, self._propose, believed, memory, spare_grasps=spare)
        if motion is None:
            stuck = after.gave_up == "no_plan" and memory.resuming
            return (self._lifting(believed, memory, belief, standing) if stuck else None) or replace(after, course=None)
        command = command_for(self._task, motion, standing)
        course = Course(observation.time, command.joints, command.widths, command.forces, *event_rows(motion))
        undo = memory.history, memory.moves_done, memory.grasps
        return replace(after, course=course, screened=poses, undo=undo, resuming=False, patience=0)

    def _lifting(self, believed: Observation, memory: Memory, belief: Belief, standing: Command) -> Memory | None:
        """A carry that was broken off low down begins where no demonstration did. Each lift counts as another break."""
        for arm, grip in enumerate(belief.grips):
            if grip and (command := lift(self._task, believed, arm, grip, standing)):
                course = Course(believed.time, command.joints, command.widths, command.forces)
                return replace(memory, course=course, broken_off=memory.broken_off + 1)
        return None

    def _standing(self, observation: Observation, course: Course | None, belief: Belief) -> Command:
        """The command that changes nothing: a gripper that holds something keeps squeezing."""
        if course and np.abs(course.joints[-1] - observation.joints).max() < _LAG:
            return Command(course.joints[-1:], course.widths[-1:], course.forces)
        forces = [self._task.objects[g.role].object.grip_force if g else gripper.MIN_FORCE for g in belief.grips]
        widths = np.where(observation.holding, 0.0, observation.widths.clip(0, gripper.STROKE))
        return Command(observation.joints[None], widths[None], np.array(forces))


def _easing_off(propose: Propose) -> Propose:
    """A strike bends the tool in the grip. Lifted quickly, it springs back sideways and flicks a light target over."""

    def eased(queries: Queries) -> Paths:
        paths = propose(queries)
        heights = paths.frames[:, EVENT:, 2, 3]
        paths.speeds[:, EVENT + 1 :][(heights[:, :1] < -_PRESSED) & (heights[:, 1:] < _PRESSED)] = _EASING
        return paths

    return eased
