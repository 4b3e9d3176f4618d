"""An episode in memory: what the cell reported and what the operator did, frame by frame."""

from dataclasses import dataclass
from typing import Literal

from vital.geometry.poses import Array
from vital.world.parts import Name
from vital.world.spec import Spec
from vital.world.state import Facts, Observation
from vital.world.task import Task


class Header(Spec):
    """What an episode is. It can be read without the frames."""

    task: Name
    origin: Literal["scripted"]
    automatic: bool = False  # made by `learn` for want of the user's own
    seed: int
    cell: str
    failure: str | None
    duration: float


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


@dataclass(frozen=True)
class Episode:
    header: Header
    task: Task  # as it was when the episode was recorded
    frames: list[Frame]
