"""Episodes as MCAP files of the bus's messages, whether the recorder wrote them or `encode`."""

import io
import os
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.writer import MCAP0_MAGIC
from zstandard import ZstdError

from vital.control.source import Source
from vital.episodes import container, messages
from vital.episodes.container import Cover, LogWriter
from vital.episodes.convert import scene_from_text, scene_text
from vital.episodes.episode import Episode, Header
from vital.episodes.frames import frame_messages, framed_moments, frames_of
from vital.episodes.messages import FRAME_TOPICS, KINDS, Message
from vital.episodes.resample import resampled_moments
from vital.errors import VitalError, damaged_as
from vital.world.task import task_from_text

DAMAGE = (McapError, ZstdError, struct.error, OverflowError, MemoryError, IndexError)  # as the MCAP reader reports it


def encode(episode: Episode) -> bytes:
    """The same episode always gives the same bytes."""
    if not all(len(frame.targets) for frame in episode.frames):
        raise ValueError("every frame needs the targets of at least one tick")
    file = io.BytesIO()
    writer = LogWriter(file, episode.header, episode.task.text, scene_text(episode.scene), framed=True)
    for message in frame_messages(episode):
        writer.add(FRAME_TOPICS[type(message)], message)
    writer.finish(episode.header)
    return file.getvalue()


def read_cover(path: Path) -> Cover:
    """It takes no longer for a large file."""
    with _opened(path) as (_, cover, _):
        return cover


def read_header(path: Path) -> Header:
    return read_cover(path).header


def read(path: Path) -> Episode:
    """Images are not even read from the disk."""
    with _opened(path) as (file, cover, records):
        task_text, scene_json = container.read_setting(records)
        task, scene = task_from_text(task_text), scene_from_text(scene_json)
        found = (message for _, message in _messages(file, cover, FRAME_TOPICS.values()))
        unattended: Source = "human" if cover.header.origin == "scripted" else "policy"
        moments = framed_moments(found) if cover.framed else resampled_moments(found, unattended)
        if not moments:
            raise VitalError(f"{path}: no robot state was recorded in this episode; remove it with `vital remove`")
        return Episode(cover.header, task, frames_of(moments, task, scene), scene)


def read_messages(path: Path, topics: Collection[str] | None = None) -> Iterator[tuple[str, Any]]:
    """Topic and message, one at a time, and in order within each topic."""
    with _opened(path) as (file, cover, _):
        yield from _messages(file, cover, cover.messages if topics is None else topics)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], Cover, Iterator[Any]]]:
    """The file, its cover, and the records after that."""
    with damaged_as("episode", path, *DAMAGE), path.open("rb") as file:
        file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
        if file.read() != MCAP0_MAGIC:
            raise ValueError("it is cut short")
        records = container.records(file)
        yield file, container.read_cover(path, records), records


def _messages(file: IO[bytes], cover: Cover, topics: Collection[str]) -> Iterator[tuple[str, Message]]:
    file.seek(0)
    reader = SeekingReader(file, validate_crcs=True, record_size_limit=container.MOST_RECORD_BYTES)
    counts: Counter[str] = Counter()
    for schema, channel, record in reader.iter_messages(list(topics), log_time_order=False):
        counts[channel.topic] += 1
        yield channel.topic, messages.decode(record.data, KINDS[schema.name if schema else ""])
    # The index that finds the messages has no checksum that is read.
    if any(counts[topic] != cover.messages.get(topic, 0) for topic in topics):
        raise ValueError("it has other messages than its header counts")
