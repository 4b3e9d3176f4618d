"""A person's corrections, blended into a policy's motion (paper §3.4).

In residual mode each wrist's displacement, times a small gain, is added to its tool's position. One press brakes the
arms and hands them over to full teleoperation; the next hands them back, and the policy plans from where things are.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from vital.arm import gripper, kinematics
from vital.arm.timing import TICK
from vital.control.retarget import FRAME, TICKS_PER_FRAME, Hands, Retargeter
from vital.control.sequencer import held_role
from vital.control.source import Source
from vital.control.tracker import Tracker
from vital.geometry.poses import Array, capped, invert, transform
from vital.world.state import Command, Observation
from vital.world.task import Task

_SMOOTHING = 0.35  # of each of two stages, a frame
_NUDGE_SPEED = 0.1  # m/s at the tool, however a hand jumps
_STILL = 0.01  # rad between the arms and their targets, for the policy to take them back


class Pilot(Protocol):
    """A policy in the course of one run."""

    def __call__(self, observation: Observation) -> Command | None: ...

    def interrupt(self) -> None:
        """Someone else has moved the arms: plan afresh at the next call."""


@dataclass(frozen=True)
class Outlook:
    """What the person is shown."""

    source: Source
    residual: Array  # (arms, 3)
    idle: bool  # the policy has finished or given up


Corrector = Callable[[Observation, Outlook], Hands | None]


class Blender:
    """A controller that gives a frame's ticks at a time. The run ends when the corrector gives no hands."""

    def __init__(self, task: Task, pilot: Pilot, corrector: Corrector) -> None:
        self._task, self._pilot, self._corrector = task, pilot, corrector
        self._base_from_world, arms = invert(task.cell.bases), len(task.cell.arms)
        self._gains = np.array([[task.cell.corrections.gain_of(arm)] for arm in task.cell.arms])
        self._last: Command | None = None
        self._retargeter: Retargeter | None = None
        self._switching = self._to_hand = self._by_hand = self._idle = False
        self._stages = np.zeros((2, arms, 3))
        self._at_grasp = np.zeros((arms, 3))
        self._clutch: Array | None = None
        self._plan: Command | None = None  # what is left of the policy's command, up to its next look
        self.hands: Hands | None = None

    @property
    def residual(self) -> Array:
        residual: Array = self._stages[1]
        return residual

    @property
    def source(self) -> Source:
        return "human" if self._by_hand else "residual" if np.abs(self.residual).max() > 1e-5 else "policy"

    def __call__(self, observation: Observation) -> Command | None:
        if self._last is None:
            self._last = self._standing(observation)
            self._start(observation.joints)
        self.hands = self._corrector(observation, Outlook(self.source, self.residual, self._idle))
        if self.hands is None:
            return None
        if self.hands.takeover:
            # A second press does not call the braking off: the plan that was left no longer fits the arms.
            self._switching, self._to_hand = True, not self._to_hand
        if self._switching:
            self._last = self._switch(observation, self._last)
        elif self._by_hand:
            self._last = self._teleoperated(observation, self.hands, self._last)
        else:
            self._last = self._nudged(observation, self.hands, self._last)
        return self._last

    def _standing(self, observation: Observation) -> Command:
        """A run may begin with an object in hand."""
        rest = Command.rest(observation.joints)
        for arm in np.flatnonzero(observation.holding).tolist():
            role = held_role(self._task, observation, arm)
            rest.widths[:, arm] = 0.0
            rest.forces[arm] = self._task.objects[role].object.grip_force if role else gripper.MIN_FORCE
        return rest

    def _start(self, joints: Array) -> None:
        # The policy keeps to 95% of the limits, which leaves the rest for a nudge.
        self._tracker = Tracker(self._task.cell.limits, joints, (0.995, 0.995))
        self._nominal = self._aim = joints

    def _switch(self, observation: Observation, last: Command) -> Command:
        """Whoever takes the arms gets them at rest, with the hands' next poses as the origin."""
        tracker = self._retargeter.tracker if self._retargeter else self._tracker
        if tracker.at_rest and (self._to_hand or np.abs(observation.joints - tracker.joints).max() < _STILL):
            self._switching, self._by_hand, self._idle = False, self._to_hand, False
            self._stages, self._at_grasp = np.zeros_like(self._stages), np.zeros_like(self._at_grasp)
            self._clutch = self._plan = self._retargeter = None
            self._start(tracker.joints)
            if not self._by_hand:
                self._pilot.interrupt()
        return _with_grippers(last, np.array([tracker.brake() for _ in range(TICKS_PER_FRAME)]))

    def _teleoperated(self, observation: Observation, hands: Hands, last: Command) -> Command:
        if self._retargeter is None:
            self._retargeter = Retargeter(self._task, replace(observation, joints=self._tracker.joints), hands)
            self._retargeter.keep_gripping(last, observation)
        return self._retargeter.command(observation, hands)

    def _nudged(self, observation: Observation, hands: Hands, last: Command) -> Command:
        if not self._idle and not (self._plan and len(self._plan.joints)):
            plan = self._pilot(self._unnudged(observation))
            self._plan, self._idle = plan and _rows(plan, slice(plan.look_after)), plan is None
        if self._plan is None:
            return _with_grippers(last, np.array([self._tracker.brake() for _ in range(TICKS_PER_FRAME)]))
        now, self._plan = _rows(self._plan, slice(TICKS_PER_FRAME)), _rows(self._plan, slice(TICKS_PER_FRAME, None))
        before = self.residual
        self._filter(hands.poses[:, :3, 3])
        shares = np.arange(1, len(now.joints) + 1) / len(now.joints)
        joints = []
        for nominal, share in zip(now.joints, shares, strict=True):
            aim = self._shifted(nominal, before + share * (self.residual - before))
            joints.append(self._tracker.follow(self._aim, (aim - self._aim) / TICK))
            self._nominal, self._aim = nominal, aim
        return replace(now, joints=np.array(joints))

    def _filter(self, wrists: Array) -> None:
        self._clutch = wrists if self._clutch is None else self._clutch
        wanted = capped(self._gains * (wrists - self._clutch), self._task.cell.corrections.cap)
        first = self._stages[0] + capped(_SMOOTHING * (wanted - self._stages[0]), _NUDGE_SPEED * FRAME)
        self._stages = np.array([first, self._stages[1] + _SMOOTHING * (first - self._stages[1])])

    def _shifted(self, joints: Array, residual: Array) -> Array:
        if not residual.any():
            return joints
        tools = np.array([self._task.cell.tcp(arm, row) for arm, row in enumerate(joints)])
        solved, reached = kinematics.inverse(
            self._base_from_world @ transform(residual) @ tools, joints, gripper.TOOL_LENGTH
        )
        return np.where(reached[:, None], solved, joints + self._aim - self._nominal)

    def _unnudged(self, observation: Observation) -> Observation:
        """As if nobody had nudged, so that the policy neither fights a nudge nor repeats it.

        The nudge at the moment of a grasp stays in the held object's pose: it made up for the camera's bias, which the
        closed loop would otherwise take out a second time.
        """
        poses = dict(observation.poses)
        for arm, residual in enumerate(self.residual):
            if not observation.holding[arm]:
                self._at_grasp[arm] = residual
            elif role := held_role(self._task, observation, arm):
                poses[role] = transform(self._at_grasp[arm] - residual) @ poses[role]
        return replace(observation, joints=self._shifted(observation.joints, -self.residual), poses=poses)


def _rows(command: Command, rows: slice) -> Command:
    return Command(command.joints[rows], command.widths[rows], command.forces)


def _with_grippers(last: Command, joints: Array) -> Command:
    return Command(joints, last.widths[-1:].repeat(len(joints), axis=0), last.forces)
