"""Things rest on something. That tells their height and tilt better than a camera does."""

import numpy as np

from vital.geometry.poses import UP, Array, apply, frame_along, invert
from vital.world.task import Task

_LEVEL = np.cos(np.radians(3))  # within this of one of its axes, an object stands on it
_NEAR = 0.04  # m between a base and a surface, for it to be resting there


def settled(task: Task, poses: dict[str, Array]) -> dict[str, Array]:
    """Each object level, if it nearly is, and on the table, the obstacle or the object that it is just above or in."""
    level = {role: _levelled(pose) for role, pose in poses.items()}
    bases = {role: float(task.shapes[role].base(pose)[2]) for role, pose in level.items()}
    under = {role: _support(task, role, level, bases) for role in level}
    shifts: dict[str, float] = {}
    while waiting := [role for role in level if role not in shifts]:
        role = next((role for role in waiting if under[role] not in waiting), waiting[0])
        shift, point = shifts.get(under[role] or "", 0.0), level[role][:3, 3]
        if (support := under[role]) in shifts and support:
            xy = apply(invert(level[support]), point)[:2]
            top = task.shapes[support].surface.level(xy, task.shapes[role].half[:2].min() / 2)
            surfaces = [level[support][2, 3] + top]
        else:
            surfaces = [0.0, *_obstacle_tops(task, point)]
        gap = min((surface - bases[role] - shift for surface in surfaces), key=abs)
        shifts[role] = shift + gap * (abs(gap) < _NEAR)
        level[role][2, 3] += shifts[role]
    return level


def _levelled(pose: Array) -> Array:
    pose, axis = pose.copy(), int(np.abs(pose[2, :3]).argmax())
    if _LEVEL < abs(pose[2, axis]) < 1 - 1e-12:
        upright = frame_along(UP * np.sign(pose[2, axis]), pose[:3, (axis + 1) % 3])
        pose[:3, :3] = np.roll(upright, axis + 1, axis=1)
    return pose


def _support(task: Task, role: str, poses: dict[str, Array], bases: dict[str, float]) -> str | None:
    """The highest upright object under this one. Of two on about one level, the narrower is in the wider."""
    found = []
    for other, pose in poses.items():
        shape, offset = task.shapes[other], poses[role][:3, 3] - pose[:3, 3]
        lower = bases[other] < bases[role] + _NEAR * np.sign(round(shape.radius - task.shapes[role].radius, 2))
        near = other != role and lower and pose[2, 2] > _LEVEL and np.hypot(*offset[:2]) < shape.radius
        if near and shape.surface.inset(offset @ pose[:3, :2]) >= 0:
            found.append(other)
    return max(found, key=bases.__getitem__, default=None)


def _obstacle_tops(task: Task, point: Array) -> list[float]:
    boxes = [(solid.points.min(axis=0), solid.points.max(axis=0)) for solid in task.cell.solids]
    return [high[2] for low, high in boxes if low[0] <= point[0] <= high[0] and low[1] <= point[1] <= high[1]]
