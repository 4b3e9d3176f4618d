"""Paths as positions and quaternions: what a model's outputs are turned into, quickly enough to serve.

Components come first, as (3, ...) and (4, ...) for x, y, z, w, so that every operation runs on long rows.
"""

from dataclasses import dataclass

import numpy as np

from vital.geometry.paths import GATE, SLOWEST, TO_GO, TO_TURN, Paths
from vital.geometry.poses import Array, quaternions_of, transform, turn_quaternions

CONJUGATE = np.array([-1.0, -1.0, -1.0, 1.0])[:, None, None]


def _tables() -> tuple[Array, Array]:
    """A product p q, and the rotation matrix of q, are each linear in the 16 products of two components."""
    product = np.zeros((4, 4, 4))
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        product[k, i, j], product[k, j, i], product[3, i, i], product[i, i, 3], product[i, 3, i] = 1, -1, -1, 1, 1
    product[3, 3, 3] = 1
    turned = np.einsum("imb,maj,b->ijab", product, product, CONJUGATE.ravel())  # q v q*
    return product.reshape(4, 16), turned[:3, :3].reshape(9, 16)


_PRODUCT, _MATRIX = _tables()


@dataclass(frozen=True)
class Tracks:
    """The same as `Paths`. Along a path, no quaternion flips its sign."""

    positions: Array  # (3, b, 100)
    quaternions: Array  # (4, b, 100)
    speeds: Array  # (b, 100)

    @classmethod
    def of(cls, paths: Paths) -> "Tracks":
        quaternions = quaternions_of(paths.frames).T.reshape(4, *paths.speeds.shape)
        flips = (quaternions[..., 1:] * quaternions[..., :-1]).sum(axis=0) < 0
        quaternions[..., 1:] *= 1 - 2 * (flips.cumsum(axis=1) % 2)
        return cls(paths.frames[..., :3, 3].transpose(2, 0, 1), quaternions, paths.speeds)

    def paths(self) -> Paths:
        rotations = matrices(self.quaternions).transpose(2, 3, 0, 1)
        return Paths(transform(self.positions.transpose(1, 2, 0), rotations), self.speeds)


def multiply(p: Array, q: Array) -> Array:
    return _bilinear(_PRODUCT, p, q)


def matrices(quaternions: Array) -> Array:
    """Rotation matrices (3, 3, ...) of unit quaternions."""
    return _bilinear(_MATRIX, quaternions, quaternions).reshape(3, 3, *quaternions.shape[1:])


def rotate(quaternions: Array, vectors: Array) -> Array:
    rotated: Array = np.einsum("ij...,j...->i...", matrices(quaternions), vectors)
    return rotated


def from_channels(channels: Array, starts: Array, turns: Array | None = None) -> Tracks:
    """Undo `paths.to_channels` for channels (7, b, 100), and bend each transit to begin exactly at its start (b, 4, 4).

    The channels are measured from the anchor or, given the starts' `turn_log` (b, 3), from `paths.blend`.
    """
    start, to_turn = starts[:, :3, 3].T[..., None], TO_TURN[:GATE]
    positions, quaternions = channels[:3], _exp(channels[3:6])
    transit = quaternions[..., :GATE]  # Nothing is turned any further from the gate on.
    if turns is None:
        facing = quaternions_of(starts).T[..., None]
    else:
        blended = turn_quaternions(turns.T[..., None] * to_turn)
        positions, transit, facing = positions + start * TO_GO, multiply(blended, transit), blended[..., :1]
    off = _log(multiply(facing, transit[..., :1] * CONJUGATE))
    quaternions[..., :GATE] = multiply(_exp(off * to_turn), transit)
    speeds = np.maximum(np.exp(channels[6]), SLOWEST)
    return Tracks(positions + (start - positions[..., :1]) * TO_TURN, quaternions, speeds)


def _bilinear(table: Array, p: Array, q: Array) -> Array:
    pairs = p[:, None] * q
    result: Array = (table @ pairs.reshape(16, -1)).reshape(-1, *pairs.shape[2:])
    return result


def _exp(vectors: Array) -> Array:
    angle = np.sqrt((vectors * vectors).sum(axis=0, keepdims=True) + 1e-30)
    half = angle / 2
    return np.concatenate([vectors * (np.sin(half) / angle), np.cos(half)])


def _log(quaternions: Array) -> Array:
    """The shortest rotation vectors."""
    axis, w = quaternions[:3], quaternions[3]
    sine = np.sqrt((axis * axis).sum(axis=0) + 1e-30)
    vectors: Array = axis * np.copysign(2 * np.arctan2(sine, np.abs(w)) / sine, w)
    return vectors
