"""The MCAP file of an episode: a cover that can be rewritten in place, the task, the scene, and the bus's messages."""

import json
import zlib
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec
from mcap.data_stream import RecordBuilder
from mcap.records import Header as McapHeader
from mcap.records import Metadata
from mcap.stream_reader import StreamReader
from mcap.writer import MCAP0_MAGIC, Writer
from pydantic import BaseModel

from vital.episodes import messages
from vital.episodes.episode import Header
from vital.episodes.messages import Image, Message
from vital.errors import VitalError, require_version

VERSION = 2
MOST_RECORD_BYTES = 64 * 2**20

_LIBRARY = "vital"
_COVER_BYTES = 8192
_CHUNK_BYTES = 2**17  # compressed in one go, during which control may have to wait for the core


class Cover(BaseModel):
    header: Header
    framed: bool = False  # each state message begins a frame; otherwise every topic runs at its own rate
    messages: dict[str, int] = {}  # by topic


class LogWriter:
    """Images get chunks of their own, which a reader of the other topics skips."""

    def __init__(self, file: IO[bytes], header: Header, task: str, scene: str, *, framed: bool = False) -> None:
        if len(header.model_dump_json().encode()) > _COVER_BYTES // 2:  # the rest is for the outcome and the counts
            raise VitalError(f"an episode's header may take {_COVER_BYTES // 2} bytes at most")
        self.counts: Counter[str] = Counter()
        self._file, self._framed = file, framed
        self._channels: dict[str, int] = {}
        self._schemas: dict[type[Message], int] = {}
        self._held: list[tuple[str, Message]] = []
        self._writer = Writer(file, _CHUNK_BYTES)
        self._writer.start(library=_LIBRARY)
        self._writer.add_metadata("episode", _cover_fields(Cover(header=header, framed=framed)))
        self._writer.add_metadata("task", _checked(task))
        self._writer.add_metadata("scene", _checked(scene))

    def add(self, topic: str, message: Message) -> None:
        self.counts[topic] += 1
        if isinstance(message, Image):
            self._write(topic, message)
        else:
            self._held.append((topic, message))

    def flush(self) -> None:
        """Hand the system all that was added, so that it outlives this process."""
        writer: Any = self._writer
        writer.flush()
        held, self._held = self._held, []
        for topic, message in held:
            self._write(topic, message)
        writer.flush()

    def finish(self, header: Header) -> None:
        self.flush()
        self._writer.finish()  # type: ignore[no-untyped-call]
        write_cover(self._file, Cover(header=header, framed=self._framed, messages=self.counts))

    def _write(self, topic: str, message: Message) -> None:
        if (kind := type(message)) not in self._schemas:
            schema = json.dumps(msgspec.json.schema(kind)).encode()
            self._schemas[kind] = self._writer.register_schema(kind.__name__, "jsonschema", schema)
        if topic not in self._channels:
            self._channels[topic] = self._writer.register_channel(topic, "msgpack", self._schemas[kind])
        data, sequence = messages.encode(message), message.sequence % 2**32
        self._writer.add_message(self._channels[topic], message.captured, data, message.captured, sequence)


def records(file: IO[bytes]) -> Iterator[Any]:
    """Every record from the start, for which a file needs no end."""
    file.seek(0)
    return StreamReader(file, validate_crcs=True, record_size_limit=MOST_RECORD_BYTES).records


def read_cover(path: Path, stream: Iterator[Any]) -> Cover:
    """From the first of a file's `records`."""
    record = _metadata(next(islice(stream, 1, None), None), "episode")
    require_version(path, int(record["version"]), VERSION)
    return Cover.model_validate_json(_text(record, "header"))


def read_setting(stream: Iterator[Any]) -> tuple[str, str]:
    """The task and the scene as JSON, from the `records` that follow the cover."""
    task, scene = (_text(_metadata(next(stream, None), name), name) for name in ("task", "scene"))
    return task, scene


def write_cover(file: IO[bytes], cover: Cover) -> None:
    """Over the one that is there, which is exactly as long."""
    builder: Any = RecordBuilder()
    McapHeader("", _LIBRARY).write(builder)
    Metadata("episode", _cover_fields(cover)).write(builder)
    file.seek(len(MCAP0_MAGIC))
    file.write(builder.end())
    file.flush()


def _cover_fields(cover: Cover) -> dict[str, str]:
    text = cover.model_dump_json()
    if (spare := _COVER_BYTES - len(text.encode())) < 0:
        raise VitalError(f"an episode's header and counts may take {_COVER_BYTES} bytes at most")
    return {"version": str(VERSION)} | _checked(text + " " * spare)


def _checked(text: str) -> dict[str, str]:
    """MCAP's checksums cover only messages."""
    return {"json": text, "crc32": f"{zlib.crc32(text.encode()):08x}"}


def _metadata(record: object, name: str) -> dict[str, str]:
    if not isinstance(record, Metadata) or record.name != name:
        raise ValueError(f"it has no {name} record")
    return record.metadata


def _text(fields: dict[str, str], what: str) -> str:
    if _checked(fields["json"])["crc32"] != fields["crc32"]:
        raise ValueError(f"its {what}'s checksum does not match")
    return fields["json"]
