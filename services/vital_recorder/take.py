"""An episode that is being written, and the recovery of one whose writer was killed."""

import errno
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcap.records import Channel, Schema
from mcap.records import Message as Record

from vital.episodes import container, messages
from vital.episodes.container import LogWriter
from vital.episodes.episode import HOLE, Header, has_hole
from vital.episodes.log import DAMAGE
from vital.episodes.messages import KINDS, Message, RobotState, Sequences
from vital.store.workspace import Workspace

RESERVE_BYTES = 64 * 2**20  # left free: to close the file, and for the other services

_SUFFIX = ".recording"
_RECOVERED_PER_FLUSH = 2000


class Take:
    """It is hidden until it is kept. What was flushed can be recovered."""

    def __init__(self, draft: Path, final: Path, header: Header, task: str, scene: str) -> None:
        self.missed: Counter[str] = Counter()
        self._draft, self._final, self._header = draft, final, header
        self._sequences = Sequences(self.missed)
        self._duration = 0.0
        self._time: float | None = None
        self._file = draft.open("wb")
        try:
            self._writer = LogWriter(self._file, self._marked("unfinished"), task, scene)
            self._writer.flush()
        except BaseException:
            self.discard()
            raise
        self.counts = self._writer.counts

    def add(self, topic: str, message: Message) -> None:
        self._sequences.note(topic, message)
        self._writer.add(topic, message)
        if isinstance(message, RobotState) and message.valid:
            self._duration += 0.0 if self._time is None else max(message.time - self._time, 0.0)
            self._time = message.time

    def flush(self) -> None:
        self._writer.flush()

    @property
    def has_state(self) -> bool:
        return self._time is not None

    def keep(self, failure: str | None, *, corrected: bool = False) -> None:
        origin = "corrected" if corrected else self._header.origin
        if origin != "policy" and has_hole(self.missed):
            failure = failure or HOLE
        self._store(self._header.model_copy(update={"failure": failure, "interrupted": None, "origin": origin}))

    def interrupt(self, why: str) -> None:
        self._store(self._marked(why))

    def discard(self) -> None:
        self.close()
        self._draft.unlink(missing_ok=True)

    def close(self) -> None:
        with suppress(OSError):  # A full disk refuses what is still buffered.
            self._file.close()

    def _marked(self, why: str) -> Header:
        return self._header.model_copy(update={"failure": "interrupted", "interrupted": why})

    def _store(self, header: Header) -> None:
        self._writer.finish(header.model_copy(update={"duration": self._duration, "missed": dict(self.missed)}))
        os.fsync(self._file.fileno())
        self._file.close()
        self._draft.replace(self._final)


def draft_path(workspace: Workspace, item: str) -> Path:
    return workspace.path("episodes", item).with_name(f".{item}{_SUFFIX}")


def drafts(workspace: Workspace) -> list[str]:
    """The episodes that were begun, and neither kept nor discarded."""
    return sorted(path.name[1:].removesuffix(_SUFFIX) for path in (workspace.root / "episodes").glob(f".*{_SUFFIX}"))


def require_room(workspace: Workspace, wanted: int = 0) -> None:
    if shutil.disk_usage(workspace.root / "episodes").free < RESERVE_BYTES + wanted:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def recover(workspace: Workspace, item: str, why: str) -> None:
    """Store a draft as an interrupted episode, up to its first torn record. That takes room for a copy."""
    draft, final = draft_path(workspace, item), workspace.path("episodes", item)
    if not final.exists() and (size := draft.stat().st_size):
        require_room(workspace, size - RESERVE_BYTES // 2)
        with draft.open("rb") as file:
            records = container.records(file)
            try:
                header, setting = container.read_cover(draft, records).header, container.read_setting(records)
            except (ValueError, KeyError, *DAMAGE):
                draft.replace(final)  # where it is listed as damaged, for its owner to remove
                return
            _copy(records, Take(draft.with_suffix(".partial"), final, header, *setting), why)
    draft.unlink()


def _copy(records: Iterator[Any], take: Take, why: str) -> None:
    try:
        for i, (topic, message) in enumerate(_whole_messages(records), 1):
            take.add(topic, message)
            if i % _RECOVERED_PER_FLUSH == 0:
                take.flush()
        take.interrupt(why)
    finally:
        take.discard()


def _whole_messages(records: Iterator[Any]) -> Iterator[tuple[str, Message]]:
    kinds, channels = {}, {}
    with suppress(ValueError, KeyError, *DAMAGE):
        for record in records:
            match record:
                case Schema():
                    kinds[record.id] = KINDS[record.name]
                case Channel():
                    channels[record.id] = record.topic, kinds[record.schema_id]
                case Record():
                    topic, kind = channels[record.channel_id]
                    yield topic, messages.decode(record.data, kind)
