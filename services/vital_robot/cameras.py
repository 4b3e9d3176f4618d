"""The cell's cameras, drawn only while someone watches, by a process of low priority."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from vital.episodes import convert
from vital.episodes.images import image_message
from vital.twin import cameras
from vital.twin.gap import as_it_is
from vital.wire import topics
from vital.wire.bus import Publisher
from vital.wire.service import log
from vital.world.task import task_from_text
from vital_robot.live import Sight

_TOPICS = (topics.HEAD_CAMERA, *topics.WRIST_CAMERAS)
_NICENESS = 10
_RESTART_S = 2.0


@contextmanager
def filming(look: Callable[[], Sight], publisher: Publisher) -> Iterator[None]:
    ended = threading.Event()
    thread = threading.Thread(target=_film, args=(look, publisher, ended))
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _film(look: Callable[[], Sight], publisher: Publisher, ended: threading.Event) -> None:
    while not ended.is_set():
        ours, theirs = multiprocessing.Pipe()
        painter = multiprocessing.get_context("spawn").Process(target=_paint, args=(theirs,), daemon=True)
        painter.start()
        theirs.close()
        try:
            _order_frames(ours, look, publisher, ended)
        except (EOFError, OSError):
            log.warning("the cameras' process ended; starting another")
        finally:
            ours.close()
            painter.kill()
            painter.join()
        ended.wait(_RESTART_S)


def _order_frames(pipe: Connection, look: Callable[[], Sight], publisher: Publisher, ended: threading.Event) -> None:
    """One at a time, so that a slow machine gives fewer frames and not older ones."""
    due = time.monotonic()
    while not ended.wait(due - time.monotonic()):
        due = time.monotonic() + 1 / topics.HEAD_CAMERA.rate
        for camera, topic in enumerate(_TOPICS):
            if not publisher.wanted(topic) or camera > len((sight := look()).state.joints):
                continue
            pipe.send((camera, sight))
            while not pipe.poll(0.1):
                if ended.is_set():
                    return
            image = pipe.recv()
            if sight.loads == look().loads:
                publisher.publish(topic, image)


def _paint(pipe: Connection) -> None:
    """Until the pipe closes, which it does however the service ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(_NICENESS)
    loads = None
    with suppress(EOFError, ConnectionError):
        while True:
            index, sight = pipe.recv()
            if sight.loads != loads:
                task, loads = as_it_is(task_from_text(sight.task), sight.scene), sight.loads
            seen = convert.observation_of(sight.state, None)
            camera = cameras.wrist_camera(task, index - 1, seen.joints) if index else cameras.head_camera(task)
            solids = cameras.scenery(task, seen.joints, seen.widths, sight.poses)
            (pose,) = convert.pose_list(camera.pose[None])
            when = {"time": sight.state.time, "captured": sight.state.captured}
            pipe.send(image_message(*cameras.render(camera, solids), camera.intrinsics, pose, **when))
