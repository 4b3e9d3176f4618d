"""Every topic of the bus. The bus, the recorder, `vital status` and the docs all go by this table."""

from dataclasses import dataclass
from typing import Any, Generic, Literal, get_args

from vital.episodes import messages
from vital.episodes.messages import FRAME_TOPICS, M

Lane = Literal["control", "frames"]  # each has sockets and a thread of its own, so that frames never delay control
LANES: tuple[Lane, ...] = get_args(Lane)


@dataclass(frozen=True)
class Topic(Generic[M]):
    name: str
    type: type[M]
    rate: float  # Hz from the simulated cell, or from a source that is running
    lane: Lane = "control"
    recorded: bool = True


STATE = Topic(FRAME_TOPICS[messages.RobotState], messages.RobotState, 60)
COMMAND = Topic(FRAME_TOPICS[messages.AppliedCommand], messages.AppliedCommand, 60)
STATUS = Topic("/robot/status", messages.RobotStatus, 2)
INPUT = Topic("/operator/input", messages.OperatorInput, 30)
HANDS = Topic(FRAME_TOPICS[messages.OperatorHands], messages.OperatorHands, 30)
SKELETON = Topic("/operator/skeleton", messages.Skeleton, 30)
VIDEO = Topic("/operator/video", messages.Image, 30, "frames")
OBJECTS = Topic(FRAME_TOPICS[messages.Objects], messages.Objects, 30)
FACTS = Topic(FRAME_TOPICS[messages.SceneFacts], messages.SceneFacts, 30)
HEAD_CAMERA = Topic("/camera/head", messages.Image, 5, "frames")
WRIST_CAMERAS = tuple(Topic(f"/camera/wrist_{arm}", messages.Image, 5, "frames") for arm in (0, 1))

_ALL: list[Topic[Any]] = [STATE, COMMAND, STATUS, INPUT, HANDS, SKELETON, VIDEO, OBJECTS, FACTS]
_ALL += [HEAD_CAMERA, *WRIST_CAMERAS]
TOPICS = {topic.name: topic for topic in _ALL}
