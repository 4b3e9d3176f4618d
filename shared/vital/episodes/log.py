"""Episodes as MCAP files of msgpack messages. Poses are x, y, z, qx, qy, qz, qw."""

import io
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from mcap.exceptions import McapError
from mcap.reader import NonSeekingReader, SeekingReader
from mcap.writer import Writer
from zstandard import ZstdError

from vital.episodes.episode import Episode, Frame, Header
from vital.errors import damaged_as, require_version
from vital.geometry.poses import from_pose, to_pose
from vital.world.state import Facts, Observation, Scene, Touch
from vital.world.task import Task

VERSION = 1

_FRAME_TOPICS = ("/robot/state", "/robot/command", "/operator/hands", "/scene/objects")
_TOUCH_TOPIC = "/scene/touch"


def encode(episode: Episode) -> bytes:
    stream = io.BytesIO()
    writer = Writer(stream, enable_data_crcs=True)
    writer.start(library="vital")
    header = episode.header.model_dump_json()
    # The header is read on its own, past the file's checksums, so it has one of its own.
    writer.add_metadata("episode", {"version": str(VERSION), "header": header, "crc32": _crc(header)})
    writer.add_metadata("task", {"json": episode.task.text})
    channels = {topic: writer.register_channel(topic, "msgpack", 0) for topic in (*_FRAME_TOPICS, _TOUCH_TOPIC)}

    def add(topic: str, time: float, sequence: int, message: dict[str, Any]) -> None:
        data, nanoseconds = msgpack.packb(message, default=np.ndarray.tolist), round(time * 1e9)
        writer.add_message(channels[topic], nanoseconds, data, nanoseconds, sequence)

    for i, frame in enumerate(episode.frames):
        for topic, message in zip(_FRAME_TOPICS, _messages(frame), strict=True):
            add(topic, frame.observation.time, i, message)
    for i, (roles, touch) in enumerate(episode.frames[-1].facts.touches.items()):
        poses = to_pose(np.array([touch.tool, touch.target]))
        add(_TOUCH_TOPIC, touch.time, i, {"roles": roles, "point": touch.point, "poses": poses, "twist": touch.twist})
    writer.finish()  # type: ignore[no-untyped-call]
    return stream.getvalue()


def read_header(path: Path) -> Header:
    with _reading(path), path.open("rb") as file:
        return _header(path, _metadata(SeekingReader(file)))


def read(path: Path) -> Episode:
    with _reading(path):
        data = path.read_bytes()
        metadata = _metadata(SeekingReader(io.BytesIO(data)))
        header, topics = _header(path, metadata), defaultdict(list)
        for _, channel, message in NonSeekingReader(io.BytesIO(data), validate_crcs=True).iter_messages():
            topics[channel.topic].append(msgpack.unpackb(message.data) | {"time": message.log_time / 1e9})
        touches = {tuple(message["roles"]): _touch(message) for message in topics[_TOUCH_TOPIC]}
        frames = [_frame(touches, *parts) for parts in zip(*(topics[topic] for topic in _FRAME_TOPICS), strict=True)]
        return Episode(
            header,
            Task.model_validate_json(metadata["task"]["json"]),
            frames,
            Scene(frames[0].facts.poses, frames[0].observation.joints),
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    with damaged_as("episode", path, McapError, ZstdError, struct.error, OverflowError, MemoryError):
        yield


def _metadata(reader: SeekingReader) -> dict[str, dict[str, str]]:
    return {record.name: record.metadata for record in reader.iter_metadata()}


def _header(path: Path, metadata: dict[str, dict[str, str]]) -> Header:
    require_version(path, int(metadata["episode"]["version"]), VERSION)
    if _crc(metadata["episode"]["header"]) != metadata["episode"]["crc32"]:
        raise ValueError("its header's checksum does not match")
    return Header.model_validate_json(metadata["episode"]["header"])


def _crc(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _messages(frame: Frame) -> tuple[dict[str, Any], ...]:
    seen, facts = frame.observation, frame.facts
    poses = dict(zip(seen.poses, to_pose(np.array(list(seen.poses.values()))), strict=True))
    sets = {"gripped": sorted(facts.gripped), "touched": sorted(facts.touched), "moving": sorted(facts.moving)}
    return (
        {"joints": seen.joints, "widths": seen.widths, "holding": seen.holding},
        {"joints": frame.targets, "widths": frame.widths, "forces": frame.forces},
        {"poses": to_pose(frame.hands), "closed": frame.closed, "marks": frame.marks},
        {"poses": poses} | sets,
    )


def _touch(message: dict[str, Any]) -> Touch:
    tool, target = from_pose(message["poses"])
    return Touch(message["time"], np.array(message["point"]), tool, target, np.array(message["twist"]))


def _frame(touches: dict[Any, Touch], *messages: dict[str, Any]) -> Frame:
    state, command, hands, objects = messages
    poses = dict(zip(objects["poses"], from_pose(list(objects["poses"].values())), strict=True))
    so_far = {roles: touch for roles, touch in touches.items() if touch.time <= state["time"]}
    joints, widths, holding = (np.array(state[key]) for key in ("joints", "widths", "holding"))
    gripped, touched, moving = (frozenset(objects[key]) for key in ("gripped", "touched", "moving"))
    return Frame(
        Observation(state["time"], joints, widths, holding, poses),
        Facts(poses, gripped, touched, moving, so_far),
        from_pose(hands["poses"]),
        np.array(hands["closed"]),
        np.array(hands["marks"]),
        np.array(command["joints"]),
        np.array(command["widths"]),
        np.array(command["forces"]),
    )
