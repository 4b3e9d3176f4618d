"""Colour and exact depth of convex solids on the table, by one ray through each pixel's centre. It needs no display."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from vital.geometry.poses import Array, apply, invert
from vital.world.parts import Solid

Color = tuple[float, float, float]
Painted = tuple[Solid, Color]

NEAR, FAR = 0.02, 4.0  # m

_TABLE, _BEYOND = (0.62, 0.55, 0.45), (0.1, 0.1, 0.12)
_LAMP = np.array([0.48, 0.36, 0.8], np.float32)  # the way to it, in the world
_CORNERS = np.array(list(product((-1, 1), repeat=3)))
_AXES = np.eye(3, dtype=np.float32)
_ROUND = {"sphere": (1, 1, 1), "cylinder": (1, 1, 0)}  # the axes along which each is


@dataclass(frozen=True)
class Camera:
    pose: Array  # world_from_camera: x right, y down, z forward
    size: tuple[int, int]  # width, height
    intrinsics: tuple[float, float, float, float]  # fx, fy, cx, cy; pixel centres are at whole numbers


def render(camera: Camera, solids: list[Painted]) -> tuple[NDArray[np.uint8], NDArray[np.uint16]]:
    """RGB (height, width, 3), and depth along z in millimetres (height, width), 0 where nothing is in range."""
    (width, height), (fx, fy, cx, cy) = camera.size, camera.intrinsics
    xs, ys = (np.arange(width, dtype=np.float32) - cx) / fx, (np.arange(height, dtype=np.float32)[:, None] - cy) / fy
    camera_from_world = invert(camera.pose)
    with np.errstate(divide="ignore", invalid="ignore"):
        up = camera.pose[2].astype(np.float32)
        depth = -up[3] / (up[0] * xs + up[1] * ys + up[2])
        on_table = (depth > NEAR) & (depth < FAR)
        depth[~on_table] = FAR
        palette = (255 * np.array([_BEYOND, np.multiply(_TABLE, _light(_LAMP[2]))])).astype(np.uint8)
        color = palette.take(on_table.view(np.uint8), axis=0)
        for solid, paint in solids:
            if (window := _window(camera, apply(camera_from_world @ solid.frame, _CORNERS * solid.half))) is None:
                continue
            solid_from_camera = (invert(solid.frame) @ camera.pose).astype(np.float32)
            x, y, z, origin = solid_from_camera[:3].T[..., None, None]
            rays = (x * xs[window[1]] + (y * ys[window[0]] + z)).reshape(3, -1)
            found, normals = _hits(solid, origin[:, 0], rays, depth[window].ravel())
            seen = np.isfinite(found).reshape(depth[window].shape)
            depth[window][seen] = found[seen.ravel()]
            color[window][seen] = np.outer(_light(_LAMP @ solid.frame[:3, :3] @ normals), np.multiply(paint, 255))
    depth[depth == FAR] = 0
    return color, np.rint(1000 * depth).astype(np.uint16)


def _light(facing: Array) -> Array:
    return 0.7 + 0.3 * facing


def _window(camera: Camera, corners: Array) -> tuple[slice, slice] | None:
    """The rows and columns in which a box may show, from its corners in the camera's frame."""
    ahead, behind = corners[corners[:, 2] > NEAR], corners[corners[:, 2] <= NEAR]
    if not len(ahead):
        return None
    shares = (ahead[:, None, 2:] - NEAR) / (ahead[:, None, 2:] - behind[:, 2:])
    points = np.concatenate([ahead, (ahead[:, None] + shares * (behind - ahead[:, None])).reshape(-1, 3)])
    pixels = points[:, :2] / points[:, 2:] * camera.intrinsics[:2] + camera.intrinsics[2:]
    (left, top), (right, bottom) = (
        np.ceil([pixels.min(axis=0), pixels.max(axis=0)]).clip(0, camera.size).astype(int).tolist()
    )
    return (slice(top, bottom), slice(left, right)) if left < right and top < bottom else None


def _hits(solid: Solid, origin: Array, rays: Array, nearest: Array) -> tuple[Array, Array]:
    """The depths (n,) at which rays (3, n) enter a solid, NaN if not before `nearest`; and the normals (3, k) there."""
    planes = _planes(solid)
    enter, leave = np.full_like(nearest, -np.inf), np.full_like(nearest, np.inf)
    for normal, offset in zip(planes[:, :3], planes[:, 3], strict=True):
        closing = normal @ rays
        crossing = -(normal @ origin + offset) / closing
        np.maximum(enter, crossing, out=enter, where=closing < 0)
        np.minimum(leave, crossing, out=leave, where=closing >= 0)
    flat, axes = enter, np.array(_ROUND.get(solid.kind, (0, 0, 0)), np.float32)
    if axes.any():
        a, b = axes @ rays**2, (axes * origin[:, 0]) @ rays
        root = np.sqrt(b**2 - a * (axes @ origin[:, 0] ** 2 - np.float32(solid.half[0] ** 2)))
        enter, leave = np.maximum(enter, (-b - root) / a), np.minimum(leave, (root - b) / a)
    hit = (enter <= leave) & (enter > NEAR) & (enter < nearest)
    points = origin + enter[hit] * rays[:, hit]
    normals = axes[:, None] * points / solid.half[0]
    if len(planes):
        faces = (planes[:, :3] @ points + planes[:, 3:]).argmax(axis=0)
        normals = np.where((enter == flat)[hit], planes[faces, :3].T, normals)
    return np.where(hit, enter, np.nan), normals


def _planes(solid: Solid) -> Array:
    """Its flat faces (n, 4): an outward normal n and an offset d, so that n·x + d < 0 inside."""
    if solid.hull is not None:
        equations: Array = np.unique(ConvexHull(solid.hull).equations.round(6), axis=0).astype(np.float32)
        return equations
    flat = np.flatnonzero(np.logical_not(_ROUND.get(solid.kind, (0, 0, 0))))
    return np.array([(*side * _AXES[i], -solid.half[i]) for i in flat for side in (-1, 1)], np.float32).reshape(-1, 4)
