"""The messages that travel on the bus and are stored in episodes. Lists go by arm, in the cell's order."""

from collections import Counter
from functools import cache
from typing import Annotated, Any, TypeVar

from msgspec import Meta, MsgspecError, Struct, msgpack

from vital.control.source import Source

VERSION = 1

Real = Annotated[float, Meta(ge=-1e12, le=1e12)]  # which leaves out NaN and infinity
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Pose = tuple[Real, Real, Real, Real, Real, Real, Real]  # x, y, z, qx, qy, qz, qw
Joints = tuple[Real, Real, Real, Real, Real, Real]
Point = tuple[Real, Real, Real]


class Message(Struct, kw_only=True):
    """The publisher fills in `sequence` and `publisher`, and `captured` unless it is given."""

    version: int = VERSION
    captured: Count = 0  # ns since 1970, when the data were measured
    time: Real = 0.0  # s on the cell's clock at that moment, if the sender knows it
    sequence: Count = 0  # counts up by one on each topic of each publisher
    publisher: Count = 0  # random, and new whenever a publisher starts
    valid: bool = True  # false when the source is there but has no usable measurement


class RobotState(Message):
    joints: list[Joints]
    widths: list[Real]
    holding: list[bool]
    tools: list[Pose]  # world_from_tcp


class AppliedCommand(Message):
    """The targets of the tick that begins at `time`."""

    joints: list[Joints]
    widths: list[Real]
    forces: list[Real]


class RobotStatus(Message):
    task: str
    cell: str
    holder: str | None  # of the lease
    stopped: str | None  # why the latched stop is set


class OperatorInput(Message):
    """A person's hands and buttons. Presses are counted from the publisher's start, so a lost message loses none."""

    poses: list[Pose | None]  # in axes parallel to the cell's, from any origin; None for a hand that is not seen
    grips: list[Count]  # close if open, open if closed
    marks: list[Count]
    takeovers: Count = 0  # from the policy to the hands, or back
    ends: Count = 0  # of the run


class OperatorHands(Message):
    """What was made of a person's input, as the arms carry it out."""

    poses: list[Pose]
    closed: list[bool]  # what the grippers are told
    marks: list[bool]
    source: Source = "human"
    residual: list[Point] = []  # the nudge that is added to each tool's position, in the world
    idle: bool = False  # the policy has finished or given up, and the run ends unless the person takes over


class Skeleton(Message):
    points: list[Point]  # in the camera's frame
    visibility: list[Real]


class Objects(Message):
    """What the cell reports. A hidden object is left out."""

    poses: dict[str, Pose]


class Strike(Struct):
    tool: str
    target: str
    time: Real
    point: Point
    poses: tuple[Pose, Pose]  # the tool's and the target's
    twist: Joints


class SceneFacts(Message):
    """What only a simulated cell knows."""

    poses: dict[str, Pose]
    gripped: list[str]
    touched: list[str]
    moving: list[str]
    strikes: list[Strike]


class Image(Message):
    color: bytes  # JPEG
    depth: bytes  # lossless, in units of `depth_unit`; empty if the camera has none
    size: tuple[int, int]  # width, height
    intrinsics: tuple[Real, Real, Real, Real]  # fx, fy, cx, cy
    pose: Pose | None = None  # world_from_camera: x right, y down, z forward
    depth_unit: Real = 0.001


M = TypeVar("M", bound=Message)
KINDS = {kind.__name__: kind for kind in Message.__subclasses__()}

# The topics that an episode's frames are made of. `vital.wire.topics` has the whole table.
FRAME_TOPICS: dict[type[Message], str] = {
    RobotState: "/robot/state",
    AppliedCommand: "/robot/command",
    OperatorHands: "/operator/hands",
    Objects: "/scene/objects",
    SceneFacts: "/scene/facts",
}


def encode(message: Message) -> bytes:
    """NumPy's arrays and numbers may stand in for lists and numbers."""
    return msgpack.encode(message, enc_hook=lambda array: array.tolist())


def decode(data: bytes, kind: type[M]) -> M:
    """Raises ValueError for anything but a message of this type and version."""
    try:
        message: M = _decoder(kind).decode(data)
    except (MsgspecError, RecursionError) as error:
        raise ValueError(f"not a {kind.__name__}: {error}") from None
    if message.version != VERSION:
        raise ValueError(f"a {kind.__name__} of version {message.version}, not {VERSION}")
    return message


@cache
def _decoder(kind: type[Message]) -> "msgpack.Decoder[Any]":
    return msgpack.Decoder(kind)


class Sequences:
    """Counts, by topic, the messages that each publisher sent between those that came."""

    def __init__(self, missed: Counter[str]) -> None:
        self.missed = missed
        self._last: dict[tuple[str, int], int] = {}

    def note(self, topic: str, message: Message) -> None:
        source = topic, message.publisher
        if (gap := message.sequence - self._last.get(source, message.sequence) - 1) > 0:
            self.missed[topic] += gap
        self._last[source] = message.sequence
