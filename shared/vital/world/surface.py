"""An object seen from above: a height map, and where on it or in it something can be put down."""

from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull

from vital.geometry.poses import Array

_CELLS = 41
_FINGER_ROOM = (0.035, 0.015, 0.002)  # gaps to a container's wall, tried from the roomiest down


class Surface:
    def __init__(self, hulls: list[ConvexHull], corners: Array) -> None:
        half = corners.max(axis=0)
        self.rim = float(half[2])
        self.cells = np.stack(np.meshgrid(*np.linspace(-half[:2], half[:2], _CELLS).T), axis=-1).reshape(-1, 2)
        self._outline = ConvexHull(corners[:, :2]).equations
        tops = np.max([_top(hull, self.cells, half[:2] / (_CELLS - 1)) for hull in hulls], axis=0)
        within = self.inset(self.cells) > -1e-6
        # A hole goes down to whatever the object stands on.
        grid = np.maximum(tops, -self.rim).reshape(_CELLS, _CELLS)
        sides = [np.rot90(np.maximum.accumulate(np.rot90(grid, turn)), -turn) for turn in range(4)]
        self.cells, self.heights = self.cells[within], grid.ravel()[within]
        self._walls = np.min(sides, axis=0).ravel()[within]
        self._spots: dict[tuple[float, bool], Array] = {}

    def inset(self, xy: Array) -> Array:
        """How far points (n, 2) lie inside the outline."""
        inset: Array = -(xy @ self._outline[:, :2].T + self._outline[:, 2]).max(axis=-1)
        return inset

    def level(self, xy: Array, radius: float) -> float:
        """The highest point under a disc."""
        distance = np.linalg.norm(self.cells - xy, axis=1)
        return float(self.heights[distance <= max(radius, distance.min())].max())

    def walls_around(self, xy: Array) -> float:
        """The height up to which a point is walled in on all four sides."""
        return float(self._walls[np.linalg.norm(self.cells - xy, axis=1).argmin()])

    @cached_property
    def floor(self) -> float:
        """The bottom of the cavity; the same as `rim` if there is none."""
        return float(self.heights[self._walls > self.heights + 0.004].min(initial=self.rim))

    def spots(self, radius: float, *, inside: bool) -> Array:
        """Points (n, 3) where a disc can rest: low in the cavity, or else on any level part."""
        key = (round(radius, 3), inside)
        if key not in self._spots:
            self._spots[key] = self._find_spots(*key)
        return self._spots[key]

    def _find_spots(self, radius: float, inside: bool) -> Array:
        centres = self.cells[::3] if len(self.cells) > 600 else self.cells
        centres = np.concatenate([np.zeros((1, 2)), centres])
        distance = np.linalg.norm(centres[:, None] - self.cells, axis=-1)
        distance -= distance.min(axis=1, keepdims=True)
        highest = np.where(distance <= radius, self.heights, -np.inf).max(axis=1)
        lowest = np.where(distance <= radius, self.heights, np.inf).min(axis=1)
        usable = self._walls[distance.argmin(axis=1)] > highest if inside else highest > -self.rim
        for room in _FINGER_ROOM:
            fits = usable & (self.inset(centres) >= radius + room)
            around = np.where(distance <= radius + room, self.heights, -np.inf).max(axis=1)
            if inside:
                fits &= (around < self.rim - 0.005) & (highest < highest[usable].min(initial=np.inf) + 0.005)
            else:
                fits &= around - lowest < 0.002
            if fits.any():
                return np.column_stack([centres[fits], highest[fits]])
        # Too small for that: the middle is the best there is. A long object may still fit a narrow container.
        return np.array([[0.0, 0.0, self.level(np.zeros(2), radius / 3 if inside else radius)]])


def _top(hull: ConvexHull, cells: Array, half_cell: Array) -> Array:
    """The hull's top over each cell, or -inf. Steep faces are pushed out half a cell, so no thin wall is missed."""
    sideways, upward, offset = hull.equations[:, :2], hull.equations[:, 2], hull.equations[:, 3]
    room = -(cells @ sideways.T + offset) + (np.abs(sideways) @ half_cell) * (np.abs(upward) < 0.5)
    roofs, floors = upward > 1e-6, upward < -1e-6
    top, bottom = (room[:, roofs] / upward[roofs]).min(axis=1), (room[:, floors] / upward[floors]).max(axis=1)
    return np.where((top >= bottom) & (room[:, ~roofs & ~floors] >= 0).all(axis=1), top, -np.inf)
