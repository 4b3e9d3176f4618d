"""The search for the next routine: which object, arm, grasp and spot, such that every motion in it passes the screen.

The search for one scene is a generator that yields its questions. `solve` runs many side by side and answers their
questions in batches, so the same code plans one live step or a whole chunk of generated episodes.
"""

from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from vital.arm import gripper
from vital.control import agenda, targets
from vital.control.agenda import Finished
from vital.control.attempts import Attempt, Park, Probe, Propose, attempt, park, probe
from vital.control.grasps import Hold, Repertoire
from vital.control.motion import Motion, finger_gaps
from vital.control.skills import Move
from vital.geometry.poses import Array, invert
from vital.world.conditions import Condition, Held, Released, Struck
from vital.world.state import Facts, Scene
from vital.world.task import Task

T = TypeVar("T")
Search = Generator[Probe | Attempt | Park, Any, T]

AT_HOME = 0.35  # rad from every joint of a waiting posture
_STRIKE_RESERVE = 1.45  # times the speed that the goal asks for
_LEVEL = np.cos(np.radians(30))
_FLIPS = ((0.0, 0.0), (0.15, 0.0))
_PARKS = ((0.2, 0.08), (0.15, 0.0), (0.3, 0.05), (0.1, 0.15), (0.0, 0.0), (0.45, 0.0), (0.2, 0.2), (0.05, 0.05))


@dataclass(frozen=True)
class State:
    """The cell as the planner knows or predicts it."""

    poses: dict[str, Array]
    joints: Array  # (arms, 6)
    widths: tuple[float, ...]
    holds: tuple[Hold | None, ...]
    finished: Finished
    moves_done: int = 0  # toward the condition in hand


@dataclass(frozen=True)
class Planned:
    motion: Motion
    after: State
    reaches: Condition | None = None
    flips: bool = False
    hold: Hold | None = None  # as it is at the event
    target: str | None = None  # the object that the anchor goes with


@dataclass(frozen=True)
class _Effort:
    tries: int  # candidates for one subtask
    branches: int  # of those that pass, how many are followed up
    detours: int  # tried for each candidate whose own path is refused


_EFFORTS = (_Effort(3, 1, 0), _Effort(10, 2, 1), _Effort(24, 4, 3))
_OVER = ((0.0, 0.12), (-0.12, 0.05), (0.0, 0.22))
_NEARER = ((0.12, -0.03), (-0.12, 0.0), (0.25, -0.06))


@dataclass
class Planner:
    repertoire: Repertoire
    rng: np.random.Generator | None = None  # given, it varies the choices; otherwise the cheapest come first
    budget: int = 1500  # refused motions, after which a planner stops trying
    may_flip: bool = True  # whether an arm may first bend its wrist the other way
    recovers: bool = False  # whether a carried object that can go nowhere else may be put down
    may_stay: bool = False  # whether an empty hand may go for its object from where it is, without going home first
    refusals: Counter[str] = field(default_factory=Counter)

    @property
    def task(self) -> Task:
        return self.repertoire.task

    @property
    def reason(self) -> str:
        """The commonest reason why candidates were refused."""
        return self.refusals.most_common(1)[0][0] if self.refusals else "unreachable"

    def routine(self, state: State) -> Search[list[Planned] | None]:
        """Motions until the hand is empty and home again, or has done its work. Empty if the task is complete."""
        if self.may_stay and not any(state.holds):
            arms = list(range(len(state.holds)))
            furthest = max(arms, key=lambda arm: np.abs(state.joints[arm] - self._postures(state, arm)[0]).max())
            if found := (yield from self._fetch(state, self._next(state), [furthest], _EFFORTS[0])):
                return found
        for arm, hold in enumerate(state.holds):
            away = hold is None and np.abs(state.joints[arm] - self._postures(state, arm)[0]).max() > AT_HOME
            if away and (parked := (yield from self._park(state, arm))):
                return parked
        if not (conditions := self._next(state)):
            return []
        carrier = [arm for arm, hold in enumerate(state.holds) if hold and hold.role == conditions[0].subject]
        free = [arm for arm, hold in enumerate(state.holds) if hold is None]
        for effort in _EFFORTS:
            search = self._carry(state, carrier[0], effort) if carrier else self._fetch(state, conditions, free, effort)
            if found := (yield from search):
                return found
            for arm in free if self.may_flip and not carrier else ():
                if (flip := (yield from self._park(state, arm, flip=True))) and (
                    found := (yield from self._fetch(flip[0].after, conditions, [arm], effort))
                ):
                    return flip + found
        return (yield from self._put_down(state, carrier[0])) if carrier and self.recovers else None

    def episode(self, state: State) -> Search[list[Planned] | None]:
        """Routines until the task is complete, each planned from where the last is predicted to end."""
        planned: list[Planned] = []
        while routine := (yield from self.routine(state)):
            planned += routine
            state = routine[-1].after
        return None if routine is None else planned

    def _next(self, state: State) -> list[Condition]:
        return agenda.next_conditions(self.task, state.finished, [hold.role for hold in state.holds if hold])

    def _fetch(
        self, state: State, conditions: list[Condition], free: list[int], effort: _Effort
    ) -> Search[list[Planned] | None]:
        unique = {(c.subject, g.routine.subtask): g for c in conditions for g in self.repertoire.grasps_for(c)}
        options = [(role, grasps, arm) for (role, _), grasps in unique.items() for arm in free if len(grasps.widths)]
        if not options:
            self.refusals["no_grasp_fits"] += 1
            return None
        counts = [len(grasps.widths) for _, grasps, _ in options]
        tools = np.concatenate([state.poses[role] @ grasps.object_from_tcp for role, grasps, _ in options])
        costs = yield Probe(
            np.repeat([arm for _, _, arm in options], counts),
            state.joints,
            tools,
            state.poses,
            np.repeat([role for role, _, _ in options], counts),
        )
        by_option = np.split(self._vary(costs), np.cumsum(counts[:-1], dtype=int))
        for choice in self._ranked(self._vary(np.array([c.min() for c in by_option]), 1.0)):
            role, grasps, arm = options[choice]
            anchors = state.poses[role] @ grasps.object_from_grasp
            branches = effort.branches
            # An object that lies otherwise than it was shown has no demonstrated grasp.
            for i in self._ranked(np.where(anchors[:, 2, 2] > _LEVEL, by_option[choice], np.inf))[: effort.tries]:
                in_hand = invert(grasps.object_from_tcp[i])
                hold = Hold(role, grasps.routine, grasps.object_from_grasp[i], in_hand, float(grasps.widths[i]))
                subtask, tool = grasps.routine.subtask, grasps.grasp_from_tcp[i]
                grasp = Attempt("grasp", subtask, arm, state.joints, state.poses, hold, anchors[i], tool)
                if motion := (yield from self._try(grasp, effort)):
                    step = self._after(state, grasp, motion, None, role)
                    if (rest := (yield from self._carry(step.after, arm, effort))) is not None:
                        return [step, *rest]
                    if not (branches := branches - 1):
                        break
        return None

    def _carry(self, state: State, arm: int, effort: _Effort) -> Search[list[Planned] | None]:
        hold = state.holds[arm]
        if hold is None:
            return (yield from self._park(state, arm))
        conditions = [condition for condition in self._next(state) if condition.subject == hold.role]
        for condition in conditions:
            for use in self.repertoire.uses(hold.routine, condition):
                moves = use.moves[state.moves_done :]
                if moves and (found := (yield from self._move(state, arm, hold, condition, moves[0], effort))):
                    return found
        return None if conditions else []

    def _put_down(self, state: State, arm: int) -> Search[list[Planned] | None]:
        """Another grasp, or the other arm, may do what this one cannot."""
        hold = state.holds[arm]
        assert hold is not None
        for use in self.repertoire.uses(hold.routine, aside := Released(object=hold.role)):
            if found := (yield from self._move(state, arm, hold, aside, use.moves[-1], _EFFORTS[-1])):
                return found
        return None

    def _move(
        self, state: State, arm: int, hold: Hold, condition: Condition, move: Move, effort: _Effort
    ) -> Search[list[Planned] | None]:
        object_from_moving = targets.moving_frame(self.task, hold, condition, move)
        moving_from_tcp = invert(hold.tcp_from_object @ object_from_moving)
        sharing = [c for c in self.task.goal.conditions if c.anchor and c.anchor == condition.anchor]
        crowded = any(c.subject != hold.role and c not in state.finished for c in sharing)
        anchors, costs = targets.anchors(self.task, state.poses, condition, move, object_from_moving, crowded=crowded)
        costs += yield Probe(
            np.full(len(anchors), arm),
            state.joints,
            anchors @ moving_from_tcp,
            state.poses,
            np.full(len(anchors), hold.role),
        )
        arrival = _STRIKE_RESERVE * condition.speed if isinstance(condition, Struck) and not move.via else 0.0
        branches, target = effort.branches, move.via[0] if move.via else condition.anchor
        for i in self._ranked(self._vary(costs))[: effort.tries]:
            asked = Attempt(
                move.event, move.subtask, arm, state.joints, state.poses, hold, anchors[i], moving_from_tcp, arrival
            )
            if motion := (yield from self._try(asked, effort)):
                step = self._after(state, asked, motion, None if move.via else condition, target)
                if (rest := (yield from self._carry(step.after, arm, effort))) is not None:
                    return [step, *rest]
                if not (branches := branches - 1):
                    break
        return None

    def _postures(self, state: State, arm: int) -> Array:
        """The arm's waiting postures, first the one whose wrist is bent as it is now."""
        postures = self.task.cell.postures[arm]
        same_wrist = np.sin(postures[0, 4]) * np.sin(state.joints[arm, 4]) > 0
        ordered: Array = postures if same_wrist else postures[::-1]
        return ordered

    def _park(self, state: State, arm: int, *, flip: bool = False) -> Search[list[Planned] | None]:
        posture = self._postures(state, arm)[int(flip)]
        if flip and np.array_equal(*self.task.cell.postures[arm]):
            return None
        for rise, back in _FLIPS if flip else _PARKS:
            motion = yield from self._ask(Park(arm, state.joints, state.widths[arm], state.poses, posture, rise, back))
            if isinstance(motion, Motion):
                return [Planned(motion, replace(state, joints=_moved(state.joints, motion)), flips=flip)]
        return None

    def _try(self, asked: Attempt, effort: _Effort) -> Search[Motion | None]:
        answer = yield from self._ask(asked)
        for detour in (_OVER if answer == "collision" else _NEARER)[: effort.detours]:
            if isinstance(answer, str):
                answer = yield from self._ask(replace(asked, detour=detour))
        return None if isinstance(answer, str) else answer

    def _ask(self, question: Attempt | Park) -> Search[Motion | str]:
        if self.refusals.total() >= self.budget:
            return "budget"
        answer: Motion | str = yield question
        if isinstance(answer, str):
            self.refusals[answer] += 1
        return answer

    def _after(
        self, state: State, asked: Attempt, motion: Motion, reaches: Condition | None, target: str | None
    ) -> Planned:
        arm, hold, released = asked.arm, asked.hold, asked.event == "release"
        holds, widths = list(state.holds), list(state.widths)
        holds[arm], widths[arm] = None if released else hold, finger_gaps(asked.event, hold.width)[1]
        poses = asked.placed if released else state.poses | {hold.role: motion.end @ hold.tcp_from_object}
        finished = state.finished | {reaches} if reaches else state.finished
        moves_done = 0 if reaches or asked.event == "grasp" else state.moves_done + 1
        after = State(poses, _moved(state.joints, motion), tuple(widths), tuple(holds), finished, moves_done)
        if not released:
            held = {c for c in self._next(after) if isinstance(c, Held) and c.subject == hold.role}
            after = replace(after, finished=finished | held)
        return Planned(motion, after, reaches, hold=hold, target=target)

    def _vary(self, costs: Array, spread: float = 0.4) -> Array:
        return costs if self.rng is None else costs + self.rng.normal(0, spread, len(costs))

    def _ranked(self, costs: Array) -> list[int]:
        order = np.argsort(costs, kind="stable")
        ranked: list[int] = order[np.isfinite(costs[order])].tolist()
        if not ranked:
            self.refusals["unreachable"] += 1
        return ranked


def initial_state(task: Task, scene: Scene) -> State:
    arms = len(scene.joints)
    finished, _ = agenda.finished_in(task, Facts(scene.poses), frozenset())
    return State(scene.poses, scene.joints, (gripper.STROKE,) * arms, (None,) * arms, finished)


def _moved(joints: Array, motion: Motion) -> Array:
    joints = joints.copy()
    joints[motion.arm] = motion.joints[-1]
    return joints


def solve(task: Task, propose: Propose, searches: Sequence[Search[T]]) -> list[T]:
    """Run searches to their ends, always answering the largest group of like questions."""
    results: dict[int, T] = {}
    waiting: dict[type, dict[int, Any]] = {Probe: {}, Park: {}, Attempt: {}}
    answers: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while True:
        for i, answer in answers.items():
            try:
                question = searches[i].send(answer)
                waiting[type(question)][i] = question
            except StopIteration as end:
                results[i] = end.value
        kind = max(waiting, key=lambda kind: len(waiting[kind]))
        batch, waiting[kind] = waiting[kind], {}
        if not (questions := list(batch.values())):
            return [results[i] for i in range(len(searches))]
        replies: Sequence[Any]
        if kind is Probe:
            replies = probe(task, questions)
        else:
            replies = park(task, questions) if kind is Park else attempt(task, propose, questions)
        answers = dict(zip(batch, replies, strict=True))
