"""Checks that a task can be done in its cell at all, made before any work is spent on it."""

from itertools import product

import numpy as np

from vital.arm import gripper, kinematics
from vital.control.supervisor import obstruction
from vital.errors import VitalError
from vital.geometry.poses import Array, apply, from_rpy_deg, invert, transform
from vital.world.cell import Cell
from vital.world.conditions import At
from vital.world.goals import ACTIONS
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.task import Task

_FACINGS = from_rpy_deg(np.zeros(3), [(roll, 0, yaw) for roll in (90, 135, 180) for yaw in range(0, 360, 30)])


def require_workable(task: Task) -> None:
    cell = task.cell
    if what := obstruction(cell, cell.home[None], np.full(len(cell.arms), gripper.STROKE)):
        raise VitalError(f"at its home joints, an arm of the cell {cell.name!r} would hit {what}")
    actions = [condition for condition in task.goal.conditions if isinstance(condition, ACTIONS)]
    visited = {role for condition in actions for role in (condition.subject, condition.anchor)}
    for name, role in task.objects.items():
        region, shape = role.region, task.shapes[name]
        xs, ys = np.linspace(*region.bounds[:2], 9), np.linspace(*region.bounds[2:], 9)
        centres = np.array([(x, y, region.height + shape.half[2]) for x, y in product(xs, ys)])
        where = f"objects.{name}.region"
        if name in visited:
            _require_reach(cell, centres, where)
        turns = from_rpy_deg(np.zeros(3), [(0, 0, yaw) for yaw in np.linspace(*region.yaw_deg, 5)])
        corners = shape.corners[:: len(shape.corners) // 16 + 1]
        points = np.concatenate([corners, corners * [1, 1, 0], corners / 2, np.zeros((1, 3))])
        body = np.concatenate([apply(turn, points) for turn in turns])
        if cell.solids and cell.prisms.distance((centres[:, None] + body).reshape(-1, 3).T).min() < -0.002:
            raise VitalError(f"{where}: the object could start inside an obstacle; move the region or set its height")
        if np.linalg.norm(centres[:, None] - cell.bases[:, :3, 3], axis=-1).min() < 0.1 + shape.half[:2].min():
            raise VitalError(f"{where}: the object could start in an arm's base; move the region")
        feet = (centres - [0, 0, shape.half[2]]).T
        if region.height and (not cell.solids or cell.prisms.distance(feet).min(axis=0).max() > 0.002):
            raise VitalError(f"{where}: at a height of {region.height} m there is not always an obstacle to stand on")
    for condition in actions:
        if isinstance(condition, At) and condition.target is None:
            _require_reach(cell, np.array([condition.position]), f"goal `at` for {condition.subject}")
    draw_scene(task, stream(Purpose.CHECK, 0, 0))


def _require_reach(cell: Cell, points: Array, where: str) -> None:
    tools = invert(cell.bases)[:, None, None] @ transform(points[:, None], _FACINGS[:, :3, :3])
    reached = kinematics.inverse(tools, cell.home[:, None, None], gripper.TOOL_LENGTH)[1].any(axis=(0, 2))
    if not reached.all():
        x, y, z = points[reached.argmin()]
        raise VitalError(f"{where} is unreachable: no arm can reach ({x:.2f}, {y:.2f}, {z:.2f}); lengths are in metres")
