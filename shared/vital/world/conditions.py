"""The single conditions that goals are composed of.

`failure` names why a condition does not hold, or gives None. `tightness` under 1 shrinks every tolerance, which is
how validation accepts with a margin. A condition that takes a motion also says where the object should go.
"""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from vital.geometry.poses import IDENTITY, Array, about_z, apply, invert, rotation_angle, tilt
from vital.world.parts import Vector
from vital.world.shape import Shape
from vital.world.spec import Spec
from vital.world.state import Facts

Shapes = dict[str, Shape]
Tolerance = Annotated[float, Field(gt=0, le=1)]
Degrees = Annotated[float, Field(gt=0, le=180)]

_CONTACT = 0.005  # a base this near a surface stands on it
_FACE = 0.003  # a contact this near a face is on it
_LEVEL = np.radians(20)


class Condition(Spec):
    kind: ClassVar[str]
    object: str  # a role, or role.site
    # Set by `in_order`, never by a file, to tell apart stages that ask for the same thing.
    repeat: int = Field(default=0, ge=0, le=0, exclude=True)

    @property
    def subject(self) -> str:
        return self.object.partition(".")[0]

    @property
    def anchor(self) -> str | None:
        """The role that the subject is brought to, if any."""
        target: str | None = getattr(self, "target", None)
        return target and target.partition(".")[0]

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        raise NotImplementedError


class Upright(Condition):
    kind = "upright"
    within_deg: Degrees = 5.0

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        lean = np.degrees(tilt(facts.poses[self.subject]))
        return None if lean < self.within_deg * tightness else "toppled" if lean > 45 else "tilted"


class Held(Condition):
    kind = "held"
    above: Annotated[float, Field(ge=0, le=2)] = 0.0  # the height that its base must be lifted past

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        lifted = shapes[self.subject].base(facts.poses[self.subject])[2] > self.above + _CONTACT
        return None if lifted and self.subject in facts.gripped else "not_held"


class Released(Condition):
    kind = "released"

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        return "not_released" if self.subject in facts.touched else None


class On(Condition):
    """The object stands on the target: anywhere on it, or `within` of its axis or of one of its sites."""

    kind = "on"
    target: str
    within: Tolerance | None = None
    nested: Annotated[float, Field(gt=0, lt=1)] | None = None  # share of its height that sinks past the target's top

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        role = self.target.partition(".")[0]
        shape, support, world_from_target = shapes[self.subject], shapes[role], facts.poses[role]
        if tilt(world_from_target) > _LEVEL:
            return "toppled"
        target_from_object = invert(world_from_target) @ facts.poses[self.subject]
        base, spot = shape.base(target_from_object), site_or_top(self.target, shapes)
        if support.surface.inset(base[:2]) < 0:
            return "not_on_target"
        if self.nested:
            if not self.nested * 2 * shape.half[2] <= spot[2] - base[2] <= 2 * support.half[2]:
                return "not_nested"
        else:
            level = support.surface.level(base[:2], shape.half[:2].min() / 2)
            # Within a bay of the outline, such as beside a pan's handle, there is only the table.
            if abs(base[2] - level) > _CONTACT or level <= -support.surface.rim:
                return "not_on_target"
        foot = (
            apply(target_from_object, np.array([0, 0, -shape.half[2]])) if tilt(target_from_object) < _LEVEL else base
        )
        off_axis = max(np.hypot(*(point - spot)[:2]) for point in (base, foot))
        return "misaligned" if self.within and off_axis > self.within * tightness else None


class Inside(Condition):
    """The object is down in the target's cavity, and none of it reaches out over the walls."""

    kind = "inside"
    target: str
    overhang: Annotated[float, Field(ge=0, le=1)] = 0.0

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        if tilt(facts.poses[self.target]) > _LEVEL:
            return "toppled"
        surface = shapes[self.target].surface
        corners = apply(invert(facts.poses[self.target]) @ facts.poses[self.subject], shapes[self.subject].corners)
        lowest = corners[corners[:, 2].argmin()]
        sunk = surface.floor - _CONTACT <= lowest[2] <= surface.rim - (surface.rim - surface.floor) / 4
        within = surface.inset(lowest[:2]) >= 0 and surface.inset(corners[:, :2]).min() >= -self.overhang
        return None if sunk and within and surface.walls_around(lowest[:2]) > lowest[2] + _CONTACT / 2 else "not_inside"


class At(Condition):
    """The object's base is at `position`: from the target's base along the target's axes, or else in the cell."""

    kind = "at"
    target: str | None = None
    position: Vector
    within: Tolerance = 0.02
    yaw_deg: float | None = None
    within_deg: Degrees = 10.0

    def spot(self, poses: dict[str, Array], shapes: Shapes) -> Array:
        if self.target is None:
            return np.array(self.position)
        return apply(poses[self.target], np.array(self.position) - [0, 0, shapes[self.target].half[2]])

    def orientations(self, poses: dict[str, Array], shapes: Shapes) -> Array:
        """Every orientation (n, 4, 4) of the object that has the wanted yaw."""
        reference = poses[self.target] if self.target else IDENTITY
        options: Array = reference @ about_z(np.radians(self.yaw_deg or 0)) @ shapes[self.subject].symmetries
        return options

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        pose = facts.poses[self.subject]
        if np.linalg.norm(shapes[self.subject].base(pose) - self.spot(facts.poses, shapes)) > self.within * tightness:
            return "misplaced"
        if self.yaw_deg is None:
            return None
        turned = np.degrees(rotation_angle(self.orientations(facts.poses, shapes), pose).min())
        return "misturned" if turned > self.within_deg * tightness else None


class Struck(Condition):
    """The object first touches the target with a site's face, on the target's top, moving down."""

    kind = "struck"
    target: str
    within: Tolerance = 0.015
    speed: Annotated[float, Field(ge=0, le=1)] = 0.2

    def failure(self, facts: Facts, shapes: Shapes, tightness: float = 1.0) -> str | None:
        touch = facts.touches.get((self.subject, self.target.partition(".")[0]))
        if touch is None:
            return "not_struck"
        site, normal = shapes[self.subject].sites[self.object.partition(".")[2]]
        face, facing = apply(touch.tool, site), touch.tool[:3, :3] @ normal
        top = apply(touch.target, site_or_top(self.target, shapes))
        if abs((touch.point - face) @ facing) > _FACE or -facing[2] < np.cos(_LEVEL):
            return "wrong_face"
        if abs(touch.point[2] - top[2]) > _FACE or np.linalg.norm(face - top) > self.within * tightness:
            return "off_target"
        velocity = touch.twist[:3] + np.cross(touch.twist[3:], face - touch.tool[:3, 3])
        return "too_slow" if -velocity[2] < self.speed * (1.5 - tightness / 2) else None


PLACEMENTS = (On, Inside, At)


def site_or_top(name: str, shapes: Shapes) -> Array:
    """The point that `role.site` or `role` stands for, in that object's frame."""
    role, _, site = name.partition(".")
    return shapes[role].sites[site][0] if site else np.array([0.0, 0.0, shapes[role].half[2]])
