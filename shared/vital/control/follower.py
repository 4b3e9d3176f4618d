"""What stands between any controller and any back end: it admits commands, and gives the robot one target a tick."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from vital.arm.timing import TICK
from vital.control.supervisor import JumpError, RefusedError, Supervisor
from vital.geometry.poses import Array
from vital.world.cell import Cell
from vital.world.state import Command, Observation

Clock = Callable[[], None]  # called after every tick: to pace the loop, or to take a sample


class Robot(Protocol):
    """A back end: a cell that can be observed and driven."""

    @property
    def cell(self) -> Cell: ...

    def observe(self) -> Observation: ...

    def drive(self, joints: Array, widths: Array, forces: Array) -> None:
        """Head for these targets over one tick."""


class Supervised(ABC):
    """A cell behind its supervisor, in this process or in another."""

    refusal: str | None = None  # the supervisor's reason, once `rollout` has given "refused"

    @abstractmethod
    def observe(self) -> Observation: ...

    @abstractmethod
    def follow(self, command: Command, clock: Clock) -> None:
        """Carry out the answer to the last observation until it is time to look again, or raise `RefusedError`."""

    @abstractmethod
    def come_to_rest(self, clock: Clock) -> None:
        """Drop what is still queued, and brake."""

    @abstractmethod
    def wait(self, ticks: int, clock: Clock) -> None:
        """Let time pass, holding the last targets."""


class LateError(RefusedError):
    """The arms had gone another way by the time a command came. What was queued goes on."""


class Targets(NamedTuple):
    """Of one tick, or of many along a first axis."""

    joints: Array  # (arms, 6)
    widths: Array  # (arms,)
    forces: Array  # (arms,)

    def rows(self, index: int | slice) -> "Targets":
        return Targets(self.joints[index], self.widths[index], self.forces[index])


class Follower(Supervised):
    """Whatever happens to the commands, the targets stay within the limits, and the grippers keep their last ones."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self._supervisor = robot, Supervisor(robot.cell)
        self._seen = robot.observe()
        rest = Command.rest(self._seen.joints)
        self.tick = round(self._seen.time / TICK)  # the path clock: rows of commands carried out
        self.applied = Targets(rest.joints[0], rest.widths[0], rest.forces)
        self.strayed = False  # the path was cut short, or ran out while the arms were moving
        self._previous = self.applied.joints
        self._queue = Targets(rest.joints[:0], rest.widths[:0], rest.widths[:0])
        self._braking = rest.joints[:0]
        self._halting = False

    @property
    def queued(self) -> int:
        return len(self._queue.joints)

    @property
    def busy(self) -> bool:
        """Whether there are rows to carry out, or speed to lose."""
        return bool(self.queued or len(self._braking))

    def observe(self) -> Observation:
        self._seen = replace(self._robot.observe(), time=self.tick * TICK)
        return self._seen

    def submit(self, command: Command, start: int) -> None:
        """Put a command in place of what is queued from tick `start` on. One that is refused changes nothing."""
        self._supervisor.check_form(command)
        if start > self.tick + self.queued:
            raise (LateError if self.strayed else RefusedError)("the command starts after the end of what is queued")
        passed, kept = max(self.tick - start, 0), self._queue.rows(slice(max(start - self.tick, 0)))
        joints, widths = command.joints[passed:], command.widths[passed:]
        if not len(joints):
            raise LateError("the command's time has passed")
        new = Targets(joints, widths, np.tile(command.forces, (len(joints), 1)))
        queue = Targets(*map(np.concatenate, zip(kept, new, strict=True)))
        recent = self._lead_in(queue.joints[0])
        try:
            self._supervisor.check_path(recent, queue.joints, queue.widths, self._seen, self._unchanged(queue))
        except JumpError as error:
            if passed or self.strayed:
                raise LateError(f"the command no longer joins the arms' motion: {error}") from error
            raise
        self._previous, self.applied = recent[0], self.applied._replace(joints=recent[1])
        self._queue, self._braking, self._halting, self.strayed = queue, joints[:0], False, False

    def halt(self) -> None:
        """Brake now. Where braking in a straight line would hit something, go on along the path until it would not."""
        if self.queued:
            braking = self._supervisor.braking(self._recent)
            self._halting = not self._supervisor.is_clear(braking, self.applied.widths, self._seen)
            if self._halting:
                grippers = (np.tile(last, (self.queued, 1)) for last in (self.applied.widths, self.applied.forces))
                self._queue = Targets(self._queue.joints, *grippers)
            else:
                self._queue, self._braking, self.strayed = self._queue.rows(slice(0)), braking, True

    def step(self) -> None:
        """One tick: the next row, or else braking, or else the last targets again."""
        self.strayed |= not self.queued and bool((self._previous != self.applied.joints).any())
        self._previous = self.applied.joints
        if self.queued:
            self.applied, self._queue = self._queue.rows(0), self._queue.rows(slice(1, None))
            self.tick += 1
            if not self.queued:
                self._braking, self._halting = self._supervisor.braking(self._recent), False
            elif self._halting:
                self.halt()
        elif len(self._braking):
            self.applied, self._braking = self.applied._replace(joints=self._braking[0]), self._braking[1:]
        self._robot.drive(*self.applied)

    def follow(self, command: Command, clock: Clock) -> None:
        self.submit(command, self.tick)
        self.wait(min(command.look_after or self.queued, self.queued), clock)

    def come_to_rest(self, clock: Clock) -> None:
        self.halt()
        while self.busy:
            self.wait(1, clock)

    def wait(self, ticks: int, clock: Clock) -> None:
        for _ in range(ticks):
            self.step()
            clock()

    @property
    def _recent(self) -> Array:
        return np.array([self._previous, self.applied.joints])

    def _lead_in(self, first: Array) -> Array:
        """The two targets before a path. From rest, it may start where the arm is or where it was last sent."""
        sent, measured = self.applied.joints, self._seen.joints
        at_rest = (self._previous == sent).all(axis=1)
        nearer = np.abs(first - measured).max(axis=1) < np.abs(first - sent).max(axis=1)
        goes_on = (first == self._queue.joints[:1]).all(axis=2).any(axis=0)
        return np.where((at_rest & nearer & ~goes_on)[:, None], measured, self._recent)

    def _unchanged(self, queue: Targets) -> int:
        """How many of these rows, from the first, have been admitted already."""
        shared = slice(min(self.queued, len(queue.joints)))
        old, new = self._queue.rows(shared), queue.rows(shared)
        same = (old.joints == new.joints).all(axis=(1, 2)) & (old.widths == new.widths).all(axis=1)
        return len(same) if same.all() else int(same.argmin())
