"""What follows from an object's solids: size, symmetry, mass distribution, width under the fingers, and surfaces."""

from functools import cached_property
from typing import Literal

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist

from vital.arm import gripper
from vital.geometry.poses import Array, about_z, apply, invert, transform
from vital.world.parts import Solid, Vector
from vital.world.surface import Surface

CARRIED_SPHERES = 24


class Shape:
    """An object's geometry, in the frame at the centre of its bounding box."""

    def __init__(self, solids: list[Solid], sites: dict[str, tuple[Array, Vector]], symmetry: Literal["round"] | int):
        points = np.concatenate([solid.points for solid in solids])
        centre = (points.min(axis=0) + points.max(axis=0)) / 2
        self.solids = [solid.moved(transform(-centre)) for solid in solids]
        self.half: Array = np.ptp(points, axis=0) / 2
        self.corners: Array = points[ConvexHull(points).vertices] - centre
        self.radius = float(np.hypot(*self.corners[:, :2].T).max())
        self.sites: dict[str, tuple[Array, Array]] = {
            name: (at - centre, np.divide(normal, np.linalg.norm(normal))) for name, (at, normal) in sites.items()
        }
        self.round = symmetry == "round"
        self.order = 72 if isinstance(symmetry, str) else symmetry
        self.symmetries = about_z(np.arange(self.order) * 2 * np.pi / self.order)

    def depth_below(self, up: Array) -> float:
        """How far the object reaches from its centre against `up`, a direction in its own frame."""
        return -float((self.corners @ up).min())

    def base(self, world_from_object: Array) -> Array:
        """The point under the object's centre at the height of its lowest corner."""
        base: Array = world_from_object[:3, 3] - [0, 0, self.depth_below(world_from_object[2, :3])]
        return base

    def distance_to(self, point: Array) -> float:
        """From the object's skin to a point in its frame."""
        return float(np.linalg.norm(self._skin - point, axis=1).min())

    def width_in(self, tcp_from_object: Array) -> float:
        """How far apart the pads stop when they close on the object; 0 if they miss it."""
        low, high = self.span_in(tcp_from_object)
        return high - low

    def span_in(self, tcp_from_object: Array) -> tuple[float, float]:
        """From where to where, along the closing direction, the object is between the pads."""
        x, y, z = apply(tcp_from_object, self._skin).T
        tip = gripper.tip_reach(gripper.STROKE / 2) - gripper.TOOL_LENGTH
        between = x[(np.abs(y) < gripper.PAD[1] / 2 + 0.001) & (z < tip) & (z > tip - gripper.PAD[2])]
        between = between[np.abs(between) < gripper.STROKE]
        return (float(between.min()), float(between.max())) if len(between) else (0.0, 0.0)

    @cached_property
    def hulls(self) -> list[ConvexHull]:
        return [ConvexHull(solid.points) for solid in self.solids]

    @cached_property
    def surface(self) -> Surface:
        return Surface(self.hulls, self.corners)

    @cached_property
    def mass_distribution(self) -> tuple[Array, Array]:
        """The centre of mass, and the inertia tensor about it for one kilogram."""
        mass, first, second = 0.0, np.zeros(3), np.zeros((3, 3))
        for solid, hull in zip(self.solids, self.hulls, strict=True):
            faces = hull.points[hull.simplices]
            apex = np.broadcast_to(hull.points.mean(axis=0), (len(faces), 1, 3))
            masses = solid.density * np.abs(np.linalg.det(faces - apex)) / 6
            corners = np.concatenate([faces, apex], axis=1)
            with_sum = np.concatenate([corners, corners.sum(axis=1, keepdims=True)], axis=1)
            mass += masses.sum()
            first += masses @ corners.mean(axis=1)
            second += np.einsum("t,tvi,tvj->ij", masses, with_sum, with_sum) / 20
        centre = first / mass
        spread = second / mass - np.outer(centre, centre)
        return centre, np.trace(spread) * np.eye(3) - spread

    @cached_property
    def cover(self) -> tuple[Array, float]:
        """Spheres (24, 4) that cover the object while it is carried, and how far they stand out from it."""
        # Many pieces make a hollow shape, and nothing reaches into a cavity that is being carried.
        hulls = self.hulls if len(self.hulls) <= 8 else [ConvexHull(self.corners)]
        rng = np.random.default_rng(0)
        candidates = []
        for hull in hulls:
            corners = hull.points[hull.vertices]
            ends = corners[rng.integers(len(corners), size=(2, 1200 // len(hulls)))]
            along = ends[0] + rng.random((len(ends[0]), 1)) * (ends[1] - ends[0])
            depth = -(along @ hull.equations[:, :3].T + hull.equations[:, 3]).max(axis=1)
            candidates.append(np.column_stack([along, depth]))
        balls = np.concatenate(candidates)
        outside = cdist(balls[:, :3], np.concatenate([self._skin[::3], self.corners])) - balls[:, 3:]
        for swell in 0.004 * 1.15 ** np.arange(50):
            covers = outside <= swell
            chosen: list[int] = []
            while covers.shape[1] and len(chosen) < CARRIED_SPHERES:
                chosen.append(int(covers.sum(axis=1).argmax()))
                covers = covers[:, ~covers[chosen[-1]]]
            if not covers.shape[1]:
                break
        return balls[np.resize(chosen, CARRIED_SPHERES)] + [0, 0, 0, swell], float(swell)

    @cached_property
    def _skin(self) -> Array:
        """Points spread over the solids' faces, about 4 mm apart."""
        faces = np.concatenate([hull.points[hull.simplices] for hull in self.hulls])
        areas = np.linalg.norm(np.cross(faces[:, 1] - faces[:, 0], faces[:, 2] - faces[:, 0]), axis=1) / 2
        rng = np.random.default_rng(0)
        picked = rng.choice(len(faces), int(np.clip(areas.sum() / 0.004**2, 1000, 12000)), p=areas / areas.sum())
        weights = rng.dirichlet(np.ones(3), len(picked))
        return np.concatenate([np.einsum("nv,nvc->nc", weights, faces[picked]), *(h.points for h in self.hulls)])


def nearest_object(shapes: dict[str, Shape], poses: dict[str, Array], point: Array) -> str:
    """The role, among `poses`, whose object is nearest to a point in the world."""
    return min(poses, key=lambda role: shapes[role].distance_to(apply(invert(poses[role]), point)))
