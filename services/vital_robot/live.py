"""The live cell: a twin behind its follower, with the lease and the latched stop. It needs no socket or clock."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import grpc
from msgspec.structs import replace

from vital.arm.timing import TICK
from vital.control.follower import Follower, LateError
from vital.episodes import convert, messages
from vital.geometry.poses import Array
from vital.twin.cells import open_cell
from vital.wire import topics
from vital.wire.rpc import StatusError
from vital.wire.service import log
from vital.wire.v1 import robot_pb2 as pb
from vital.wire.v1.policy_pb2 import Pose
from vital.world.state import Command, Scene
from vital.world.task import Task

STALE, EXPIRED, LAPSED = 0.25, 1.0, 10.0  # s: the arms brake, a command is dropped, the lease ends
MAX_QUEUED = 7200  # rows

_MAX_UNREAD = 3600  # replies
_AWAKE_TICKS = 120  # after the last lease or motion, before physics rests
_Code = grpc.StatusCode

Publish = Callable[[topics.Topic[Any], Any], None]


@dataclass(eq=False)
class Lease:
    holder: str
    replies: queue.SimpleQueue[pb.DriveReply | None] = field(default_factory=queue.SimpleQueue)  # None ends them
    error: Exception | None = None  # why it was taken away
    silence: float = 0.0  # s, counted in ticks, so that a pause of this process is not held against the holder


@dataclass(frozen=True)
class Sight:
    """What the cameras draw."""

    task: str  # its text, which gives the sizes as described
    scene: Scene  # as it began
    state: messages.RobotState
    poses: dict[str, Array]  # the true ones
    loads: int  # which scene it is of


class LiveCell:
    """Threads may share it. `speed` is how many times faster than real time `tick` is called."""

    _state: messages.RobotState
    _facts: messages.SceneFacts

    def __init__(self, task: Task, scene: Scene, publish: Publish, speed: float = 1.0) -> None:
        self._publish, self._speed = publish, speed
        self._lock = threading.RLock()
        self._lease: Lease | None = None
        self._stopped: str | None = None
        self._loads = 0
        self._setting, self._twin = (task, scene), open_cell(task, scene)
        self._begin()

    def close(self) -> None:
        with self._lock:
            self._twin.__exit__()

    def tick(self) -> None:
        with self._lock:
            self._watch_holder()
            twin, began, captured = self._twin, self._twin.time, self._state.captured
            if self._lease or self._follower.busy or self._facts.moving:
                self._awake = _AWAKE_TICKS
            self._ticks += 1
            if self._awake:
                self._awake -= 1
                self._follower.step()
                self._command = convert.command_message(began, *self._follower.applied)
                self._measure()
            else:
                twin.time += TICK  # Nothing can move, so there is no physics to do.
                self._state = replace(self._state, time=twin.time, captured=time.time_ns())
            self._publish(topics.COMMAND, replace(self._command, time=began, captured=captured))
            self._announce()
            if self._lease:
                self._lease.replies.put(pb.DriveReply(state=self._report()))

    def sight(self) -> Sight:
        with self._lock:
            task, scene = self._setting
            return Sight(task.text, scene, self._state, self._twin.poses(), self._loads)

    def status(self) -> pb.RobotStatus:
        with self._lock:
            now = self._status()
            return pb.RobotStatus(
                task=now.task, cell=now.cell, holder=now.holder or "", stopped=now.stopped or "", state=self._report()
            )

    def stop(self, reason: str) -> None:
        with self._lock:
            self._stopped = self._stopped or reason
            if self._lease:
                self.release(self._lease, StatusError(_Code.ABORTED, self._stop_words()))
        log.warning("stop set", reason=reason)

    def wind_down(self) -> bool:
        """Stop for good. Gives whether the arms are still braking."""
        with self._lock:
            if self._lease or not self._stopped:
                self.stop("its service is shutting down")
            return self._follower.busy

    def clear_stop(self) -> None:
        with self._lock:
            self._stopped = None
        log.info("stop cleared")

    def acquire(self, holder: str) -> Lease:
        with self._lock:
            if self._stopped:
                raise StatusError(_Code.FAILED_PRECONDITION, self._stop_words())
            if self._lease:
                words = f"the robot is held by {self._lease.holder}; wait for it to finish, or run `vital stop`"
                raise StatusError(_Code.FAILED_PRECONDITION, words)
            self._lease = lease = Lease(holder)
            self._follower.strayed = self._follower.busy  # What earlier holders did is no excuse for a jump.
            lease.replies.put(pb.DriveReply(state=self._report()))
        log.info("lease given", holder=holder)
        return lease

    def release(self, lease: Lease, error: Exception | None = None) -> None:
        with self._lock:
            if lease is not self._lease:
                return
            self._follower.halt()
            self._lease, lease.error = None, error
            lease.replies.put(None)
        log.info("lease ended", holder=lease.holder, cause=str(error or "closed"))

    def submit(self, lease: Lease, command: Command, start: int, sent: float | None = None) -> None:
        with self._answering(lease):
            if min(start - self._follower.tick, self._follower.queued) + len(command.joints) > MAX_QUEUED:
                raise StatusError(_Code.RESOURCE_EXHAUSTED, f"at most {MAX_QUEUED} rows can be queued")
            if sent is not None and self._twin.time - sent > EXPIRED * self._speed:
                raise LateError("the command has expired")
            self._follower.submit(command, start)

    def halt(self, lease: Lease) -> None:
        with self._answering(lease):
            self._follower.halt()

    def load(self, lease: Lease, read: Callable[[], tuple[Task, Scene]]) -> None:
        """Reading and building take a while, and the old cell ticks on meanwhile."""
        with self._lock:
            if self._follower.busy:
                raise StatusError(_Code.FAILED_PRECONDITION, "the arms are moving; load a scene when they are at rest")
            lease.silence = -math.inf
        spare = open_cell(*(setting := read()))
        try:
            with self._answering(lease):
                self._setting, self._twin, spare = setting, spare, self._twin
                self._loads += 1
                self._begin()
        finally:
            spare.__exit__()

    @contextmanager
    def _answering(self, lease: Lease) -> Iterator[None]:
        with self._lock:
            if lease is not self._lease:
                raise StatusError(_Code.ABORTED, "the lease has ended")
            lease.silence = 0.0
            try:
                yield
            except LateError as error:
                lease.replies.put(pb.DriveReply(state=self._report(), answer=pb.DriveReply.LATE, reason=str(error)))
            else:
                lease.replies.put(pb.DriveReply(state=self._report(), answer=pb.DriveReply.TAKEN))

    def _begin(self) -> None:
        self._follower = Follower(self._twin)
        self._ticks, self._awake = 0, _AWAKE_TICKS
        self._measure()
        self._announce()

    def _watch_holder(self) -> None:
        if not (lease := self._lease):
            return
        lease.silence += TICK / self._speed
        if lease.silence > LAPSED:
            self.release(lease, StatusError(_Code.DEADLINE_EXCEEDED, f"the lease lapsed after {LAPSED:g} s of silence"))
        elif lease.replies.qsize() > _MAX_UNREAD:
            self.release(lease, StatusError(_Code.RESOURCE_EXHAUSTED, "the replies are not being read"))
        elif lease.silence > STALE and self._follower.queued:
            self._follower.halt()
            log.warning("commands went stale", holder=lease.holder)

    def _measure(self) -> None:
        twin, seen = self._twin, self._follower.observe()
        self._state = replace(convert.state_message(seen, twin.cell), time=twin.time, captured=time.time_ns())
        self._objects = convert.objects_message(seen)
        if self._is_due(topics.FACTS):
            self._facts = convert.facts_message(twin.facts(), twin.time)

    def _announce(self) -> None:
        now = self._state
        latest: list[tuple[topics.Topic[Any], messages.Message]] = [
            (topics.OBJECTS, self._objects),
            (topics.FACTS, self._facts),
            (topics.STATE, now),
            (topics.STATUS, self._status()),
        ]
        for topic, message in latest:
            if self._is_due(topic):
                self._publish(topic, replace(message, time=now.time, captured=now.captured))

    def _is_due(self, topic: topics.Topic[Any]) -> bool:
        return self._ticks % round(1 / (topic.rate * TICK)) == 0

    def _status(self) -> messages.RobotStatus:
        task, holder = self._twin.task, self._lease.holder if self._lease else None
        return messages.RobotStatus(task.name, task.cell.identity, holder, self._stopped)

    def _report(self) -> pb.CellState:
        state, follower = self._state, self._follower
        arms = zip(state.joints, state.widths, state.holding, follower.applied.joints.tolist(), strict=True)
        return pb.CellState(
            time=state.time,
            tick=follower.tick,
            queued=follower.queued,
            moving=follower.busy,
            strayed=follower.strayed,
            arms=[pb.CellState.Arm(joints=q, width=w, holding=flag, target=to) for q, w, flag, to in arms],
            objects={
                role: Pose(x=x, y=y, z=z, qx=qx, qy=qy, qz=qz, qw=qw)
                for role, (x, y, z, qx, qy, qz, qw) in self._objects.poses.items()
            },
            facts=messages.encode(self._facts),
            collided=self._twin.collided,
        )

    def _stop_words(self) -> str:
        return f"the robot is stopped ({self._stopped}); when it is safe, run `vital stop --clear`"
