"""The scripted corrector stands in for a person who watches a run and steps in.

It sees the true scene and where the gripper is heading, reacts late and imprecisely, and has only hands and presses.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from math import ceil

import numpy as np

from vital.control.blending import Outlook
from vital.control.intent import Intent
from vital.control.memory import Memory
from vital.control.resting import settled
from vital.control.retarget import FRAME, Hands
from vital.geometry.poses import IDENTITY, UP, Array, apply, capped, invert, transform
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
    """It nudges. If the policy gives up, it takes over: first to get it past one subtask, then to finish the task."""

    def __init__(
        self, task: Task, twin: Twin, script: Script, shown: Callable[[], Memory], rng: np.random.Generator
    ) -> None:
        """`shown` gives the policy's plan, which a person sees drawn."""
        self._task, self._twin, self._script, self._shown, self._rng = task, twin, script, shown, rng
        self._gains = np.array([[task.cell.corrections.gain_of(arm)] for arm in task.cell.arms])
        self._intent: Intent | None = None
        self._misjudged = np.zeros(3)
        self._takeovers = 0
        self._watch_afresh()

    def _watch_afresh(self) -> None:
        self._wrists: Array = np.zeros((len(self._gains), 3))
        # Nudges and presses that are decided on and not yet made.
        self._decided: deque[tuple[Array, bool]] = deque([(self._wrists, False)] * ceil(REACTION / FRAME))
        self._operator: ScriptedOperator | None = None
        self._last: Hands | None = None
        self._taking_over = self._was_holding = False

    def __call__(self, _: Observation, outlook: Outlook) -> Hands | None:
        if outlook.source == "human":
            return self._by_hand()
        if self._operator:
            self._watch_afresh()
        stuck = outlook.idle and not self._taking_over
        if stuck and (self._takeovers == _TAKEOVERS or not self._shown().gave_up or self._is_done()):
            return None
        self._taking_over, self._takeovers = self._taking_over or stuck, self._takeovers + stuck
        self._decided.append((self._judged(), stuck))
        wanted, presses = self._decided.popleft()
        self._wrists = self._wrists + capped(wanted / self._gains - self._wrists, _HAND_SPEED * FRAME)
        tremor = self._rng.normal(0, _TREMOR, wanted.shape) * self._wrists.any(axis=1, keepdims=True)
        return Hands.idle(transform(self._wrists + tremor), takeover=presses)

    def _is_done(self) -> bool:
        return Judge(self._twin.task.goal, self._twin.task.shapes).verdict(self._twin.facts()) is None

    def _by_hand(self) -> Hands | None:
        truth = self._twin.truth()
        if self._operator is None:
            self._operator = ScriptedOperator(self._twin.task, self._script, 0, self._rng)
            self._was_holding = bool(truth.holding.any())
        helped = self._operator.between_motions and truth.holding.any() != self._was_holding
        if self._last and helped and self._takeovers < _TAKEOVERS:
            presses, self._taking_over = self._taking_over, False
            return Hands.idle(self._last.poses, takeover=presses)
        self._last = self._operator(truth)
        return self._last

    def _judged(self) -> Array:
        """The nudges (arms, 3) that would bring the gripper to where it should be at the coming event."""
        wanted, memory = self._decided[-1][0].copy(), self._shown()
        intent, course = memory.intent, memory.course
        if not (intent and course and course.event >= 0):
            return wanted
        if intent is not self._intent:
            self._intent, self._misjudged = intent, self._rng.normal(0, _MISJUDGED, 3)
        truth, arm = self._twin.truth(), intent.arm
        tool, heading = self._task.cell.tcp(arm, np.array([truth.joints[arm], course.joints[course.event, arm]]))
        if np.linalg.norm((tool - heading)[:3, 3]) < _NOTICED and truth.holding[arm] == (intent.event != "grasp"):
            wanted[arm] = self._miss(intent, truth.poses, tool, heading) + self._misjudged
        return wanted

    def _miss(self, intent: Intent, poses: dict[str, Array], tool: Array, heading: Array) -> Array:
        """A person goes by the objects, not by what the policy has learned to add."""
        target = intent.target
        strikes = (intent.role, target) in self._task.strikes
        heights = {"grasp": 0.0, "release": self._script.drop, "mark": -self._script.follow_through * strikes}
        plain = replace(intent, tool=transform(UP * heights[intent.event]) @ intent.anchor @ intent.moving_from_tcp)
        resting = settled(
            self._task, {role: pose for role, pose in poses.items() if role == target or role != intent.role}
        )
        in_hand = invert(tool) @ poses[intent.role]
        pose, size = (resting[target], self._size(target)) if target else (IDENTITY, 1.0)
        right = plain.tool_for(self._task, pose, size, in_hand, self._size(intent.role))
        # A nudge turns nothing, so it is the point that matters which is brought to its place.
        point = np.zeros(3) if intent.event == "grasp" else apply(in_hand, intent.point)
        miss: Array = apply(right, point) - apply(heading, point)
        return miss

    def _size(self, role: str) -> float:
        return float(self._twin.task.shapes[role].half[2] / self._task.shapes[role].half[2])
