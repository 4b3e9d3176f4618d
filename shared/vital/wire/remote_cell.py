"""The robot service's cell, as `rollout` needs it.

The arms go on moving while the controller thinks. A controller whose commands end at rest observes when it asked to.
One that gives a few ticks at a time is asked ahead of the arms, with the newest measurements and the time at which
its command will start. If a pause of this process makes the arms brake, they take a run-up and rejoin the path, and
the controller's clock leaves that out. After two late answers in a row, the arms stop and wait for the third.
A path that was planned from an old observation is dropped, and the controller looks again.
"""

import time
from dataclasses import replace

import grpc
import numpy as np

from vital.arm import gripper, timing
from vital.arm.timing import TICK
from vital.control.follower import Clock, Supervised
from vital.control.supervisor import RefusedError
from vital.episodes import convert, messages
from vital.geometry.poses import Array, from_pose
from vital.twin.gap import as_it_is
from vital.wire.robot_client import Lease
from vital.wire.rpc import StatusError
from vital.wire.v1 import robot_pb2 as pb
from vital.wire.v1.policy_pb2 import ActReply
from vital.world.state import LEAD, Command, Facts, Observation, Scene
from vital.world.task import Task

_REJOINS = 10  # tries in a row
_STALE_S = 1.0  # from an observation to the path that answers it
_BEFORE = 2  # rows of rest that the path begins with


class RemoteCell(Supervised):
    """`foresight` is how many ticks ahead of fast arms a controller may be asked: more rides out longer pauses.

    As in a twin, `task` has the objects' true sizes. It is for the judge, and not for a controller.
    """

    def __init__(self, lease: Lease, task: Task, scene: Scene, foresight: int = LEAD) -> None:
        self.task, self._lease, self._foresight = as_it_is(task, scene), lease, foresight
        self.turned_down = False  # the last command came too late, and the one before it goes on
        self.rejoins = 0
        self._state = lease.receive().state
        load = pb.DriveRequest.Load(task=task.text, scene=convert.scene_text(scene))
        self._ask(pb.DriveRequest(load=load), lambda: None)
        self._joints = [scene.joints] * _BEFORE  # the controller's path, a row a tick
        self._widths = [np.full(len(scene.joints), gripper.STROKE)] * _BEFORE
        self._forces = np.full(len(scene.joints), gripper.MIN_FORCE)
        self._detours = 0  # ticks of run-ups
        self._resumed = 0  # the tick that the last of them led to
        self._look = 0  # the tick at which the controller observes next
        self._observed = time.monotonic()
        self._stale = 0  # answers in a row

    @property
    def time(self) -> float:
        """The cell's running time."""
        return self._state.time

    @property
    def tick(self) -> int:
        """Rows of the controller's commands that have been carried out."""
        return self._state.tick - self._detours

    @property
    def collided(self) -> bool:
        return self._state.collided

    def facts(self) -> Facts:
        return convert.facts_of(messages.decode(self._state.facts, messages.SceneFacts))

    def observe(self) -> Observation:
        self._observed = time.monotonic()
        self._look, arms = max(self._look, self.tick), self._state.arms
        poses = {role: from_pose((p.x, p.y, p.z, p.qx, p.qy, p.qz, p.qw)) for role, p in self._state.objects.items()}
        return Observation(
            self._look * TICK,
            np.array([arm.joints for arm in arms]),
            np.array([arm.width for arm in arms]),
            np.array([arm.holding for arm in arms]),
            {role: poses[role] for role in self.task.objects if role in poses},
        )

    def truth(self) -> Observation:
        """What a person who stands by the cell sees."""
        return replace(self.observe(), poses=self.facts().poses)

    def follow(self, command: Command, clock: Clock) -> None:
        start, rows = self._look, len(command.joints)
        self._stale = self._stale + 1 if rows > LEAD and time.monotonic() - self._observed > _STALE_S else 0
        if self._stale:
            self.turned_down = True
            self._halt(clock)
            if self._stale == _REJOINS:
                raise RefusedError(
                    f"the policy keeps taking over {_STALE_S:g} s to answer; is this machine overloaded?"
                )
            return
        taken = self._submit(command, start + self._detours, clock)
        # While none of its ticks has passed, a command that was not taken can still be carried out whole.
        before, self.turned_down = self.turned_down, not taken and self.tick > start
        if before and self.turned_down:
            self._halt(clock)  # or a slow controller would never get a word in, and the old path would run blind
            return
        if not self.turned_down:
            self._joints[_BEFORE + start :], self._widths[_BEFORE + start :] = command.joints, command.widths
            self._forces, self._look = command.forces, start + min(command.look_after or rows, rows)
            if not taken:
                self._rejoin(clock)
        self._reach_look(self._lead(), clock)

    def come_to_rest(self, clock: Clock) -> None:
        if self.refusal:
            return  # That has ended the lease, and the robot brakes by itself.
        self._reach_look(0, clock)
        self._halt(clock)

    def wait(self, ticks: int, clock: Clock) -> None:
        for _ in range(ticks):
            self._take(clock)

    @property
    def _end(self) -> int:
        return len(self._joints) - _BEFORE

    def _lead(self) -> int:
        """How many ticks early the controller must be asked, for the arms not to run out of rows."""
        recent = np.array(self._joints[-2:])
        if self._end - self._look >= LEAD or (recent[0] == recent[1]).all():
            return 0
        # A slow arm loses nothing by a gap, and what is done slowly needs fresh measurements.
        return self._foresight if len(timing.braking(recent, self.task.cell.limits.joint_acceleration)) > 1 else LEAD

    def _reach_look(self, early: int, clock: Clock) -> None:
        while True:
            if self._state.strayed and self.tick < self._end:
                self._rejoin(clock)
            elif self.tick < self._look - early or self._lease.unread:
                self._take(clock)
            else:
                return

    def _rejoin(self, clock: Clock) -> None:
        limits = self.task.cell.limits
        for _ in range(_REJOINS):
            self._halt(clock)
            self._resumed = max(self._resumed, self.tick)  # A run-up can be cut short too.
            at, resting = _BEFORE + self._resumed, np.array([arm.target for arm in self._state.arms])
            recent = np.array(self._joints[at - 2 : at])
            run_up = timing.run_up(resting, recent, limits.joint_speed, limits.joint_acceleration)
            joints: Array = np.array([*run_up, *self._joints[at:]])
            widths = np.array([self._widths[at - 1]] * len(run_up) + self._widths[at:])
            start = self._state.tick
            if self._submit(Command(joints, widths, self._forces), start, clock):
                self._detours = start + len(run_up) - self._resumed
                self.rejoins += 1
                self._look = max(self._look, self._resumed)
                return
        raise RefusedError("the commands keep reaching the robot too late; is this machine overloaded?")

    def _halt(self, clock: Clock) -> None:
        self._ask(pb.DriveRequest(halt=pb.DriveRequest.Halt()), clock)
        while self._state.moving:
            self._take(clock)

    def _submit(self, command: Command, start: int, clock: Clock) -> bool:
        """Whether it came in time."""
        try:
            return self._ask(command_request(command, start, self._lease.time), clock) == pb.DriveReply.TAKEN
        except StatusError as error:
            if error.code in (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED):
                raise RefusedError(str(error)) from None
            raise

    def _ask(self, request: pb.DriveRequest, clock: Clock) -> int:
        self._lease.send(request)
        while not (answer := self._take(clock)):
            pass
        return answer

    def _take(self, clock: Clock) -> int:
        reply = self._lease.receive()
        self._state = reply.state
        if not reply.answer:
            clock()
        return reply.answer


def command_request(command: Command, start: int, sent: float | None = None) -> pb.DriveRequest:
    by_arm = zip(command.joints.swapaxes(0, 1), command.widths.T, command.forces, strict=True)
    arms = [ActReply.Arm(joints=q.ravel().tolist(), widths=w.tolist(), force=force) for q, w, force in by_arm]
    return pb.DriveRequest(command=pb.DriveRequest.Command(start=start, arms=arms, sent=sent))
