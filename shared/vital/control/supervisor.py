"""The safety supervisor. Every command passes it before a cell moves, whoever made the command."""

import numpy as np

from vital.arm import collision, gripper, kinematics, timing
from vital.arm.timing import TICK
from vital.errors import VitalError
from vital.geometry.poses import Array
from vital.world.cell import Cell
from vital.world.state import Command, Observation


class RefusedError(VitalError):
    """A command was not carried out, in whole or in part."""


class JumpError(RefusedError):
    """A path would pass the limit on speed or on acceleration."""


class Supervisor:
    """Each check raises `RefusedError` with its reason."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    def check_form(self, command: Command) -> None:
        """What must hold of a command wherever the arms are."""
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
        if command.look_after is not None and command.look_after < 1:
            raise RefusedError("the command would have the controller look again before a tick has passed")
        self._check_limits(joints)

    def check_path(self, recent: Array, joints: Array, widths: Array, observation: Observation, cleared: int) -> None:
        """That rows join the `recent` two targets within the limits, and keep the robot clear, braking included.

        The first `cleared` rows are known to be clear.
        """
        path = np.concatenate([recent, joints])
        self._check_limits(path)
        braking = self.braking(path[-2:])
        if len(braking) and (np.abs(braking[-1]) > kinematics.JOINT_LIMITS).any():
            raise RefusedError("a joint could not stop before its limit")
        unchecked = np.concatenate([joints[cleared:][::-2], braking[::-2]])
        if what := self._obstruction(unchecked, widths[min(cleared, len(widths) - 1) :], observation):
            raise RefusedError(f"an arm would hit {what}")

    def braking(self, recent: Array) -> Array:
        """The targets that still move, after these two, on the way to rest. A slow arm needs none."""
        return timing.braking(recent, self._cell.limits.joint_acceleration)[:-1]

    def is_clear(self, joints: Array, widths: Array, observation: Observation) -> bool:
        """Whether the arms can pass these joints (k, arms, 6) while the grippers head for these widths (arms,)."""
        within = (np.abs(joints) <= kinematics.JOINT_LIMITS).all()
        return bool(within) and not self._obstruction(joints, widths[None], observation)

    def _check_limits(self, path: Array) -> None:
        if np.abs(np.diff(path, axis=0)).max(initial=0) > self._cell.limits.joint_speed * TICK:
            raise JumpError("a joint would move too fast")
        if np.abs(np.diff(path, 2, axis=0)).max(initial=0) > self._cell.limits.joint_acceleration * TICK**2:
            raise JumpError("a joint would accelerate too hard")

    def _obstruction(self, joints: Array, widths: Array, observation: Observation) -> str | None:
        if not len(joints):
            return None
        # Fingertips advance as they close, unless an object has stopped them; wide open, they stand out sideways.
        narrowest = np.where(
            observation.holding, observation.widths, np.minimum(widths.min(axis=0), observation.widths)
        )
        widest = np.maximum(widths.max(axis=0), observation.widths)
        for gaps in (narrowest,) if np.allclose(narrowest, widest, atol=0.001) else (narrowest, widest):
            if what := obstruction(self._cell, joints, gaps):
                return what
        return None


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
    tools = frames[:, 6, 3] + (kinematics.D[5] + gripper.TOOL_LENGTH) * frames[:, 6, 2]
    low, high = cell.workspace[..., None]
    if ((tools < low) | (tools > high)).any():
        return "the edge of the workspace"
    return None
