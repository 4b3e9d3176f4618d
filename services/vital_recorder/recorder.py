"""One episode at a time: starting it, ending it, and saying what became of it."""

import errno
import os
import threading
import uuid
from contextlib import ExitStack, suppress

from grpc import StatusCode

from vital.episodes import labels
from vital.episodes.convert import scene_text
from vital.episodes.episode import Header
from vital.episodes.log import read_cover, read_header
from vital.errors import VitalError
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace, make_id
from vital.wire.bus import Subscriber, no_bus
from vital.wire.recorder_client import Recording
from vital.wire.rpc import StatusError
from vital.wire.service import log
from vital.wire.stack import Stack
from vital.wire.topics import TOPICS
from vital.world.state import Scene
from vital.world.task import Task
from vital_recorder.session import BUS_WAIT_S, LONGEST_S, Ending, Session
from vital_recorder.take import RESERVE_BYTES, Take, draft_path, drafts, recover, require_room

_KILLED = "recorder_killed"
_REASONS = {
    "abandoned": "the client that started it fell silent",
    "bus_lost": "the bus could not be reached at its end; see `vital status`",
    "disk_failed": "its file could not be written; see the recorder's log",
    "disk_full": "the recorder's disk is full; make room, for instance with `vital remove`",
    "no_robot_state": "the robot service published no state; see `vital status`",
    "recorder_failed": "the recorder failed; see its log",
    _KILLED: "the recorder was killed",
    "recorder_stopped": "the recorder was stopped",
    "too_long": f"it reached the limit of {LONGEST_S // 60} minutes",
}


class Recorder:
    def __init__(self, stack: Stack, workspace: Workspace, catalog: Catalog) -> None:
        self._stack, self._workspace, self._catalog = stack, workspace, catalog
        self._lock, self._relabelling = threading.Lock(), threading.Lock()
        self._last: Session | None = None
        self._unrecovered: set[str] = set()

    def start(self, header: Header, task: Task, scene: Scene, patience: float) -> Recording:
        item = make_id(task.name, "episodes", uuid.uuid4())
        paths = draft_path(self._workspace, item), self._workspace.path("episodes", item)
        with self._lock, ExitStack() as undo:
            if busy := self._open():
                message = f"the recorder is busy with {busy.item}; stop or discard that episode first"
                raise StatusError(StatusCode.FAILED_PRECONDITION, message)
            bus = undo.enter_context(Subscriber(self._stack, [topic for topic in TOPICS.values() if topic.recorded]))
            if not bus.sync(BUS_WAIT_S):
                raise StatusError(StatusCode.ABORTED, f"the recorder {no_bus(self._stack)}")
            try:
                paths[0].parent.mkdir(parents=True, exist_ok=True)
                require_room(self._workspace)
                take = Take(*paths, header, task.text, scene_text(scene))
            except OSError as error:
                raise self._cannot_write(error) from None
            bus.receive()  # which came before the start
            self._last = Session(item, self._workspace, take, bus, patience, self._catalog.note_episode)
            undo.pop_all()
        log.info("episode started", episode=item)
        return Recording(item, {}, {}, None)

    def end(self, item: str, asked: Ending) -> Recording:
        with self._lock:
            session = self._last if self._last and self._last.item == item else None
            was_open = session is self._open()
            ending = session.end(asked) if session else None
        if ending and ending.interrupted:
            raise _interruption(item, ending.interrupted)
        if session and was_open:
            return _recording(session)
        if item in drafts(self._workspace):
            raise _interruption(item, _KILLED)
        self._require_stored(item)
        if why := read_header(self._workspace.path("episodes", item)).interrupted:
            raise _interruption(item, why)
        raise StatusError(StatusCode.FAILED_PRECONDITION, f"{item} is not being recorded; it was stopped already")

    def relabel(self, item: str, failure: str | None) -> Recording:
        if (session := self._open()) and session.item == item:
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"{item} is still being recorded; stop it first")
        self._require_stored(item)
        path = self._workspace.path("episodes", item)
        try:
            with self._relabelling:
                header = labels.relabel(path, failure)
        except VitalError as error:
            full = getattr(error.__cause__, "errno", None) == errno.ENOSPC
            raise StatusError(
                StatusCode.RESOURCE_EXHAUSTED if full else StatusCode.FAILED_PRECONDITION, str(error)
            ) from None
        self._catalog.note_episode(item)
        return Recording(item, read_cover(path).messages, header.missed, None)

    def status(self, alive: str = "") -> Recording:
        """`alive` is the episode whose client asks."""
        if session := self._open():
            if session.item == alive:
                session.note_alive()
            return _recording(session)
        try:
            require_room(self._workspace)
        except OSError as error:
            return Recording(None, {}, {}, str(self._cannot_write(error)))
        why = (last := self._last) and last.ending and last.ending.interrupted
        return Recording(None, {}, {}, str(_interruption(last.item, why)) if last and why else None)

    def recover_drafts(self) -> None:
        """Those that cannot be stored yet are left for the next call."""
        with self._lock:
            last, busy = self._last, self._open()
            left = [item for item in drafts(self._workspace) if not (busy and busy.item == item)]
        for item in left:
            why = last.ending.interrupted if last and last.ending and last.item == item else None
            try:
                recover(self._workspace, item, why or _KILLED)
            except (OSError, VitalError) as error:
                if item not in self._unrecovered:
                    log.warning("cannot recover an episode yet", episode=item, cause=str(error))
                self._unrecovered.add(item)
            else:
                log.warning("episode recovered", episode=item)
                self._catalog.note_episode(item)

    def sync_draft(self) -> None:
        """Against a power cut. It can take long, so the thread that records does not do it."""
        if session := self._open():
            with suppress(OSError), draft_path(self._workspace, session.item).open("rb") as file:
                os.fsync(file.fileno())

    def close(self) -> None:
        with self._lock:
            if self._last:
                self._last.end(Ending(interrupted="recorder_stopped"))

    def _open(self) -> Session | None:
        return last if (last := self._last) and last.ending is None else None

    def _require_stored(self, item: str) -> None:
        if item not in self._workspace.ids("episodes"):
            raise StatusError(StatusCode.NOT_FOUND, f"unknown episode {item[:100]!r}; see `vital list episodes`")

    def _cannot_write(self, error: OSError) -> StatusError:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"{_REASONS['disk_full']} (it keeps {RESERVE_BYTES >> 20} MiB free in {self._workspace.root})"
            return StatusError(StatusCode.RESOURCE_EXHAUSTED, message)
        message = f"the recorder cannot write to {self._workspace.root} ({error.strerror})"
        return StatusError(StatusCode.FAILED_PRECONDITION, message)


def _recording(session: Session) -> Recording:
    return Recording(session.item, dict(session.take.counts), dict(session.take.missed), None)


def _interruption(item: str, why: str) -> StatusError:
    code = StatusCode.RESOURCE_EXHAUSTED if why == "disk_full" else StatusCode.ABORTED
    return StatusError(code, f"{item} is kept only as an interrupted episode: {_REASONS.get(why, why)}")
