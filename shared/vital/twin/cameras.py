"""The twin's RGB-D cameras: where they are, and the coloured solids that they see."""

import numpy as np

from vital.arm import body, gripper, kinematics
from vital.geometry.poses import Array, apply, frame_along, transform
from vital.twin.raycast import Camera, Color, Painted, render
from vital.world.parts import Solid
from vital.world.task import Task

__all__ = ["head_camera", "render", "scenery", "wrist_camera"]

MARKER_RADIUS = 0.025

_HEAD_OFFSET = np.array([0.85, 0.0, 0.95])  # from the middle of the objects' regions
_WRIST_MOUNT = np.array([0.0, -0.085, -0.15])  # in the tool frame
_WRIST_AIM = np.array([0.0, 0.0, 0.1])
_FOCAL_LENGTH = 0.725  # image widths: 69° across, as a D435's colour camera
_MARKER_HEIGHT = 0.0002
_LINK, _JOINT, _GRIPPER, _OBSTACLE = (0.75, 0.77, 0.8), (0.45, 0.65, 0.8), (0.15, 0.15, 0.17), (0.4, 0.42, 0.45)


def head_camera(task: Task) -> Camera:
    middle = np.array([*np.mean([role.region.center for role in task.objects.values()], axis=0), 0.0])
    return _camera(transform(middle + _HEAD_OFFSET, frame_along(-_HEAD_OFFSET, np.array([0.0, 1.0, 0.0]))), 640, 480)


def wrist_camera(task: Task, arm: int, joints: Array) -> Camera:
    """Beside the gripper, looking past its fingers. The joints are those of every arm."""
    tcp_from_camera = transform(_WRIST_MOUNT, frame_along(_WRIST_AIM - _WRIST_MOUNT, np.array([1.0, 0.0, 0.0])))
    return _camera(task.cell.tcp(arm, joints[arm]) @ tcp_from_camera, 320, 240)


def scenery(task: Task, joints: Array, widths: Array, poses: dict[str, Array]) -> list[Painted]:
    """All that stands on the table, in the world."""
    solids: list[Painted] = [(solid, _OBSTACLE) for solid in task.cell.solids]
    for role, pose in poses.items():
        thing = task.objects[role].object
        solids += [(solid.moved(pose), thing.color) for solid in thing.shape.solids]
        for name, (at, normal) in thing.shape.sites.items():
            if color := thing.sites[name].color:
                disc = np.array([MARKER_RADIUS, MARKER_RADIUS, _MARKER_HEIGHT])
                solids.append((Solid("cylinder", pose @ _along(at, normal), disc), color))
    for arm, frames in enumerate(kinematics.link_frames(task.cell.bases, joints[:, None])[..., 0]):
        links = transform(frames[:, 3], frames[:, :3].swapaxes(1, 2))
        for capsule in body.CAPSULES:
            color = _LINK if capsule in (body.UPPER_ARM, body.FOREARM) else _GRIPPER if capsule.link == 6 else _JOINT
            solids += _capsule(apply(links[capsule.link], np.array([capsule.a, capsule.b])), capsule.radius, color)
        solids += _fingers(task.cell.tcp(arm, joints[arm]), float(widths[arm].clip(0, gripper.STROKE)))
    return solids


def _camera(pose: Array, width: int, height: int) -> Camera:
    focal = _FOCAL_LENGTH * width
    return Camera(pose, (width, height), (focal, focal, (width - 1) / 2, (height - 1) / 2))


def _fingers(tcp: Array, width: float) -> list[Painted]:
    solids: list[Painted] = []
    tip = np.array([width / 2, 0.0, gripper.tip_reach(width) - gripper.TOOL_LENGTH])
    for mirror in np.array([(1, 1, 1), (-1, 1, 1)]):
        pad = tcp @ transform((tip + gripper.PAD * [0.5, 0, -0.5]) * mirror)
        solids.append((Solid("box", pad, gripper.PAD / 2), _GRIPPER))
        solids += _capsule(apply(tcp, (tip + np.array(gripper.FINGER[:2])) * mirror), gripper.FINGER[2], _GRIPPER)
    return solids


def _capsule(ends: Array, radius: float, color: Color) -> list[Painted]:
    axis = ends[1] - ends[0]
    rod = Solid("cylinder", _along(ends.mean(axis=0), axis), np.array([radius, radius, np.linalg.norm(axis) / 2]))
    return [(rod, color), *((Solid("sphere", transform(end), np.full(3, radius)), color) for end in ends)]


def _along(position: Array, z_axis: Array) -> Array:
    return transform(position, frame_along(z_axis, np.eye(3)[np.abs(z_axis).argmin()]))
