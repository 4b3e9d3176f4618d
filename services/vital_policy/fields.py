"""Values that come and go in messages: read with checks, and written."""

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np
from grpc import StatusCode

from vital.errors import VitalError, unknown_name
from vital.geometry.poses import Array, to_pose
from vital.wire.rpc import StatusError
from vital.wire.v1 import policy_pb2 as pb

EVENTS = {"grasp": pb.GRASP, "mark": pb.MARK, "release": pb.RELEASE, "park": pb.PARK}

_FARTHEST = 10.0  # m
_UNIT_WITHIN = 0.01
_numbers = attrgetter("x", "y", "z", "qx", "qy", "qz", "qw")


def not_found(kind: str, name: str, valid: Iterable[str]) -> StatusError:
    return StatusError(StatusCode.NOT_FOUND, unknown_name(kind, name[:100], valid))


def read_poses(poses: Iterable[pb.Pose], name_of: Callable[[int], str]) -> Array:
    """Rows (n, 7) with unit quaternions."""
    rows = np.array(list(map(_numbers, poses))).reshape(-1, 7)
    # Every comparison is false for NaN.
    if not (within := np.abs(rows) <= _FARTHEST).all():
        where = name_of(int(within.all(axis=1).argmin()))
        raise VitalError(f"{where} has a number that is not finite or is past ±{_FARTHEST:g}; lengths are in metres")
    lengths = np.sqrt(np.square(rows[:, 3:]).sum(axis=1, keepdims=True))
    if (off := np.abs(lengths - 1) > _UNIT_WITHIN).any():
        i = int(off.argmax())
        cause = f"has a quaternion of length {lengths[i, 0]:.3g}, not 1" if rows[i].any() else "is missing"
        raise VitalError(f"{name_of(i)} {cause}; give x, y, z and qx, qy, qz, qw, where no rotation is qw = 1")
    rows[:, 3:] /= lengths
    return rows


def pose_message(frame: Array) -> pb.Pose:
    x, y, z, qx, qy, qz, qw = to_pose(frame).tolist()
    return pb.Pose(x=x, y=y, z=z, qx=qx, qy=qy, qz=qz, qw=qw)
