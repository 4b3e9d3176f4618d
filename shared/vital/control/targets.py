"""Where a held object should go for a condition: candidate anchor frames, best first."""

import numpy as np

from vital.control.grasps import Hold
from vital.control.skills import Move
from vital.geometry.poses import IDENTITY, Array, about_z, apply, invert, transform
from vital.world.conditions import At, Condition, Inside, On, Struck, site_or_top
from vital.world.shape import Shape
from vital.world.task import Task

_TURNS = 12
_YAWS = np.arange(_TURNS) * 2 * np.pi / _TURNS
_FREE_SPOTS = 5
_UNSHOWN_YAW_COST = 4.0
_TABLE_GRID = np.stack(np.meshgrid(*[np.linspace(-0.25, 0.25, 11)] * 2, [0.0]), axis=-1).reshape(-1, 3)


def held_point(condition: Condition | None, shape: Shape, up: Array) -> Array:
    """The point of a held object that a move describes: the face that strikes, or the base when `up` is up."""
    if isinstance(condition, Struck):
        return shape.sites[condition.object.partition(".")[2]][0]
    return -shape.depth_below(up) * up


def moving_frame(task: Task, hold: Hold, condition: Condition, move: Move) -> Array:
    """object_from_moving."""
    frame: Array = hold.object_from_grasp @ move.grasp_from_moving
    frame[:3, 3] = held_point(None if move.via else condition, task.shapes[hold.role], frame[:3, 2])
    return frame


def anchors(
    task: Task, poses: dict[str, Array], condition: Condition, move: Move, object_from_moving: Array, *, crowded: bool
) -> tuple[Array, Array]:
    """world_from_anchor (n, 4, 4) and a cost (n,) for each. `crowded` leaves room for objects still to come."""
    shape, role = task.shapes[condition.subject], move.via[0] if move.via else condition.anchor
    reference = poses[role] if role else IDENTITY
    if move.via:
        spots = apply(reference, move.via[1].on(task.shapes[move.via[0]]))[None]
    else:
        outline = apply(invert(object_from_moving), shape.corners)[:, :2]
        spots = _spots(task, poses, condition, float(np.hypot(*outline.T).max()), crowded=crowded)
    if isinstance(condition, At) and condition.yaw_deg is not None and not move.via:
        headings = (condition.orientations(poses, task.shapes) @ object_from_moving)[:, :2, 0]
        yaws, costs = np.arctan2(headings[:, 1], headings[:, 0]), np.zeros(len(headings))
    else:
        yaws = np.arctan2(reference[1, 0], reference[0, 0]) + move.yaw + _YAWS
        # Either object's symmetry turns the demonstrated yaw into another that is as good.
        order = np.lcm(shape.order, task.shapes[role].order) if role else _TURNS
        costs = _UNSHOWN_YAW_COST * (np.arange(_TURNS) * order % _TURNS != 0)
    frames = transform(spots[:, None], about_z(yaws)[:, :3, :3])
    return frames.reshape(-1, 4, 4), (costs + 0.7 * np.arange(len(spots))[:, None]).ravel()


def _spots(task: Task, poses: dict[str, Array], condition: Condition, radius: float, *, crowded: bool) -> Array:
    if isinstance(condition, At):
        return condition.spot(poses, task.shapes)[None]
    if isinstance(condition, Struck) or (isinstance(condition, On) and (condition.within or condition.nested)):
        return apply(poses[condition.anchor or ""], site_or_top(condition.target, task.shapes))[None]
    if condition.anchor:
        middle = poses[condition.anchor][:3, 3]
        resting = task.shapes[condition.anchor].surface.spots(radius, inside=isinstance(condition, Inside))
        spots = apply(poses[condition.anchor], resting)
    else:
        middle = poses[condition.subject][:3, 3] * [1, 1, 0]
        spots = middle + _TABLE_GRID
    gaps = np.full(len(spots), 0.09)
    for role, pose in poses.items():
        if role not in (condition.subject, condition.anchor):
            shape = task.shapes[role]
            gap = np.hypot(*(spots - pose[:3, 3])[:, :2].T) - shape.radius - radius
            gaps = np.minimum(gaps, gap)
            # With no free spot left, the object is let go above what is already there.
            spots[gap < 0, 2] = np.maximum(spots[gap < 0, 2], pose[2, 3] + shape.depth_below(-pose[2, :3]))
    scores = gaps + (0.1 if crowded else -0.1) * np.hypot(*(spots - middle)[:, :2].T)
    best: list[Array] = []
    while len(best) < _FREE_SPOTS and np.isfinite(scores.max()):
        best.append(spots[scores.argmax()])
        scores[np.hypot(*(spots - best[-1])[:, :2].T) < 0.05] = -np.inf
    return np.array(best)
