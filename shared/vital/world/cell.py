"""A cell: where the arms are mounted and what stands fixed around them. The table's top is the plane z = 0."""

import hashlib
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from vital.arm import gripper, kinematics
from vital.arm.collision import Prisms
from vital.errors import unknown_name
from vital.geometry.poses import IDENTITY, Array, about_z, from_rpy_deg
from vital.world.gap import Gap
from vital.world.parts import Angles, Name, Part, Solid, Vector
from vital.world.spec import Spec

MIN_DEXTERITY = 0.12
DEFAULT_REACH = (1.1, 1.1, 1.5)  # m from the bases along each axis, for a cell that names no workspace


class Arm(Spec):
    position: Vector
    rpy_deg: Angles = (0.0, 0.0, 0.0)
    home_deg: tuple[float, float, float, float, float, float]

    @model_validator(mode="after")
    def _usable_home(self) -> Self:
        home = np.radians(self.home_deg)
        if (np.abs(home) >= kinematics.JOINT_LIMITS).any():
            raise ValueError("home_deg is past a joint's limit (±360°, the elbow ±180°)")
        if kinematics.dexterity(home) < 2 * MIN_DEXTERITY:
            raise ValueError("home_deg is too near a singularity; bend the elbow and the second wrist (in degrees)")
        return self


class Box(Spec):
    low: Vector
    high: Vector

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if not np.less(self.low, self.high).all():
            raise ValueError("each coordinate of `low` must be under that of `high`")
        return self


class Limits(Spec):
    joint_speed: Annotated[float, Field(ge=0.1, le=kinematics.MAX_JOINT_SPEED)] = 3.0  # rad/s
    joint_acceleration: Annotated[float, Field(ge=0.5, le=40)] = 25.0  # rad/s²
    workspace: Box | None = None  # that the tool points stay in


class Corrections(Spec):
    """How a person's wrists nudge the tools. These gains are not the scales of teleoperation."""

    gains: dict[Name, Annotated[float, Field(gt=0, lt=0.1)]] = Field(default_factory=dict)  # by arm
    cap: Annotated[float, Field(gt=0, le=0.1)] = 0.05  # m

    def gain_of(self, arm: str) -> float:
        return self.gains.get(arm, 0.08)


class Cell(Spec):
    name: Name
    arms: Annotated[dict[Name, Arm], Field(min_length=1, max_length=2)]
    obstacles: Annotated[dict[Name, Part], Field(max_length=64)] = Field(default_factory=dict)
    limits: Limits = Limits()
    corrections: Corrections = Corrections()
    gap: Gap | None = None

    @model_validator(mode="after")
    def _gains_name_arms(self) -> Self:
        if strangers := sorted(self.corrections.gains.keys() - self.arms.keys()):
            raise ValueError(f"corrections: {unknown_name('arm', strangers[0], self.arms)}")
        return self

    @property
    def identity(self) -> str:
        """What episodes and corrections name this cell by. It changes with whatever makes the cell's errors."""
        if self.gap is None:
            return self.name
        digest = hashlib.sha256(self.model_dump_json(include={"arms", "gap"}).encode()).hexdigest()
        return f"{self.name}-{self.gap.seed}@{digest[:6]}"

    @cached_property
    def bases(self) -> Array:
        """world_from_base (arms, 4, 4)."""
        return np.array([from_rpy_deg(arm.position, arm.rpy_deg) for arm in self.arms.values()])

    @cached_property
    def workspace(self) -> Array:
        """The low and the high corner (2, 3) of the box that the tool points stay in."""
        if box := self.limits.workspace:
            return np.array([box.low, box.high])
        bases = self.bases[:, :3, 3]
        return np.array([bases.min(axis=0) - DEFAULT_REACH, bases.max(axis=0) + DEFAULT_REACH])

    @cached_property
    def home(self) -> Array:
        """Joints (arms, 6)."""
        return np.radians([arm.home_deg for arm in self.arms.values()])

    @cached_property
    def postures(self) -> Array:
        """Joints (arms, 2, 6) to wait in: home, and the same tool pose with the wrist bent the other way.

        One wrist reaches further from above and the other lower from the side. Where the second is out of reach, it is
        home again.
        """
        # The gripper is the same after half a turn, so the last joint need not move.
        tools = kinematics.forward(IDENTITY, self.home, gripper.TOOL_LENGTH) @ about_z(np.pi)
        other, reached = kinematics.inverse(tools, self.home, gripper.TOOL_LENGTH, other_wrist=True)
        usable = reached & (kinematics.dexterity(other) > 2 * MIN_DEXTERITY)
        return np.stack([self.home, np.where(usable[:, None], other, self.home)], axis=1)

    @cached_property
    def solids(self) -> list[Solid]:
        return [solid for part in self.obstacles.values() for solid in part.solids()]

    @cached_property
    def prisms(self) -> Prisms:
        return prisms_of(self.solids)

    def tcp(self, arm: int, joints: Array) -> Array:
        """world_from_tcp (..., 4, 4) of one arm at joints (..., 6)."""
        return kinematics.forward(self.bases[arm], joints, gripper.TOOL_LENGTH)


def is_exact(identity: str) -> bool:
    """Whether the cell with this identity reports true poses, as the twin does."""
    return "@" not in identity


def prisms_of(solids: list[Solid]) -> Prisms:
    frames = np.array([solid.frame for solid in solids]).reshape(-1, 4, 4)
    return Prisms(frames, np.array([solid.prism for solid in solids], float).reshape(-1, 5))
