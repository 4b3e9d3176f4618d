"""The thread that moves one episode from the bus to the disk, until it is told to end or has to."""

import errno
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from vital.store.workspace import Workspace
from vital.wire.bus import Received, Subscriber
from vital.wire.service import log
from vital.wire.sockets import give_way
from vital_recorder.take import Take, require_room

LONGEST_S = 30 * 60
BUS_WAIT_S = 5.0

_FLUSH_S = 0.25
_BATCH_S = 0.02  # Waking for every message would take the core from those who are in a hurry.
_STRAGGLERS_S = 0.2
_PARTING_S = 1.0  # at a shutdown, when the bus may have gone first


@dataclass(frozen=True)
class Ending:
    failure: str | None = None
    interrupted: str | None = None
    discarded: bool = False
    corrected: bool = False


class Session:
    def __init__(
        self,
        item: str,
        workspace: Workspace,
        take: Take,
        bus: Subscriber,
        patience: float,
        ended: Callable[[str], object],
    ) -> None:
        self.item, self.take = item, take
        self.ending: Ending | None = None  # how it really ended
        self._workspace, self._bus, self._patience, self._ended = workspace, bus, patience or math.inf, ended
        self._asked: Ending | None = None
        self._begun = self._heard = self._flushed = time.monotonic()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def note_alive(self) -> None:
        self._heard = time.monotonic()

    def end(self, asked: Ending) -> Ending | None:
        self._asked = self._asked or asked
        self._thread.join()
        return self.ending

    def _run(self) -> None:
        give_way()
        ending = Ending(interrupted="recorder_failed")
        try:
            ending = self._store(self._record())
        except OSError as error:
            log.error("cannot write", episode=self.item, cause=str(error))
            ending = Ending(interrupted="disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "disk_failed")
        except Exception:
            log.exception("recording failed", episode=self.item)
        finally:
            self.take.close()  # A draft that is left is recovered.
            self._bus.close()
            self.ending = ending
        (log.warning if ending.interrupted else log.info)(
            "episode ended", episode=self.item, **vars(ending), missed=self.take.missed, malformed=self._bus.malformed
        )
        self._ended(self.item)

    def _record(self) -> Ending:
        while (asked := self._asked) is None:
            time.sleep(_BATCH_S)
            self._write(self._bus.receive())
            if why := self._reason_to_end():
                return Ending(interrupted=why)
        if asked.discarded or self._drain(_PARTING_S if asked.interrupted else BUS_WAIT_S) or asked.interrupted:
            return asked
        return Ending(interrupted="bus_lost")

    def _reason_to_end(self) -> str | None:
        now = time.monotonic()
        if now - self._heard > self._patience:
            return "abandoned"
        if now - self._begun > LONGEST_S:
            return "too_long"
        with suppress(OSError):
            require_room(self._workspace)
            return None
        return "disk_full"

    def _drain(self, timeout: float) -> bool:
        """Take in what was published until now. An echo can overtake a publisher's queue, so wait for stragglers."""
        now_ns, deadline = time.time_ns(), time.monotonic() + timeout
        self.take.flush()
        reached = self._bus.sync(timeout)
        self._write(self._bus.receive())
        calm = time.monotonic() + _STRAGGLERS_S
        while reached and time.monotonic() < min(calm, deadline):
            self._write(received := self._bus.receive(_BATCH_S))
            if any(message.captured <= now_ns for _, message in received):
                calm = time.monotonic() + _STRAGGLERS_S
        self._write(self._bus.receive())
        return reached

    def _write(self, received: Received) -> None:
        polite_until = time.monotonic() + _BATCH_S
        for topic, message in received:
            self.take.add(topic.name, message)
            # A whole batch would keep a core from control for milliseconds. On a busy machine, keeping up comes first.
            if time.monotonic() < polite_until:
                os.sched_yield()
        if time.monotonic() - self._flushed >= _FLUSH_S:
            self.take.flush()
            self._flushed = time.monotonic()

    def _store(self, ending: Ending) -> Ending:
        if ending.discarded:
            self.take.discard()
        elif why := ending.interrupted or (None if self.take.has_state else "no_robot_state"):
            self.take.interrupt(why)
            return Ending(interrupted=why)
        else:
            self.take.keep(ending.failure, corrected=ending.corrected)
        return ending
