"""Objects as users describe them. An object's frame is the centre of its bounding box, z up as it stands."""

from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from vital.arm import gripper
from vital.world.parts import Name, Part, Vector
from vital.world.shape import Shape
from vital.world.spec import Spec

Share = Annotated[float, Field(ge=0, le=1)]


class Site(Spec):
    """A named spot on an object, such as a marker or a hammer's face, in the same frame as the parts."""

    at: Vector
    normal: Vector = (0.0, 0.0, 1.0)
    color: tuple[Share, Share, Share] | None = None

    @model_validator(mode="after")
    def _has_direction(self) -> Self:
        if not any(self.normal):
            raise ValueError("a site's normal cannot be zero")
        return self


class Object(Spec):
    name: Name
    mass: Annotated[float, Field(ge=0.005, le=50)]
    parts: Annotated[tuple[Part, ...], Field(min_length=1, max_length=32)]
    friction: Annotated[float, Field(gt=0, le=2)] = 0.6
    grip_force: Annotated[float, Field(ge=gripper.MIN_FORCE, le=gripper.MAX_FORCE)] = 60.0
    color: tuple[Share, Share, Share] = (0.6, 0.6, 0.6)
    sites: dict[Name, Site] = Field(default_factory=dict)
    symmetry: Literal["round", 1, 2, 3, 4, 6] | None = None  # how many turns about z look alike
    scale: Annotated[float, Field(ge=0.1, le=10)] | None = None  # of the parts and the sites, not of the mass

    @cached_property
    def shape(self) -> Shape:
        scale = self.scale or 1.0
        solids = [solid.scaled(scale) for part in self.parts for solid in part.solids()]
        sites = {name: (scale * np.array(site.at), site.normal) for name, site in self.sites.items()}
        return Shape(solids, sites, self.symmetry or self._evident_symmetry())

    def _evident_symmetry(self) -> Literal["round"] | int:
        """Parts that share one vertical axis are as symmetric as the least symmetric of them."""
        axis = self.parts[0].at[:2]
        if any(site.at[:2] != axis or any(site.normal[:2]) for site in self.sites.values()):
            return 1
        if any(p.mesh or p.at[:2] != axis or p.rpy_deg[0] % 180 or p.rpy_deg[1] % 180 for p in self.parts):
            return 1
        outlines = [size for part in self.parts if (size := part.box or (part.bin and part.bin.inside))]
        if not outlines:
            return "round"
        return 4 if all(x == y for x, y, _ in outlines) else 2
