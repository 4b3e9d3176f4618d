"""A free object's pose, from noisy looks at it: averaged until it jumps."""

from dataclasses import dataclass, replace

import numpy as np

from vital.geometry.poses import Array, rotation_angle, turned_toward
from vital.world.shape import Shape

_JUMP = (0.015, np.radians(10))
_AVERAGED = 10  # looks


@dataclass(frozen=True)
class Track:
    pose: Array  # as the camera sees it
    looks: int
    jumped: bool = False  # the last look was far off; one more, and the object has moved


def tracked(track: Track | None, pose: Array, shape: Shape) -> Track:
    if track is None or not track.looks:
        return Track(pose, 1)
    pose = alike(pose, track.pose, shape)
    if np.linalg.norm((pose - track.pose)[:3, 3]) > _JUMP[0] or rotation_angle(pose, track.pose) > _JUMP[1]:
        return Track(pose, 1) if track.jumped else replace(track, jumped=True)
    looks = min(track.looks + 1, _AVERAGED)
    mean = turned_toward(track.pose, pose, 1 / looks)
    mean[:3, 3] += (pose - track.pose)[:3, 3] / looks
    return Track(mean, looks)


def alike(pose: Array, like: Array, shape: Shape) -> Array:
    """Of the poses that look the same, the one nearest to `like`."""
    relative = like[:3, :3].T @ pose[:3, :3]
    angle = np.arctan2(relative[0, 1] - relative[1, 0], relative[0, 0] + relative[1, 1])
    if not shape.round:
        angle = np.round(angle * shape.order / (2 * np.pi)) * 2 * np.pi / shape.order
    c, s = np.cos(angle), np.sin(angle)
    turned: Array = pose @ np.array([[c, -s, 0, 0], [s, c, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    return turned
