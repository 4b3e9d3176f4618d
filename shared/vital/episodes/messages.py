"""The messages that travel on the bus and are stored in episodes. Lists go by arm, in the cell's order."""

from typing import Literal

from msgspec import Struct

VERSION = 1

Pose = tuple[float, float, float, float, float, float, float]  # x, y, z, qx, qy, qz, qw
Joints = tuple[float, float, float, float, float, float]
Point = tuple[float, float, float]
Source = Literal["human", "policy", "residual"]  # who drives: a person, the policy, or the policy with a nudge


class Message(Struct, kw_only=True):
    """The publisher fills in `sequence` and `publisher`, and `captured` unless it is given."""

    version: int = VERSION
    captured: int = 0  # ns since 1970, when the data were measured
    time: float = 0.0  # s on the cell's clock at that moment, if the sender knows it
    sequence: int = 0  # counts up by one on each topic of each publisher
    publisher: int = 0  # random, and new whenever a publisher starts
    valid: bool = True  # false when the source is there but has no usable measurement


class RobotState(Message):
    joints: list[Joints]
    widths: list[float]
    holding: list[bool]
    tools: list[Pose]  # world_from_tcp


class AppliedCommand(Message):
    """The targets of the tick that begins at `time`."""

    joints: list[Joints]
    widths: list[float]
    forces: list[float]


class RobotStatus(Message):
    task: str
    cell: str
    holder: str | None  # of the lease
    stopped: str | None  # why the latched stop is set


class OperatorHands(Message):
    poses: list[Pose]
    closed: list[bool]  # what the grippers are told
    marks: list[bool]
    source: Source = "human"
    residual: list[Point] = []  # the nudge that is added to each tool's position, in the world


class Skeleton(Message):
    points: list[Point]  # in the camera's frame
    visibility: list[float]


class Objects(Message):
    """What the cell reports. A hidden object is left out."""

    poses: dict[str, Pose]


class Strike(Struct):
    tool: str
    target: str
    time: float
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
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy
    pose: Pose | None = None  # world_from_camera: x right, y down, z forward
    depth_unit: float = 0.001
