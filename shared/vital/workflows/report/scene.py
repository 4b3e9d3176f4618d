"""Packs an animation into the triangles and poses that assets/player.js draws."""

from math import ceil

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import ConvexHull

from vital.workflows.report.data import Animation, Body

UNITS = 10_000  # numbers are sent as integers, this many to the metre or to a unit quaternion
MAX_POSES = 12_000  # of all moving bodies together, about 400 kB: a longer rollout skips frames
MAX_CORNERS = 64  # of one piece


def pack(animation: Animation) -> dict[str, object] | None:
    """The scene as plain JSON values; None when there is nothing to draw."""
    bodies = [body for body in animation.bodies if len(body.poses) and any(len(piece) for piece in body.pieces)]
    if not bodies:
        return None
    frames = max(len(body.poses) for body in bodies)
    tracks = [_integers(body.poses) for body in bodies]
    tracks = [track if np.ptp(track, axis=0).any() else track[:1] for track in tracks]
    stride = ceil(sum(len(track) for track in tracks) / MAX_POSES)
    kept = np.linspace(0, frames - 1, ceil(frames / stride)).round().astype(int)  # ends on the rollout's outcome
    return {
        "units": UNITS,
        "frames": len(kept),
        "period": float(animation.period) * max(frames - 1, 1) / max(len(kept) - 1, 1),
        "bodies": [
            {**_mesh(body), "poses": track[kept[kept < len(track)]].ravel().tolist()}
            for body, track in zip(bodies, tracks, strict=True)
        ],
    }


def hull(points: NDArray[np.floating]) -> tuple[NDArray[np.floating], NDArray[np.integer]]:
    """The corners (k, 3) of the points' convex hull and its triangles (t, 3), anticlockwise from outside."""
    if len(points) > MAX_CORNERS:
        normalised = points / np.ptp(points, axis=0).clip(1e-6)  # or a long piece would keep little but its tips
        points = points[np.unique((normalised @ _directions(MAX_CORNERS).T).argmax(axis=0))]
    points = np.resize(points, (max(len(points), 4), 3))
    # Qhull refuses flat pieces. A repeatable jitter of a micrometre gives them a volume.
    jittered = points + np.random.default_rng(0).uniform(-1e-6, 1e-6, points.shape)
    surface = ConvexHull(jittered, qhull_options="QJ")
    a, b, c = jittered[surface.simplices].transpose(1, 0, 2)
    outward = (np.cross(b - a, c - a) * surface.equations[:, :3]).sum(axis=1) > 0
    triangles = np.where(outward[:, None], surface.simplices, surface.simplices[:, ::-1])
    used, renumbered = np.unique(triangles, return_inverse=True)
    return points[used], renumbered.reshape(-1, 3)


def _mesh(body: Body) -> dict[str, object]:
    vertices: list[int] = []
    triangles: list[int] = []
    for corners, faces in (hull(piece) for piece in body.pieces if len(piece)):
        triangles += (faces + len(vertices) // 3).ravel().tolist()
        vertices += _integers(corners).ravel().tolist()
    return {"color": [round(255 * float(part)) for part in body.color], "vertices": vertices, "triangles": triangles}


def _directions(count: int) -> NDArray[np.floating]:
    """(count, 3) unit vectors spread evenly on a Fibonacci spiral."""
    z = np.linspace(-1, 1, count)
    angle = np.arange(count) * np.pi * (3 - np.sqrt(5))
    return np.column_stack([np.sqrt(1 - z**2) * np.cos(angle), np.sqrt(1 - z**2) * np.sin(angle), z])


def _integers(values: NDArray[np.floating]) -> NDArray[np.int64]:
    # JSON has no NaN, and a simulation that blew up must still get its report.
    return np.asarray(np.rint(np.nan_to_num(values).clip(-1000, 1000) * UNITS), dtype=np.int64)
