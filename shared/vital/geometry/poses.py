"""Rigid transforms as (..., 4, 4) matrices named `a_from_b`, and poses as (..., 7): x, y, z, qx, qy, qz, qw."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Array = NDArray[Any]

IDENTITY = np.eye(4)
UP = np.array([0.0, 0.0, 1.0])


def transform(position: ArrayLike = (0.0, 0.0, 0.0), rotation: Array = IDENTITY[:3, :3]) -> Array:
    """Positions (..., 3) and rotation matrices (..., 3, 3), broadcast together."""
    position = np.asarray(position)
    result = np.zeros((*np.broadcast_shapes(position.shape[:-1], rotation.shape[:-2]), 4, 4))
    result[..., :3, :3] = rotation
    result[..., :3, 3] = position
    result[..., 3, 3] = 1.0
    return result


def invert(a_from_b: Array) -> Array:
    return np.linalg.inv(a_from_b)


def apply(a_from_b: Array, points: Array) -> Array:
    """Points (n, 3) or one point (3,) in frame b, expressed in the one frame a."""
    result: Array = points @ a_from_b[:3, :3].T + a_from_b[:3, 3]
    return result


def capped(vectors: Array, length: float) -> Array:
    """Vectors (..., 3), each shortened to this length if it is longer."""
    shortened: Array = vectors / np.maximum(1, np.linalg.norm(vectors, axis=-1, keepdims=True) / length)
    return shortened


def about_z(angles: ArrayLike) -> Array:
    """Transforms (..., 4, 4) that turn about the z axis."""
    return transform(rotation=rotation_exp(np.multiply.outer(angles, UP)))


def from_rpy_deg(position: ArrayLike, rpy_deg: ArrayLike) -> Array:
    """Roll, pitch and yaw about the fixed x, y and z axes, in that order."""
    return transform(position, Rotation.from_euler("xyz", np.asarray(rpy_deg, float), degrees=True).as_matrix())


def rotation_exp(vectors: Array) -> Array:
    """Rotation vectors (..., 3) to matrices (..., 3, 3)."""
    return Rotation.from_rotvec(vectors.reshape(-1, 3)).as_matrix().reshape(*vectors.shape, 3)


def rotation_log(rotations: Array) -> Array:
    """Rotation matrices (..., 3, 3) to the shortest rotation vectors (..., 3)."""
    return _rotations(rotations).as_rotvec().reshape(rotations.shape[:-1])


def turn_log(rotations: Array) -> Array:
    """Rotations (..., 3, 3) as turns (..., 3): a tilt about a level axis (x, y), followed by a yaw about z.

    Scaling a turn tips a body up steadily while it swings round; the shortest rotation may tumble it instead.
    """
    x, y, z, w = quaternions_of(rotations).T
    half_yaw, level = np.arctan2(z, w), np.hypot(x, y)
    c, s = np.cos(half_yaw), np.sin(half_yaw)
    gain = 2 * np.arctan2(level, np.hypot(z, w)) / np.maximum(level, 1e-12)
    return (
        np.array([gain * (c * x + s * y), gain * (c * y - s * x), 2 * half_yaw]).T.copy().reshape(rotations.shape[:-1])
    )


def turn_exp(turns: Array) -> Array:
    return Rotation.from_quat(turn_quaternions(turns.reshape(-1, 3).T).T).as_matrix().reshape(*turns.shape, 3)


def turn_quaternions(turns: Array) -> Array:
    """Quaternions (4, ...) of turns (3, ...)."""
    x, y, yaw = turns
    angle, c, s = np.hypot(x, y), np.cos(yaw / 2), np.sin(yaw / 2)
    gain, w = np.sinc(angle / (2 * np.pi)) / 2, np.cos(angle / 2)
    return np.array([gain * (c * x - s * y), gain * (c * y + s * x), s * w, c * w])


def rotation_angle(a: Array, b: Array) -> Array:
    """The angle between the rotations of two transforms or matrices."""
    trace = np.einsum("...ij,...ij->...", a[..., :3, :3], b[..., :3, :3])
    angle: Array = np.arccos(np.clip((trace - 1) / 2, -1, 1))
    return angle


def tilt(world_from_body: Array) -> float:
    """The angle between a body's z axis and the vertical."""
    return float(np.arccos(max(-1.0, min(1.0, world_from_body[2, 2]))))


def quaternions_of(transforms: Array) -> Array:
    """Rows (n, 4) of x, y, z, w with w ≥ 0, for transforms or rotation matrices of any batch shape."""
    return _rotations(transforms[..., :3, :3]).as_quat(canonical=True)


def to_pose(transforms: Array) -> Array:
    quaternions = quaternions_of(transforms)
    return np.concatenate([transforms[..., :3, 3], quaternions.reshape(*transforms.shape[:-2], 4)], axis=-1)


def from_pose(poses: ArrayLike) -> Array:
    poses = np.asarray(poses, float)
    rotations = Rotation.from_quat(poses[..., 3:].reshape(-1, 4)).as_matrix()
    return transform(poses[..., :3], rotations.reshape(*poses.shape[:-1], 3, 3))


def turned_toward(a: Array, b: Array, share: float) -> Array:
    """The transform `a`, turned about its own origin a share of the way to the rotation of `b`, which is near."""
    turned = a.copy()
    mixed = (1 - share) * a[:3, :3] + share * b[:3, :3]
    turned[:3, :3] = frame_along(mixed[:, 2], mixed[:, 0])
    return turned


def mean_transform(transforms: Array) -> Array:
    """The mean of transforms (n, 4, 4)."""
    return transform(transforms[:, :3, 3].mean(0), _rotations(transforms[:, :3, :3]).mean().as_matrix())


def frame_along(z_axis: Array, x_hint: Array) -> Array:
    """The rotation whose z is `z_axis` and whose x is as near to `x_hint` as it can be."""
    z = z_axis / np.sqrt(z_axis @ z_axis)
    x = x_hint - (x_hint @ z) * z
    x = x / np.sqrt(x @ x)
    return np.array([x, z[[1, 2, 0]] * x[[2, 0, 1]] - z[[2, 0, 1]] * x[[1, 2, 0]], z]).T


def _rotations(matrices: Array) -> "Rotation[Any]":
    return Rotation.from_matrix(matrices.reshape(-1, 3, 3), assume_valid=True)
