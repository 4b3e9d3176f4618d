"""Closed-form forward and inverse kinematics of the UR5e, in the controller's base frame."""

import numpy as np

from vital.geometry.poses import Array, transform

# Denavit-Hartenberg parameters, as Universal Robots publishes them.
A = (0.0, -0.425, -0.3922, 0.0, 0.0, 0.0)
D = (0.1625, 0.0, 0.0, 0.1333, 0.0997, 0.0996)
ALPHA = (np.pi / 2, 0.0, 0.0, np.pi / 2, -np.pi / 2, 0.0)

JOINT_LIMITS = np.array([2, 2, 1, 2, 2, 2]) * np.pi
MAX_JOINT_SPEED = np.pi


def link_frames(world_from_base: Array, joints: Array) -> Array:
    """The base's and the six links' frames along paths of joints (b, k, 6), for bases (b, 4, 4).

    The result is (b, 7, 4, 3, k): link, column (x axis, y axis, z axis, origin), coordinate, waypoint. Link i's frame
    sits on joint i and turns with it about z. Waypoints come last so that every operation runs on long rows.
    """
    angles = np.ascontiguousarray(joints.transpose(2, 0, 1))[:, :, None]
    cosines, sines = np.cos(angles), np.sin(angles)
    frames = np.empty((7, 4, len(joints), 3, joints.shape[1]), joints.dtype)
    frames[0] = world_from_base[:, :3].transpose(2, 0, 1)[..., None]
    x, y, z, origin = frames[0]
    for i, (c, s) in enumerate(zip(cosines, sines, strict=True)):
        x, y = c * x + s * y, c * y - s * x
        frames[i + 1] = x, y, z, origin
        origin = origin + (A[i] * x if A[i] else D[i] * z)
        if ALPHA[i]:
            y, z = (z, -y) if ALPHA[i] > 0 else (-z, y)
    return frames.transpose(2, 0, 1, 3, 4)


def forward(world_from_base: Array, joints: Array, tool_length: float) -> Array:
    """world_from_tcp (..., 4, 4) for joints (..., 6), with the tool point `tool_length` along the flange's z."""
    x, y, z, origin = link_frames(world_from_base[None], joints.reshape(1, -1, 6))[0, 6]
    world_from_tcp = transform((origin + (D[5] + tool_length) * z).T, np.stack([x.T, y.T, z.T], axis=-1))
    return world_from_tcp.reshape(*joints.shape[:-1], 4, 4)


def inverse(base_from_tcp: Array, near: Array, tool_length: float, *, other_wrist: bool = False) -> tuple[Array, Array]:
    """Joints (..., 6) for tool poses (..., 4, 4), and whether each is in reach.

    The solution has the same shoulder, elbow and wrist configuration as `near` (..., 6), unless the other
    wrist is asked for, and is within π of it.
    """
    shoulder, elbow, wrist = np.moveaxis(np.where(_singularity_sides(near) < 0, -1.0, 1.0), -1, 0)
    wrist = -wrist if other_wrist else wrist
    x, y, z, origin = np.ascontiguousarray(np.moveaxis(base_from_tcp[..., :3, :], (-1, -2), (0, 1)))
    centre = origin - (D[5] + tool_length) * z
    offset = D[3] / np.maximum(np.hypot(centre[0], centre[1]), 1e-9)
    q1 = np.arctan2(centre[1], centre[0]) + np.pi / 2 - shoulder * np.arccos(np.minimum(offset, 1))
    c1, s1 = np.cos(q1), np.sin(q1)
    q5 = wrist * np.arccos(np.clip(z[0] * s1 - z[1] * c1, -1, 1))
    q6 = np.arctan2(wrist * (y[1] * c1 - y[0] * s1), wrist * (x[0] * s1 - x[1] * c1))
    axis5 = -(np.sin(q6) * x + np.cos(q6) * y)
    axis5_out = axis5[0] * c1 + axis5[1] * s1
    out = centre[0] * c1 + centre[1] * s1 - D[4] * axis5_out
    up = centre[2] - D[4] * axis5[2] - D[0]
    c3 = (out**2 + up**2 - A[1] ** 2 - A[2] ** 2) / (2 * A[1] * A[2])
    q3 = elbow * np.arccos(np.clip(c3, -1, 1))
    q2 = np.arctan2(up, out) - np.arctan2(A[2] * np.sin(q3), A[1] + A[2] * c3)
    q4 = np.arctan2(axis5_out, -axis5[2]) - q2 - q3
    return near + wrap(np.stack([q1, q2, q3, q4, q5, q6], axis=-1) - near), (offset <= 1) & (np.abs(c3) <= 1)


def follow(base_from_tcp: Array, start: Array, tool_length: float) -> tuple[Array, Array]:
    """Continuous joints (b, k, 6) along tool paths (b, k, 4, 4) from `start` (b, 6), and whether each is in reach."""
    joints, reached = inverse(base_from_tcp, start[:, None], tool_length)
    steps = wrap(np.diff(joints, axis=1, prepend=start[:, None]))
    return start[:, None] + steps.cumsum(axis=1), np.all(reached, axis=1)


def dexterity(joints: Array) -> Array:
    """How far joints (..., 6) are from the nearest singularity: 0 on it, about 1 when far."""
    shoulder, elbow, wrist = np.moveaxis(np.abs(_singularity_sides(joints)), -1, 0)
    nearest: Array = np.minimum(np.minimum(shoulder, elbow), wrist)
    return nearest


def wrap(angles: Array) -> Array:
    wrapped: Array = angles - 2 * np.pi * np.rint(angles / (2 * np.pi))
    return wrapped


def _singularity_sides(joints: Array) -> Array:
    """Signed distances (..., 3) from the shoulder, elbow and wrist singularities."""
    _, q2, q3, q4, q5, _ = np.moveaxis(joints, -1, 0)
    wrist_out = A[1] * np.cos(q2) + A[2] * np.cos(q2 + q3) + D[4] * np.sin(q2 + q3 + q4)
    return np.stack([wrist_out / 0.4, np.sin(q3), np.sin(q5)], axis=-1)
