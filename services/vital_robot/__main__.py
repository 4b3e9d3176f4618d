"""The robot service: the twin in real time. VITAL_CELL_SPEED makes its clock that many times faster."""

import gc
import math
import os
import threading
import time
from contextlib import closing

from vital.arm.timing import TICK
from vital.errors import VitalError
from vital.wire.bus import Publisher
from vital.wire.rpc import serving
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital.wire.v1 import robot_pb2
from vital.workflows.tasks import open_task
from vital.world.scenes import Purpose, draw_scene, stream
from vital_robot.cameras import filming
from vital_robot.latch import Latch
from vital_robot.live import LiveCell
from vital_robot.servicer import RobotServicer

_MOST_BEHIND_S = 0.05  # Time lost beyond this is not made up, which would outrun the commands.
_LEAST_PAUSE_S = 0.0003  # in which requests get the cell's lock, however busy the loop is


def serve(stack: Stack, stopping: threading.Event) -> None:
    speed, task = _speed(), open_task("stacking")
    scene = draw_scene(task, stream(Purpose.CHECK, 0, 0))
    service = robot_pb2.DESCRIPTOR.services_by_name["Robot"]
    with (
        Publisher(stack) as publisher,
        closing(LiveCell(task, scene, publisher.publish, speed)) as cell,
        filming(cell.sight, publisher),
        serving(stack, "robot", service, RobotServicer(cell, Latch(stack)), urgent=("Stop",)),
    ):
        gc.freeze()  # A full collection that walked the libraries' objects would cost several ticks.
        due = time.monotonic()
        while not stopping.is_set() or cell.wind_down():
            cell.tick()
            now = time.monotonic()
            due = max(due + TICK / speed, now - _MOST_BEHIND_S)
            time.sleep(max(due - now, _LEAST_PAUSE_S))


def _speed() -> float:
    text = os.environ.get("VITAL_CELL_SPEED") or "1"
    try:
        speed = float(text)
    except ValueError:
        speed = math.nan
    if not 1 <= speed <= 20:
        raise VitalError(f"VITAL_CELL_SPEED is {text!r}, not a number from 1 to 20")
    return speed


if __name__ == "__main__":
    run_service("robot", serve)
