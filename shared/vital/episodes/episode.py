"""An episode in memory: what the cell reported and what the operator did, frame by frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from vital.control.source import Source
from vital.geometry.poses import Array
from vital.world.parts import Name
from vital.world.spec import Spec
from vital.world.state import Facts, Observation, Scene
from vital.world.task import Task

HOLE = "recording_gap"  # the cause of failure of an episode that cannot be learned from for what it missed
_MOST_MISSED = 6  # messages of the robot or the scene: a tenth of a second of one topic


def has_hole(missed: Mapping[str, int]) -> bool:
    """A grasp could be misplaced across it. Missed pictures do no harm."""
    return sum(count for topic, count in missed.items() if topic.startswith(("/robot/", "/scene/"))) > _MOST_MISSED


class Header(Spec):
    """What an episode is. It can be read without the frames."""

    task: Name
    origin: Literal["scripted", "policy", "corrected"]
    automatic: bool = False  # made by `learn` for want of the user's own
    seed: int
    cell: str  # its identity
    failure: str | None = None
    duration: float = 0.0
    policy: str | None = None  # the one that ran, or was corrected
    open_loop: bool = False  # how it ran
    parent: str | None = None  # the failed episode that this one corrects
    interrupted: str | None = None  # why the recorder ended it unasked; such an episode is always a failure
    missed: dict[str, int] = Field(default_factory=dict)  # messages that did not reach the recorder, by topic


@dataclass(frozen=True)
class Frame:
    observation: Observation
    facts: Facts
    hands: Array  # (arms, 4, 4)
    closed: Array  # (arms,) the gripper commands
    marks: Array  # (arms,)
    targets: Array  # (ticks, arms, 6) the joint targets that followed, until the next frame
    widths: Array  # (arms,) and the gripper's
    forces: Array  # (arms,)
    source: Source = "human"
    residual: Array | None = None  # (arms, 3) a person's nudge to each tool, in the world


@dataclass(frozen=True)
class Episode:
    header: Header
    task: Task  # as it was when the episode was recorded
    frames: list[Frame]
    scene: Scene  # as it truly began
