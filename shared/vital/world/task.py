"""A task: objects in roles, where they start, and the goal. It says what counts as done, never how."""

import hashlib
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from vital.arm import gripper
from vital.errors import VitalError, unknown_name
from vital.world import library
from vital.world.cell import Cell
from vital.world.conditions import Condition, Held, Inside, On, Shapes, Struck
from vital.world.goals import ACTIONS, Goal
from vital.world.objects import Object
from vital.world.parts import Coordinate, Name
from vital.world.spec import Spec, folder_of, read_spec

Spread = Annotated[float, Field(ge=0, le=2)]


class Region(Spec):
    """Where an object starts: uniform over centre ± spread, and over a range of yaw."""

    center: tuple[Coordinate, Coordinate]
    spread: tuple[Spread, Spread] = (0.2, 0.2)
    yaw_deg: tuple[float, float] = (0.0, 0.0)
    height: Annotated[float, Field(ge=0, le=2)] = 0.0  # of the obstacle that it stands on, if not on the table

    @field_validator("spread", mode="before")
    @classmethod
    def _both_ways(cls, spread: Any) -> Any:
        return (spread, spread) if isinstance(spread, int | float) else spread

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """x from, x to, y from, y to."""
        (x, y), (dx, dy) = self.center, self.spread
        return x - dx, x + dx, y - dy, y + dy


def _looked_up(kind: str, model: type[Spec], value: Any, info: ValidationInfo) -> Any:
    """A built-in's name or a path, read; anything else is written out in place."""
    if not isinstance(value, str):
        return value
    try:
        path = library.find(kind, value, Path() if value in library.names(kind) else folder_of(info))
    except VitalError as error:
        raise ValueError(str(error)) from None  # so that the message names the line
    return read_spec(path, model)


class Role(Spec):
    object: Object
    region: Region

    @field_validator("object", mode="before")
    @classmethod
    def _by_name(cls, value: Any, info: ValidationInfo) -> Any:
        return _looked_up("object", Object, value, info)


class Task(Spec):
    name: Name
    description: str = ""
    cell: Cell = Field(default="twin", validate_default=True)
    objects: Annotated[dict[Name, Role], Field(min_length=1, max_length=32)]
    goal: Goal
    policy_from: Name | None = None  # the task whose policy does this one until it has its own

    @field_validator("cell", mode="before")
    @classmethod
    def _by_name(cls, value: Any, info: ValidationInfo) -> Any:
        return _looked_up("cell", Cell, value, info)

    @model_validator(mode="after")
    def _goal_fits_objects(self) -> Self:
        for condition in self.goal.conditions:
            self._check(condition)
        if not all(any(isinstance(step.condition, ACTIONS) for step in way) for way in self.goal.ways):
            raise ValueError("the goal asks for no motion; add one of on, inside, at, struck and held")
        return self

    def _check(self, condition: Condition) -> None:
        where = f"goal `{condition.kind}`"
        target = getattr(condition, "target", None)
        struck = isinstance(condition, Struck)
        for name, takes_site in ((condition.object, struck), (target, isinstance(condition, On | Struck))):
            if name is None:
                continue
            role, _, site = name.partition(".") if takes_site else (name, "", "")
            if role not in self.objects:
                raise ValueError(f"{where}: {unknown_name('role', role, self.objects)}")
            if site and site not in (sites := self.objects[role].object.sites):
                raise ValueError(f"{where}: {role} has an {unknown_name('site', site, sites)}")
        if condition.subject == condition.anchor:
            raise ValueError(f"{where}: {condition.subject} cannot be its own target")
        if struck and "." not in condition.object:
            raise ValueError(f"{where}: name the face that strikes, as in {condition.object}.face")
        if isinstance(condition, Held) and condition.above < (start := self.objects[condition.subject].region.height):
            raise ValueError(
                f"{where}: {condition.subject} starts at a height of {start} m; set `above` to at least that"
            )
        if isinstance(condition, On) and "." in condition.target and not condition.within:
            raise ValueError(f"{where}: say how near to {condition.target} with `within`")
        if isinstance(condition, Inside) and (s := self.shapes[condition.target].surface).rim - s.floor < 0.005:
            raise ValueError(f"{where}: {condition.target} has no cavity that opens upward")
        if isinstance(condition, ACTIONS) and self.objects[condition.subject].object.mass > gripper.PAYLOAD:
            raise ValueError(f"{where}: {condition.subject} is over the gripper's payload of {gripper.PAYLOAD} kg")

    @cached_property
    def shapes(self) -> Shapes:
        return {name: role.object.shape for name, role in self.objects.items()}

    @cached_property
    def strikes(self) -> list[tuple[str, str]]:
        """The (tool, target) pairs whose first touch is judged."""
        return [(c.subject, c.anchor) for c in self.goal.conditions if isinstance(c, Struck) and c.anchor]

    @cached_property
    def text(self) -> str:
        """The whole task as JSON that needs no other file."""
        return self.model_dump_json(exclude_none=True)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@lru_cache(maxsize=4)
def task_from_text(text: str) -> Task:
    """A task from its `text`, built once a process, so that workers keep its geometry from job to job.

    The text may come from a client, so one that names a file is refused.
    """
    return Task.model_validate_json(text, context={"folder": None})
