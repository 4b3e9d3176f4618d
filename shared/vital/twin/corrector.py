"""The scripted corrector stands in for a person who watches a run and steps in.

It sees the true scene and where the gripper is heading, reacts late and imprecisely, and has only hands and presses.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vital.control.blending import Outlook
from vital.control.intent import Intent
from vital.control.memory import Memory
from vital.control.resting import settled
from vital.control.retarget import FRAME, Hands
from vital.geometry.poses import IDENTITY, UP, Array, invert, transform
from vital.twin.full import Twin
from vital.twin.operator import ScriptedOperator
from vital.twin.script import Script
from vital.world.goals import Judge
from vital.world.state import Observation
from vital.world.task import Task

REACTION = 0.25  # s

_NOTICED = 0.45  # m from the event, within which it can tell that the gripper will miss
_MISJUDGED = 0.0015  # m, a standard deviation for each subtask
_HAND_SPEED = 0.8  # m/s
_TREMOR = 0.002  # m, at the hand
_TAKEOVERS = 2


class ScriptedCorrector:
    def __init__(
        self, task: Task, twin: Twin, script: Script, shown: Callable[[], Memory], rng: np.random.Generator
    ) -> None:
        """`shown` gives the policy's plan, which a person sees drawn."""
        self._task, self._twin, self._script, self._shown, self._rng = task, twin, script, shown, rng
        arms = len(task.cell.arms)
        self._gains = np.array([[task.cell.corrections.gain_of(arm)] for arm in task.cell.arms])
        self._wrists, self._wanted = np.zeros((arms, 3)), np.zeros((arms, 3))
        self._decided = deque([(self._wanted, False)] * round(REACTION / FRAME + 0.01))
        self._intent: Intent | None = None
        self._misjudged = np.zeros(3)
        self._operator: ScriptedOperator | None = None
        self._pressed, self._takeovers = False, 0

    def __call__(self, _: Observation, outlook: Outlook) -> Hands | None:
        if outlook.source == "human":
            return self._by_hand()
        if self._operator:
            self._operator, self._pressed, self._wanted = None, False, 0 * self._wanted
            self._wrists, self._decided = self._wanted, deque([(self._wanted, False)] * len(self._decided))
        stuck = outlook.idle and not self._pressed
        if stuck and (self._takeovers == _TAKEOVERS or not self._shown().gave_up or self._is_done()):
            return None
        self._pressed, self._takeovers = self._pressed or stuck, self._takeovers + stuck
        self._judge()
        self._decided.append((self._wanted, stuck))
        wanted, presses = self._decided.popleft()
        way = wanted / self._gains - self._wrists
        self._wrists = self._wrists + way / np.maximum(
            1, np.linalg.norm(way, axis=1, keepdims=True) / (_HAND_SPEED * FRAME)
        )
        trembling = self._wrists + self._rng.normal(0, _TREMOR, way.shape) * self._wrists.any(axis=1, keepdims=True)
        return _hands(transform(trembling), takeover=presses)

    def _is_done(self) -> bool:
        return Judge(self._twin.task.goal, self._twin.task.shapes).verdict(self._twin.facts()) is None

    def _by_hand(self) -> Hands | None:
        """The first time it gets the object in hand and gives the arms back. The second time it finishes the task."""
        truth = self._twin.truth()
        if self._operator is None:
            self._operator, self._held = (
                ScriptedOperator(self._twin.task, self._script, 0, self._rng),
                truth.holding.any(),
            )
            self._last: Hands | None = None
        if (
            self._last
            and self._takeovers < _TAKEOVERS
            and self._operator.between_motions
            and truth.holding.any() != self._held
        ):
            hands, self._pressed = _hands(self._last.poses, takeover=self._pressed), False
            return hands
        self._last = self._operator(truth)
        return self._last

    def _judge(self) -> None:
        """Set the nudge that would bring the gripper to where it should be at the coming event."""
        memory, cell = self._shown(), self._task.cell
        intent, course = memory.intent, memory.course
        if not (intent and course and course.event >= 0 and intent.target):
            return
        if intent is not self._intent:
            self._intent, self._misjudged = intent, self._rng.normal(0, _MISJUDGED, 3)
        truth = self._twin.truth()
        tool, heading = cell.tcp(
            intent.arm, np.array([truth.joints[intent.arm], course.joints[course.event, intent.arm]])
        )
        if np.linalg.norm((tool - heading)[:3, 3]) < _NOTICED and truth.holding[intent.arm] == (
            intent.event != "grasp"
        ):
            sizes = {
                role: self._twin.task.shapes[role].half[2] / shape.half[2] for role, shape in self._task.shapes.items()
            }
            target = settled(
                self._task, {r: p for r, p in truth.poses.items() if r == intent.target or r != intent.role}
            )[intent.target]
            in_hand = IDENTITY if intent.event == "grasp" else invert(tool) @ truth.poses[intent.role]
            right = self._as_it_should_be(intent).tool_for(
                self._task, target, sizes[intent.target], in_hand, sizes[intent.role]
            )
            # A nudge turns nothing, so it is the point that matters which is brought to its place.
            point = (
                np.r_[0, 0, 0, 1.0]
                if intent.event == "grasp"
                else in_hand @ invert(intent.moving_from_tcp @ intent.tcp_from_object)[:, 3]
            )
            self._wanted = self._wanted.copy()
            self._wanted[intent.arm] = ((right - heading) @ point)[:3] + self._misjudged

    def _as_it_should_be(self, intent: Intent) -> Intent:
        """Without whatever the policy has learned to add: a person goes by the objects."""
        strikes = (intent.role, intent.target) in self._task.strikes
        height = {"grasp": 0.0, "release": self._script.drop, "mark": -self._script.follow_through * strikes}[
            intent.event
        ]
        return replace(intent, tool=transform(UP * height) @ intent.anchor @ intent.moving_from_tcp)


def _hands(poses: Array, *, takeover: bool) -> Hands:
    return Hands(poses, np.zeros(len(poses), bool), np.zeros(len(poses), bool), takeover)
