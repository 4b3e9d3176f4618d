"""Drawing scenes. Each purpose has a random stream of its own, so evaluation never meets a training scene."""

import zlib
from enum import IntEnum
from itertools import combinations, product

import numpy as np

from vital.errors import VitalError
from vital.geometry.poses import Array, about_z, apply
from vital.world.shape import Shape
from vital.world.state import Scene
from vital.world.task import Task

MIN_GAP = 0.08
_DRAWS, _ROUNDS = 16, 400
_DIRECTIONS = about_z(np.radians(np.arange(180)))[:, :2, 0]


class Purpose(IntEnum):
    DEMONSTRATION = 1
    GENERATION = 2
    EVALUATION = 3
    CHECK = 4
    CORRECTION = 5
    REGRESSION = 6


def stream(purpose: Purpose, seed: int, index: int) -> np.random.Generator:
    return np.random.default_rng([purpose, index, seed])


def draw_scene(task: Task, rng: np.random.Generator) -> Scene:
    """Every object uniform over its region. A scene is drawn again only if two footprints are under 8 cm apart."""
    regions = [role.region for role in task.objects.values()]
    shapes = list(task.shapes.values())
    middle = np.array([(*r.center, np.radians(sum(r.yaw_deg)) / 2) for r in regions])
    spread = np.array([(*r.spread, np.radians(r.yaw_deg[1] - r.yaw_deg[0]) / 2) for r in regions])
    heights = [region.height + shape.half[2] for region, shape in zip(regions, shapes, strict=True)]
    for _ in range(_ROUNDS):
        draws = middle + spread * rng.uniform(-1, 1, (_DRAWS, *middle.shape))
        frames = about_z(draws[..., 2])
        frames[..., :2, 3], frames[..., 2, 3] = draws[..., :2], heights
        for poses in frames:
            if all(_apart(a, b) for a, b in combinations(zip(shapes, poses, strict=True), 2)):
                return Scene(dict(zip(task.objects, poses, strict=True)), task.cell.home, _seed(poses))
    raise VitalError("the regions leave no room to put the objects 8 cm apart; widen them or move them apart")


def _seed(poses: Array) -> int:
    """Taken from the scene and not from its stream, so that a gap cell and the twin meet the same scenes."""
    return zlib.crc32(poses.round(6).tobytes())


def _apart(a: tuple[Shape, Array], b: tuple[Shape, Array]) -> bool:
    distance = float(np.hypot(*(a[1][:2, 3] - b[1][:2, 3])))
    if distance - a[0].radius - b[0].radius >= MIN_GAP:
        return True
    if a[0].round and b[0].round:
        return False
    if _outline_gap(a[0].corners, a[1], b[0].corners, b[1]) >= MIN_GAP:
        return True
    # An outline may have bays, as a hammer's has beside its head.
    pairs = product(a[0].solids, b[0].solids)
    return all(_outline_gap(first.points, a[1], second.points, b[1]) >= MIN_GAP for first, second in pairs)


def _outline_gap(a: Array, world_from_a: Array, b: Array, world_from_b: Array) -> float:
    """The distance between two convex outlines: the widest gap between their shadows along any direction."""
    directions = np.concatenate([_DIRECTIONS, world_from_a[:2, :2].T, world_from_b[:2, :2].T]).T
    first, second = apply(world_from_a, a)[:, :2] @ directions, apply(world_from_b, b)[:, :2] @ directions
    return float(np.maximum(first.min(axis=0) - second.max(axis=0), second.min(axis=0) - first.max(axis=0)).max())
