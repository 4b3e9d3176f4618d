"""A person's input from the bus, made fit to move arms: one publisher, no jump, and no press lost or made twice."""

import math
import time
from collections.abc import Callable
from itertools import product

import numpy as np

from vital.control.blending import Outlook
from vital.control.retarget import Hands
from vital.episodes.messages import OperatorInput, Pose
from vital.geometry.poses import Array, from_pose, rotation_angle, transform
from vital.wire.service import log
from vital.world.state import Observation

STALE = 0.25  # s without a message, after which a hand's next pose is a new origin
FORGOTTEN = 2.0  # s without one, after which the presses made meanwhile are no longer meant
GRACE = 4.0  # s to take over from a policy that has finished or given up
ABANDONED = 30.0  # s for which the arms wait in teleoperation with no hand in view

_GLITCH = (0.15, 1.0)  # m and rad from one pose to the next: the tracker's mistake, since no hand is that fast


class Person:
    """A `Corrector`. `receive` gives the messages that have come, and waits so many seconds if there are none.

    The hands that it gives move as the person's do while those are seen, and otherwise stay where they are.
    """

    def __init__(
        self, arms: int, receive: Callable[[float], list[OperatorInput]], now: Callable[[], float] = time.monotonic
    ) -> None:
        self._arms, self._receive, self._now = arms, receive, now
        self._publisher: int | None = None
        self._ignored: set[int] = set()
        self._poses = transform(np.zeros((arms, 3)))
        self._seen: list[Array | None] = [None] * arms  # each hand's last pose, unless it has been lost since
        self._counts = np.zeros(2 * arms + 2, int)  # grips, marks, takeovers and ends
        self._pending = np.zeros_like(self._counts)
        self._heard = self._sighted = -math.inf
        self._idle_since: float | None = None
        self._begun = False

    def arrives(self, timeout: float) -> bool:
        """Wait for a publisher that shows a hand. No other is followed after that."""
        deadline = self._now() + timeout
        while self._publisher is None and (left := deadline - self._now()) > 0:
            self._listen(left)
        return self._publisher is not None

    def __call__(self, observation: Observation, outlook: Outlook) -> Hands | None:
        self._listen(0.0)
        if not self._begun:  # What was pressed while the scene was being set was not meant for this run.
            self._begun, self._pending = True, np.zeros_like(self._pending)
        pressed = self._pending > 0
        self._pending = self._pending - pressed
        grips, marks, (takeover, end) = np.split(pressed, [self._arms, 2 * self._arms])
        if takeover or not outlook.idle:
            self._idle_since = None
        elif self._idle_since is None:
            self._idle_since = observation.time
        let_be = self._idle_since is not None and observation.time - self._idle_since > GRACE
        abandoned = outlook.source == "human" and self._now() - self._sighted > ABANDONED
        return None if end or let_be or abandoned else Hands(self._poses.copy(), grips, marks, bool(takeover))

    def _listen(self, timeout: float) -> None:
        if not (messages := list(filter(self._is_followed, self._receive(timeout)))):
            return
        silence, self._heard = self._now() - self._heard, self._now()
        self._count(messages[-1], meant=silence < FORGOTTEN)
        if silence > STALE:
            self._seen, messages = [None] * self._arms, messages[-1:]
        for message, arm in product(messages, range(self._arms)):
            if pose := _usable(message, arm):
                self._move(arm, from_pose(pose))
            else:
                self._seen[arm] = None

    def _is_followed(self, message: OperatorInput) -> bool:
        if {len(message.poses), len(message.grips), len(message.marks)} != {self._arms}:
            return False
        if self._publisher is None and any(_usable(message, arm) for arm in range(self._arms)):
            self._publisher = message.publisher
        if self._publisher is not None and message.publisher not in {self._publisher, *self._ignored}:
            self._ignored.add(message.publisher)
            log.warning("another operator's input is ignored until the next run", publisher=message.publisher)
        return message.publisher == self._publisher

    def _count(self, message: OperatorInput, *, meant: bool) -> None:
        counts = np.array([*message.grips, *message.marks, message.takeovers, message.ends])
        new, self._counts = (counts - self._counts).clip(0), counts
        # Presses toggle, so however many there were, one or two have the same effect.
        waiting = self._pending + np.minimum(new, 2 - new % 2) * meant
        self._pending = np.minimum(waiting, 2 - waiting % 2)

    def _move(self, arm: int, pose: Array) -> None:
        before, self._seen[arm], self._sighted = self._seen[arm], pose, self._heard
        if before is None:
            return
        shift, held = (pose - before)[:3, 3], self._poses[arm]
        if np.linalg.norm(shift) < _GLITCH[0] and rotation_angle(pose, before) < _GLITCH[1]:
            self._poses[arm] = transform(held[:3, 3] + shift, pose[:3, :3] @ before[:3, :3].T @ held[:3, :3])


def _usable(message: OperatorInput, arm: int) -> Pose | None:
    pose = message.poses[arm]
    return pose if message.valid and pose and abs(math.hypot(*pose[3:]) - 1) < 0.01 else None
