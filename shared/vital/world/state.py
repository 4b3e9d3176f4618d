"""What a cell reports, what it is told, and what only the twin can know."""

from dataclasses import dataclass, field

import numpy as np

from vital.arm import gripper
from vital.geometry.poses import Array

LEAD = 6  # ticks


@dataclass(frozen=True)
class Scene:
    """How an episode begins."""

    poses: dict[str, Array]  # world_from_object, by role
    joints: Array  # (arms, 6)
    seed: int = 0  # of what a gap cell draws for each trial


@dataclass(frozen=True)
class Observation:
    """All that a controller may use."""

    time: float  # s of commands carried out; on a live cell it stands still while there are none
    joints: Array  # (arms, 6)
    widths: Array  # (arms,) gaps between the pads
    holding: Array  # (arms,) the grippers' contact flags: stopped by something while closing
    poses: dict[str, Array]  # a hidden object is left out


@dataclass(frozen=True)
class Command:
    """Targets for every arm, a row for each tick of `vital.arm.timing`, from the time of the observation it answers.

    They replace any that are still to come. A controller keeps the first `LEAD` of those as they were, so that a live
    cell can go on moving while it waits for the answer.
    """

    joints: Array  # (n, arms, 6)
    widths: Array  # (n, arms)
    forces: Array  # (arms,) N
    look_after: int | None = None  # ticks after which the controller wants to observe again; None is all of them

    @classmethod
    def rest(cls, joints: Array) -> "Command":
        """Stay at these joints (arms, 6) for a tick, with the grippers open."""
        return cls(joints[None], np.full((1, len(joints)), gripper.STROKE), np.full(len(joints), gripper.MIN_FORCE))


@dataclass(frozen=True)
class Touch:
    """The first contact of a tool with its target."""

    time: float
    point: Array  # in the world
    tool: Array  # world_from_tool
    target: Array  # world_from_target
    twist: Array  # (6,) the velocity of the tool's origin and its angular velocity, just before


@dataclass(frozen=True)
class Facts:
    """What goals are judged on."""

    poses: dict[str, Array]
    gripped: frozenset[str] = frozenset()  # squeezed between both pads of a gripper
    touched: frozenset[str] = frozenset()  # in any contact with a robot
    moving: frozenset[str] = frozenset()
    touches: dict[tuple[str, str], Touch] = field(default_factory=dict)  # by (tool, target)
