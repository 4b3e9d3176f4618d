"""Takes jobs from the queue, one at a time. Each has a process, which stops at once and takes torch with it."""

import json
import os
import select
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from vital.store.jobs import JobRecord
from vital.wire.service import log
from vital_trainer.board import Board
from vital_trainer.head import Head

MOST_RUNS = 10  # of a job that is cut off again and again, in case it is itself the cause

_PERIOD_S = 0.1
_PUBLISH_PERIOD_S = 0.5
_QUEUE_PERIOD_S = 1.0
_HEAD_NEWS_S = 2.0  # A job can die of the head's death before the trainer hears of it.

Changes = dict[str, Any]


def work(board: Board, head: Head, stopping: threading.Event) -> None:
    while not stopping.is_set():
        if not head.address:
            stopping.wait(_PERIOD_S)
        elif taken := board.take():
            item, job = taken
            log.info("job started", job=item, command=job.command)
            board.finish(item, ending := _run(board, head, stopping, item, job))
            log.info("job ended", job=item, state=ending["state"], error=ending.get("error"))
        else:
            board.added.wait(_QUEUE_PERIOD_S)


def _run(board: Board, head: Head, stopping: threading.Event, item: str, job: JobRecord) -> Changes:
    if job.runs > MOST_RUNS:
        return {"state": "failed", "error": f"the job was cut off {MOST_RUNS} times; check free memory, then resume it"}
    deaths, published = head.deaths, 0.0

    def cut_off() -> bool:
        return board.cancelling or stopping.is_set() or head.deaths != deaths

    order = {"job": job.model_dump(mode="json"), "head": head.address, "token": head.token}
    for changes in _changes(order, cut_off):
        if "state" in changes:
            return changes
        if changes:
            board.update(item, changes)
        if time.monotonic() - published > _PUBLISH_PERIOD_S:
            published = time.monotonic()
            board.publish_progress(item)
    if not cut_off():
        stopping.wait(_HEAD_NEWS_S)
    if cut_off():
        return {"state": "cancelled" if board.cancelling else "queued"}
    return {"state": "failed", "error": "the job crashed or ran out of memory; see the trainer's log"}


def _changes(order: dict[str, Any], cut_off: Callable[[], bool]) -> Iterator[Changes]:
    """What the job's process reports, and nothing now and then. Its ending comes once the process is gone."""
    with tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-P", "-m", "vital_trainer.job"]
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        ending, unread = None, b""
        with subprocess.Popen(command, bufsize=0, **pipes, start_new_session=True) as process:
            assert process.stdin is not None
            assert process.stdout is not None
            try:
                with suppress(BrokenPipeError):
                    process.stdin.write(json.dumps(order).encode() + b"\n")
                while not (ending or cut_off()):
                    if not select.select([process.stdout], [], [], _PERIOD_S)[0]:
                        yield {}
                        continue
                    if not (data := os.read(process.stdout.fileno(), 2**16)):
                        break
                    *lines, unread = (unread + data).split(b"\n")
                    for changes in map(json.loads, lines):
                        if "state" in changes:
                            ending = changes
                        else:
                            yield changes
            finally:
                process.kill()  # Whatever a job writes, it writes atomically.
        if ending:
            yield ending
        elif not cut_off():
            errors.seek(0)
            log.error("a job died", status=process.returncode, output=errors.read()[-4000:].decode(errors="replace"))
