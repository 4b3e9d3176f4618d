"""The high-level state machine: from what is observed, the next motion."""

from dataclasses import replace

import numpy as np

from vital.control import agenda
from vital.control.attempts import Propose
from vital.control.grasps import Hold, Repertoire
from vital.control.memory import Intent, Memory
from vital.control.motion import Motion
from vital.control.planner import Planner, State, solve
from vital.geometry.poses import invert
from vital.world.conditions import Struck
from vital.world.shape import nearest_object
from vital.world.state import Facts, Observation
from vital.world.task import Task

_SPARE_GRASPS = 2  # beyond one for each condition; then it gives up


def next_motion(
    repertoire: Repertoire,
    propose: Propose,
    observation: Observation,
    memory: Memory,
    rng: np.random.Generator | None = None,
    *,
    may_flip: bool = True,
) -> tuple[Motion | None, Memory]:
    """The first motion of the first routine that passes the screen; None when done or stuck."""
    task = repertoire.task
    holds = tuple(_hold(repertoire, observation, arm) for arm in range(len(observation.joints)))
    if any(holding and not hold for holding, hold in zip(observation.holding, holds, strict=True)):
        return None, replace(memory, gave_up="unknown_grasp")
    in_hand = frozenset(hold.role for hold in holds if hold)
    finished, history = agenda.finished_in(task, Facts(observation.poses, gripped=in_hand), memory.history)
    moves_done = memory.moves_done if in_hand else 0
    state = State(observation.poses, observation.joints, tuple(observation.widths), holds, finished, moves_done)
    (routine,) = solve(
        task, propose, [Planner(repertoire, rng, may_flip=may_flip and not memory.flipped).routine(state)]
    )
    if not routine:
        return None, replace(memory, gave_up="no_plan" if routine is None else None)
    step = routine[0]
    grasps = memory.grasps + (step.motion.event == "grasp")
    if grasps > agenda.most_actions(task) + _SPARE_GRASPS:
        return None, replace(memory, gave_up="out_of_retries")
    if isinstance(step.reaches, Struck):
        history |= {step.reaches}
    motion = step.motion
    intent = Intent(motion.event, motion.subtask, motion.arm, motion.role, motion.anchor)
    return motion, Memory(history, step.after.moves_done, grasps, step.flips, None, intent)


def held_role(task: Task, observation: Observation, arm: int) -> str | None:
    if not observation.holding[arm]:
        return None
    return nearest_object(task.shapes, observation.poses, task.cell.tcp(arm, observation.joints[arm])[:3, 3])


def _hold(repertoire: Repertoire, observation: Observation, arm: int) -> Hold | None:
    if (role := held_role(repertoire.task, observation, arm)) is None:
        return None
    tcp_from_object = invert(repertoire.task.cell.tcp(arm, observation.joints[arm])) @ observation.poses[role]
    return repertoire.recognise(role, tcp_from_object, float(observation.widths[arm]))
