"""The safety supervisor. Every command passes it before a cell moves, whoever made the command."""

import numpy as np

from vital.arm import collision, gripper, kinematics
from vital.arm.timing import TICK
from vital.errors import VitalError
from vital.geometry.poses import Array
from vital.world.cell import Cell
from vital.world.state import Command, Observation


class RefusedError(VitalError):
    """A command was not carried out, in whole or in part."""


class Supervisor:
    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._recent: Array | None = None  # the last two joint targets

    def admit(self, command: Command, observation: Observation) -> None:
        """Raise `RefusedError` unless the whole command is within the limits and keeps the robot clear."""
        joints, widths, forces = command.joints, command.widths, command.forces
        arms = len(self._cell.arms)
        if not len(joints) or (joints.shape[1:], widths.shape, forces.shape) != ((arms, 6), joints.shape[:2], (arms,)):
            raise RefusedError("the command does not have six joints, a width and a force for each arm")
        if not (np.abs(joints) <= kinematics.JOINT_LIMITS).all():
            raise RefusedError("a joint target is past its limit, or not a number")
        if not ((widths >= 0) & (widths <= gripper.STROKE)).all():
            raise RefusedError("a gripper's width is outside its stroke")
        if not ((forces >= gripper.MIN_FORCE) & (forces <= gripper.MAX_FORCE)).all():
            raise RefusedError("a grip force is outside the gripper's range")
        path = np.concatenate([self._lead_in(joints[0], observation.joints), joints])
        if np.abs(np.diff(path, axis=0)).max() > self._cell.limits.joint_speed * TICK:
            raise RefusedError("a joint would move too fast")
        if np.abs(np.diff(path, 2, axis=0)).max() > self._cell.limits.joint_acceleration * TICK**2:
            raise RefusedError("a joint would accelerate too hard")
        # Fingertips advance as they close, unless an object has stopped them; wide open, they stand out sideways.
        narrowest = np.where(
            observation.holding, observation.widths, np.minimum(widths.min(axis=0), observation.widths)
        )
        widest = np.maximum(widths.max(axis=0), observation.widths)
        for gaps in (narrowest,) if np.allclose(narrowest, widest, atol=0.001) else (narrowest, widest):
            if what := obstruction(self._cell, joints[::-2], gaps):
                raise RefusedError(f"an arm would hit {what}")
        self._recent = path[-2:]

    def _lead_in(self, first: Array, measured: Array) -> Array:
        """The two targets before a command. From rest, it may start where the arm is or where it was last sent."""
        if self._recent is None:
            return np.array([measured, measured])
        at_rest = (self._recent[0] == self._recent[1]).all(axis=1)
        nearer = np.abs(first - measured).max(axis=1) < np.abs(first - self._recent[1]).max(axis=1)
        return np.where((at_rest & nearer)[:, None], measured, self._recent)


def obstruction(cell: Cell, joints: Array, widths: Array) -> str | None:
    """What the robot would hit at any of the joints (k, arms, 6), leaving the objects aside."""
    frames = kinematics.link_frames(cell.bases, joints.swapaxes(0, 1).astype(np.float32))
    fingers = np.array([gripper.finger_spheres(round(float(width), 3)) for width in widths.clip(0, gripper.STROKE)])
    centres, radii = collision.sphere_centres(frames, fingers), collision.sphere_radii(fingers)
    if (centres[:, :, 2] < radii[..., None]).any():
        return "the table"
    if (collision.self_clearance(frames, centres, radii) < 0).any():
        return "itself"
    if len(frames) == 2 and (collision.arm_clearance(centres, radii, frames[::-1]) < 0).any():
        return "the other arm"
    points = centres.transpose(2, 0, 1, 3).reshape(3, -1)
    if cell.solids and (cell.prisms.distance(points) < radii.repeat(len(joints))).any():
        return "an obstacle"
    return None
