"""Asking the robot service: its status, the latched stop, and the lease. It is quick to import, for `vital stop`."""

import queue
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import grpc

from vital.errors import VitalError
from vital.wire.rpc import Connection, StatusError
from vital.wire.stack import Stack
from vital.wire.v1 import robot_pb2 as pb
from vital.wire.v1.robot_pb2_grpc import RobotStub

_HEARTBEAT_S = 0.05
_PATIENCE_S = 15.0
_MOST_UNREAD = 36_000  # replies, one a tick


@dataclass(frozen=True)
class Status:
    task: str
    cell: str
    holder: str | None  # of the lease
    stopped: str | None  # why the latched stop is set
    moving: bool


class Lease:
    """The right to move the arms, until it is closed. It sends signs of life by itself."""

    def __init__(self, connection: Connection, holder: str) -> None:
        self._connection = connection
        self._requests: queue.SimpleQueue[pb.DriveRequest | None] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[pb.DriveReply | None] = queue.SimpleQueue()
        self.ended: VitalError | None = None
        self.time = 0.0  # the cell's, in the newest reply that has come
        stub: Any = RobotStub(connection.channel)
        self._call = stub.Drive(self._sending(), metadata=(*connection.metadata, ("holder", holder)))
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Returns once the lease is free for the next holder."""
        self._requests.put(None)
        self._reader.join(_PATIENCE_S)
        self._call.cancel()

    def abort(self, why: VitalError) -> None:
        """From any thread: stop the arms at once, and have `receive` raise this."""
        self.ended = self.ended or why
        self._call.cancel()

    def send(self, request: pb.DriveRequest) -> None:
        self._requests.put(request)

    @property
    def unread(self) -> bool:
        return not self._replies.empty()

    def receive(self) -> pb.DriveReply:
        """The next reply. Raises why the lease has ended, if it has."""
        try:
            reply = None if self.ended else self._replies.get(timeout=_PATIENCE_S)
        except queue.Empty:
            reply = None
        if reply is None:
            self.abort(StatusError(grpc.StatusCode.UNAVAILABLE, "the robot service fell silent; see `vital status`"))
            assert self.ended
            raise self.ended
        return reply

    def _sending(self) -> Iterator[pb.DriveRequest]:
        while not self.ended:
            try:
                request = self._requests.get(timeout=_HEARTBEAT_S)
            except queue.Empty:
                request = pb.DriveRequest()
            if request is None:
                return
            yield request

    def _read(self) -> None:
        try:
            with self._connection.in_words():
                for reply in self._call:
                    self.time = reply.state.time
                    self._replies.put(reply)
                    if self._replies.qsize() > _MOST_UNREAD:
                        self.abort(VitalError("the robot's replies were not being read, so the lease was given up"))
        except StatusError as error:
            # The lease has no deadline, so that status is the robot's own, and so are the words.
            lapsed = error.code == grpc.StatusCode.DEADLINE_EXCEEDED
            self.ended = self.ended or (StatusError(error.code, self._call.details()) if lapsed else error)
        self._replies.put(None)


class RobotClient:
    def __init__(self, stack: Stack) -> None:
        self._connection = Connection(stack, "robot")
        self._stub = RobotStub(self._connection.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.channel.close()

    def status(self, timeout: float = 10.0) -> Status:
        return self._call(self._stub.Status, pb.RobotStatusRequest(), timeout)

    def stop(self, reason: str) -> Status:
        return self._call(self._stub.Stop, pb.StopRobotRequest(reason=reason))

    def clear_stop(self) -> Status:
        return self._call(self._stub.ClearStop, pb.ClearStopRequest())

    def lease(self, holder: str) -> Lease:
        """If it is refused, the first `receive` says so. The holder's name is printable ASCII."""
        return Lease(self._connection, holder)

    def _call(self, method: Any, request: Any, timeout: float = 10.0) -> Status:
        reply = self._connection.call(method, request, timeout)
        return Status(reply.task, reply.cell, reply.holder or None, reply.stopped or None, reply.state.moving)
