"""The high-level state machine: from what is observed, the next motion."""

from dataclasses import replace

import numpy as np

from vital.control import agenda
from vital.control.attempts import Propose
from vital.control.grasps import Hold, Repertoire
from vital.control.intent import Intent
from vital.control.memory import Memory
from vital.control.motion import Motion
from vital.control.planner import Planned, Planner, State, solve
from vital.geometry.paths import EVENT
from vital.geometry.poses import IDENTITY, Array, apply, invert
from vital.world.conditions import PLACEMENTS, Struck
from vital.world.shape import nearest_object
from vital.world.state import Facts, Observation
from vital.world.task import Task

_IN_HAND = 0.08  # m from the tool point to the skin of what it holds, at most


def next_motion(
    repertoire: Repertoire,
    propose: Propose,
    observation: Observation,
    memory: Memory,
    rng: np.random.Generator | None = None,
    *,
    may_flip: bool = True,
    spare_grasps: int = 2,
) -> tuple[Motion | None, Memory]:
    """The first motion of the first routine that passes the screen; None when done or stuck."""
    task, conditions = repertoire.task, repertoire.task.goal.conditions
    holds = tuple(_hold(repertoire, observation, arm) for arm in range(len(observation.joints)))
    if any(holding and not hold for holding, hold in zip(observation.holding, holds, strict=True)):
        return None, replace(memory, gave_up="unknown_grasp")
    in_hand = frozenset(hold.role for hold in holds if hold)
    history = frozenset(conditions[i] for i in memory.history)
    finished, history = agenda.finished_in(task, Facts(observation.poses, gripped=in_hand), history)
    moves_done = memory.moves_done if in_hand else 0
    state = State(observation.poses, observation.joints, tuple(observation.widths), holds, finished, moves_done)
    stays = memory.resuming and memory.intent is not None and memory.intent.event == "grasp"
    planner = Planner(
        repertoire, rng, may_flip=may_flip and not memory.flipped, recovers=spare_grasps > 0, may_stay=stays
    )
    (routine,) = solve(task, propose, [planner.routine(state)])
    if not routine:
        return None, replace(memory, gave_up="no_plan" if routine is None else None)
    step = routine[0]
    # An object that stays in hand is never grasped again, so each try at holding it in its place counts as one.
    holds_in_place = step.motion.event == "mark" and isinstance(step.reaches, PLACEMENTS)
    grasps = memory.grasps + (step.motion.event == "grasp" or holds_in_place)
    if grasps > agenda.most_actions(task) + spare_grasps:
        return None, replace(memory, gave_up="out_of_retries")
    if isinstance(step.reaches, Struck):
        history |= {step.reaches}
    return step.motion, replace(
        memory,
        history=frozenset(map(conditions.index, history)),
        moves_done=step.after.moves_done,
        grasps=grasps,
        flipped=step.flips,
        gave_up=None,
        intent=_intent(task, step, observation.poses),
    )


def _intent(task: Task, step: Planned, poses: dict[str, Array]) -> Intent:
    motion = step.motion
    return Intent(
        motion.event,
        motion.subtask,
        motion.arm,
        motion.role,
        step.target,
        motion.anchor,
        poses[step.target] if step.target else IDENTITY,
        motion.moving_from_tcp,
        step.hold.tcp_from_object if step.hold else IDENTITY,
        motion.width,
        task.cell.tcp(motion.arm, motion.joints[min(EVENT, len(motion.joints) - 1)]),
    )


def held_role(task: Task, observation: Observation, arm: int) -> str | None:
    """What the gripper holds, unless that is hidden."""
    if not (observation.holding[arm] and observation.poses):
        return None
    point = task.cell.tcp(arm, observation.joints[arm])[:3, 3]
    role = nearest_object(task.shapes, observation.poses, point)
    return role if task.shapes[role].distance_to(apply(invert(observation.poses[role]), point)) < _IN_HAND else None


def _hold(repertoire: Repertoire, observation: Observation, arm: int) -> Hold | None:
    if (role := held_role(repertoire.task, observation, arm)) is None:
        return None
    tcp_from_object = invert(repertoire.task.cell.tcp(arm, observation.joints[arm])) @ observation.poses[role]
    return repertoire.recognise(role, tcp_from_object, float(observation.widths[arm]))
