"""The shapes that objects and obstacles are built from, and the convex solids that they come down to."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from vital.geometry.poses import IDENTITY, Array, about_z, apply, from_rpy_deg, transform
from vital.world.meshes import convex_pieces
from vital.world.spec import Spec, folder_of


def _plain_name(name: str) -> str:
    if not re.fullmatch(NAME, name):
        raise ValueError(f"{name!r} cannot be a name: use up to 60 letters, digits, _ and -")
    return name


Length = Annotated[float, Field(ge=0.001, le=5.0)]
Coordinate = Annotated[float, Field(ge=-10.0, le=10.0)]
Vector = tuple[Coordinate, Coordinate, Coordinate]
Angles = tuple[float, float, float]
NAME = r"\w[\w-]{0,59}"
Name = Annotated[str, AfterValidator(_plain_name)]

_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], float)
_CIRCLE = about_z(np.arange(24) * np.pi / 12)[:, :3, 0]
_CUP_STAVES = 12


@dataclass(frozen=True)
class Solid:
    """A convex piece: a box, a cylinder along z, a sphere, or a hull inside the box `half`."""

    kind: str
    frame: Array
    half: Array
    density: float = 1.0
    hull: Array | None = None

    def moved(self, outer_from_inner: Array, density: float = 1.0) -> "Solid":
        return Solid(self.kind, outer_from_inner @ self.frame, self.half, self.density * density, self.hull)

    def scaled(self, factor: float) -> "Solid":
        frame = transform(factor * self.frame[:3, 3], self.frame[:3, :3])
        return Solid(
            self.kind, frame, factor * self.half, self.density, None if self.hull is None else factor * self.hull
        )

    @cached_property
    def points(self) -> Array:
        """Points whose convex hull is the solid."""
        if self.kind == "cylinder":
            unit = np.concatenate([_CIRCLE + np.array([0, 0, z]) for z in (-1, 1)])
        elif self.kind == "sphere":
            latitudes = np.linspace(-np.pi / 2, np.pi / 2, 7)
            unit = np.concatenate([_CIRCLE[::2] * np.cos(a) + [0, 0, np.sin(a)] for a in latitudes])
        else:
            unit = _CORNERS
        return apply(self.frame, unit * self.half if self.hull is None else self.hull)

    @property
    def prism(self) -> tuple[float, ...]:
        """Its size as a rounded prism of `vital.arm.collision`."""
        x, y, z = self.half
        return {"cylinder": (0, 0, z, x, 0), "sphere": (0, 0, 0, 0, x)}.get(self.kind, (x, y, z, 0, 0))


def _box(size: Angles, frame: Array = IDENTITY) -> Solid:
    return Solid("box", frame, np.array(size) / 2)


class Cylinder(Spec):
    diameter: Length
    height: Length

    def solids(self) -> list[Solid]:
        return [Solid("cylinder", IDENTITY, np.array([self.diameter, self.diameter, self.height]) / 2)]


class Sphere(Spec):
    diameter: Length

    def solids(self) -> list[Solid]:
        return [Solid("sphere", IDENTITY, np.full(3, self.diameter / 2))]


class Cup(Spec):
    """A tapered cup, open at the top. `rim` and `foot` are outside diameters."""

    rim: Length
    foot: Length
    height: Length
    wall: Length = 0.002

    def solids(self) -> list[Solid]:
        flare = (self.rim - self.foot) / 2
        lean = np.arctan2(flare, self.height)
        width = (self.rim + self.foot) / 2 * np.tan(np.pi / _CUP_STAVES)
        length = (self.height - self.wall * abs(np.sin(lean))) / np.cos(lean)
        stave = from_rpy_deg(((self.rim + self.foot) / 4 - self.wall / 2, 0, 0), (0, np.degrees(lean), 0))
        turns = about_z(np.arange(_CUP_STAVES) * 2 * np.pi / _CUP_STAVES)
        floor = Cylinder(diameter=self.foot, height=2 * self.wall).solids()[0]
        staves = [_box((self.wall, width, length), turn @ stave) for turn in turns]
        return [floor.moved(transform((0, 0, self.wall - self.height / 2))), *staves]


class Bin(Spec):
    """A box open at the top. Its floor is centred on the part's origin."""

    inside: tuple[Length, Length, Length]
    wall: Length = 0.005

    def solids(self) -> list[Solid]:
        (x, y, z), wall = self.inside, self.wall
        solids = [_box((x + 2 * wall, y + 2 * wall, wall))]
        for side in (-1, 1):
            solids.append(_box((wall, y + 2 * wall, z), transform((side * (x + wall) / 2, 0, (z + wall) / 2))))
            solids.append(_box((x, wall, z), transform((0, side * (y + wall) / 2, (z + wall) / 2))))
        return solids


class Mesh(Spec):
    """A mesh file. Its convex pieces are filled in on reading, so that stored tasks do not need the file."""

    file: str
    scale: Annotated[float, Field(gt=0)] = 1.0
    pieces: tuple[tuple[Vector, ...], ...] = ()

    def solids(self) -> list[Solid]:
        return [_hull(np.array(piece)) for piece in self.pieces]


def _hull(points: Array) -> Solid:
    """The hull in the tighter of two boxes: along the mesh's axes, or along the piece's own."""
    principal = np.linalg.eigh(np.cov(points.T))[1]
    axes = min(np.eye(3), principal * np.linalg.det(principal), key=lambda axes: np.ptp(points @ axes, axis=0).prod())
    local = points @ axes
    middle = (local.min(axis=0) + local.max(axis=0)) / 2
    return Solid("hull", transform(axes @ middle, axes), np.ptp(local, axis=0) / 2, hull=local - middle)


class Part(Spec):
    """Exactly one shape, with its centre at `at`."""

    box: tuple[Length, Length, Length] | None = None
    cylinder: Cylinder | None = None
    sphere: Sphere | None = None
    cup: Cup | None = None
    bin: Bin | None = None
    mesh: Mesh | None = None
    at: Vector = (0.0, 0.0, 0.0)
    rpy_deg: Angles = (0.0, 0.0, 0.0)
    density: Annotated[float, Field(gt=0)] = 1.0  # relative to the object's other parts

    @field_validator("mesh")
    @classmethod
    def _decompose(cls, mesh: Mesh | None, info: ValidationInfo) -> Mesh | None:
        if mesh is None or mesh.pieces:
            return mesh
        pieces = convex_pieces(folder_of(info) / mesh.file, mesh.scale)
        return Mesh(file=mesh.file, scale=mesh.scale, pieces=tuple(piece.round(6).tolist() for piece in pieces))

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if (
            sum(shape is not None for shape in (self.box, self.cylinder, self.sphere, self.cup, self.bin, self.mesh))
            != 1
        ):
            raise ValueError("a part needs exactly one of box, cylinder, sphere, cup, bin and mesh")
        return self

    @property
    def shape(self) -> str:
        return next(key for key in ("box", "cylinder", "sphere", "cup", "bin", "mesh") if getattr(self, key))

    def solids(self) -> list[Solid]:
        solids = [_box(self.box)] if self.box else getattr(self, self.shape).solids()
        return [solid.moved(from_rpy_deg(self.at, self.rpy_deg), self.density) for solid in solids]
