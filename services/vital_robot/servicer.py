"""The Robot service's methods."""

import math
import threading
from collections.abc import Iterator
from functools import partial

import grpc
import numpy as np

from vital.errors import VitalError
from vital.wire.checked import checked_scene, checked_task
from vital.wire.v1 import robot_pb2 as pb
from vital.world.state import Command, Scene
from vital.world.task import Task
from vital_robot.latch import Latch
from vital_robot.live import Lease, LiveCell

_MOST_LETTERS = 200


class RobotServicer:
    def __init__(self, cell: LiveCell, latch: Latch) -> None:
        self._cell, self._latch = cell, latch
        if reason := latch.read():
            cell.stop(_plain(reason))

    def Drive(self, requests: Iterator[pb.DriveRequest], context: grpc.ServicerContext) -> Iterator[pb.DriveReply]:
        name = str(dict(context.invocation_metadata()).get("holder", ""))
        lease = self._cell.acquire(_plain(name) or f"an unnamed client at {context.peer()}")
        try:
            context.add_callback(lambda: self._cell.release(lease))
            threading.Thread(target=self._read, args=(requests, lease), daemon=True).start()
            yield from iter(lease.replies.get, None)
        finally:
            self._cell.release(lease)
        if lease.error:
            raise lease.error

    def Stop(self, request: pb.StopRobotRequest, _: grpc.ServicerContext) -> pb.RobotStatus:
        self._cell.stop(_plain(request.reason) or "no reason was given")
        return self._latched()

    def ClearStop(self, _: pb.ClearStopRequest, __: grpc.ServicerContext) -> pb.RobotStatus:
        self._cell.clear_stop()
        return self._latched()

    def Status(self, _: pb.RobotStatusRequest, __: grpc.ServicerContext) -> pb.RobotStatus:
        return self._cell.status()

    def _latched(self) -> pb.RobotStatus:
        self._latch.keep(lambda: self._cell.status().stopped)
        return self._cell.status()

    def _read(self, requests: Iterator[pb.DriveRequest], lease: Lease) -> None:
        try:
            for request in requests:
                self._carry_out(request, lease)
        except grpc.RpcError:
            self._cell.release(lease)
        except Exception as error:  # noqa: BLE001 - Drive raises it, in the thread that can answer
            self._cell.release(lease, error)
        else:
            self._cell.release(lease)

    def _carry_out(self, request: pb.DriveRequest, lease: Lease) -> None:
        match request.WhichOneof("action"):
            case "load":
                self._cell.load(lease, partial(_loaded, request.load))
            case "command":
                sent = request.command.sent if request.command.HasField("sent") else None
                if not math.isfinite(sent or 0):
                    raise VitalError("the command's `sent` is not a number")
                self._cell.submit(lease, _command(request.command), request.command.start, sent)
            case "halt":
                self._cell.halt(lease)
            case _:
                lease.silence = 0.0


def _loaded(load: pb.DriveRequest.Load) -> tuple[Task, Scene]:
    task = checked_task(load.task)
    return task, checked_scene(load.scene, task)


def _command(command: pb.DriveRequest.Command) -> Command:
    arms = command.arms
    rows = len(arms[0].widths) if arms else 0
    if not rows or any((len(arm.joints), len(arm.widths)) != (6 * rows, rows) for arm in arms):
        raise VitalError("the command does not have six joints and a width in each row, and as many rows for each arm")
    joints = np.array([list(arm.joints) for arm in arms]).reshape(len(arms), rows, 6).swapaxes(0, 1)
    return Command(joints, np.array([list(arm.widths) for arm in arms]).T, np.array([arm.force for arm in arms]))


def _plain(text: str) -> str:
    """Others' terminals will show it."""
    return "".join(filter(str.isprintable, text[:_MOST_LETTERS])).strip()
