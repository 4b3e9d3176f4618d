"""The gap cell's errors: what makes a simulated cell as inexact as a real one. A policy is never told them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from vital.geometry.poses import Array, rotation_exp
from vital.world.spec import Spec

Shift = Annotated[float, Field(ge=-0.1, le=0.1)]
Delay = Annotated[float, Field(ge=0, le=0.2)]
Factor = Annotated[float, Field(ge=0.2, le=5)]


@dataclass(frozen=True)
class Errors:
    camera_shift: Array  # (3,) of the poses in the middle of the table
    camera_turn: Array  # (3, 3) about that point
    tool_offsets: Array  # (2, 3) by arm, in the tool's frame
    command_delay: float


class Gap(Spec):
    """What is left out is drawn from the seed."""

    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    camera_shift: tuple[Shift, Shift, Shift] | None = None  # 12 to 20 mm, in any direction
    camera_turn_deg: Annotated[float, Field(ge=0, le=3)] = 1.0
    tool_offset: Annotated[float, Field(ge=0, le=0.01)] = 0.003
    command_delay: Delay | None = None  # 60 to 100 ms
    gripper_delay: Delay = 0.1  # on top of the command's
    noise: Annotated[float, Field(ge=0, le=0.01)] = 0.003  # of each coordinate of each observed position
    size: tuple[Factor, Factor] = (0.92, 1.08)  # these three are drawn for each object of each trial
    mass: tuple[Factor, Factor] = (0.5, 2.0)
    friction: tuple[Factor, Factor] = (0.6, 1.2)

    def errors(self) -> Errors:
        rng = np.random.default_rng(self.seed)
        directions = rng.normal(size=(4, 3))
        shift, axis, *tools = directions / np.linalg.norm(directions, axis=1, keepdims=True)
        distance, delay = rng.uniform((0.012, 0.06), (0.020, 0.1))
        return Errors(
            distance * shift if self.camera_shift is None else np.array(self.camera_shift),
            rotation_exp(np.radians(self.camera_turn_deg) * axis),
            self.tool_offset * np.array(tools),
            delay if self.command_delay is None else self.command_delay,
        )
