"""The collision screen: does a joint path keep clear of the table, the objects, the cell and both arms?"""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vital.arm import collision, gripper, kinematics
from vital.arm.collision import ARM_SPHERES, Prisms
from vital.geometry.poses import Array
from vital.world.cell import prisms_of
from vital.world.shape import Shape
from vital.world.task import Task

ARM_MARGIN, FINGER_MARGIN, CARRIED_MARGIN = 0.008, 0.002, 0.003
# x, y, z, 1 and radius in the tool frame: the fingers, then the housing and the way out behind it.
_ROUGH_GRIPPER = np.array(
    [
        (-0.07, 0, -0.02, 1, 0.035),
        (0.07, 0, -0.02, 1, 0.035),
        (0, 0, -0.12, 1, 0.09),
        (0, 0, -0.22, 1, 0.1),
        (0, 0, -0.33, 1, 0.11),
    ]
)
_TOUCH = 0.006  # m by which an object may seem to sink into what it rests on
_FINGER_SPHERES = len(gripper.finger_spheres(0.0))


@dataclass(frozen=True)
class Leg:
    """One arm's joint path while everything else stands still."""

    arm: int
    path: Array  # (k, 6), k a multiple of 10
    joints: Array  # (arms, 6); only the other arm's are used
    width: float
    poses: dict[str, Array]
    carried: tuple[str, Array] | None = None  # a role, and tcp_from_object
    from_contact: Array | None = None  # (k,) how far the carried object is from where it is meant to touch something


def screen(task: Task, legs: list[Leg]) -> list[str | None]:
    """What each leg would hit: "table", "self", "object" (or obstacle, or the other arm), or None."""
    alike = defaultdict(list)
    for i, leg in enumerate(legs):
        alike[len(leg.path), leg.carried is None].append(i)
    hits: dict[int, str | None] = {}
    for indices in alike.values():
        # Batches of this size stay in the processor's cache.
        for begin in range(0, len(indices), 24):
            batch = indices[begin : begin + 24]
            hits.update(zip(batch, _screen_alike(task, [legs[i] for i in batch]), strict=True))
    return [hits[i] for i in range(len(legs))]


def crowding(task: Task, poses: dict[str, Array], world_from_tcp: Array, subjects: Array) -> Array:
    """How far (n,) a rough gripper at each pose cuts into the room around objects other than its subject.

    It is a quick guess for putting candidates in order, and never lets one pass.
    """
    local, owners = _object_prisms(tuple(task.shapes.values()))
    prisms = Prisms(np.array([poses[role] for role in task.objects])[owners] @ local.frames, local.sizes)
    points = (world_from_tcp[:, :3] @ _ROUGH_GRIPPER[:, :4].T).swapaxes(0, 1).astype(np.float32)
    gaps = prisms.distance(points.reshape(3, -1)).reshape(len(owners), *points.shape[1:]) - _ROUGH_GRIPPER[:, 4]
    others = np.array(list(task.objects))[owners, None] != subjects
    depth: Array = -(gaps.min(axis=2) * others).min(axis=0, initial=0)
    return depth


def _screen_alike(task: Task, legs: list[Leg]) -> list[str | None]:
    arms = np.array([leg.arm for leg in legs])
    frames = kinematics.link_frames(task.cell.bases[arms], np.array([leg.path for leg in legs], np.float32))
    tools = np.array([gripper.finger_spheres(round(leg.width, 3)) for leg in legs])
    carried = [leg.carried for leg in legs if leg.carried]
    if carried:
        spheres = np.array([task.shapes[role].cover[0] for role, _ in carried])
        in_hand = np.array([tcp_from_object for _, tcp_from_object in carried])
        spheres[..., :3] = spheres[..., :3] @ in_hand[:, :3, :3].swapaxes(1, 2) + in_hand[:, None, :3, 3]
        tools = np.concatenate([tools, spheres], axis=1)
    centres, bare = collision.sphere_centres(frames, tools), collision.sphere_radii(tools)
    robot = ARM_SPHERES + _FINGER_SPHERES
    radii = bare[..., None].repeat(centres.shape[-1], axis=2)
    radii[:, :ARM_SPHERES] += ARM_MARGIN
    radii[:, ARM_SPHERES:robot] += FINGER_MARGIN
    if carried:
        # A carried object may touch where it is picked up or put down, and must be clear a few centimetres on.
        away = np.array([np.ones(len(leg.path)) if leg.from_contact is None else leg.from_contact for leg in legs])
        swell = np.array([[task.shapes[role].cover[1]] for role, _ in carried])
        radii[:, robot:] += np.minimum(CARRIED_MARGIN, 0.7 * away - swell - _TOUCH)[:, None]
    table = (centres[:, :, 2] - radii).min(axis=(1, 2)) < 0
    folded = collision.self_clearance(frames[..., 3::4].copy(), centres[..., 3::4].copy(), bare) < ARM_MARGIN
    touching = collision.prism_hits(centres, radii, *_surroundings(task, legs, arms))
    return [
        "table" if t else "self" if f else "object" if o else None
        for t, f, o in zip(table, folded, touching, strict=True)
    ]


def _surroundings(task: Task, legs: list[Leg], arms: Array) -> tuple[Prisms, Array]:
    """The prisms around each leg, and which of them are there: a carried object is not."""
    local, owners = _object_prisms(tuple(task.shapes.values()))
    poses = np.array([[leg.poses[role] for role in task.objects] for leg in legs])
    fixed = task.cell.prisms
    groups = [
        Prisms(poses[:, owners] @ local.frames, local.sizes),
        Prisms(np.broadcast_to(fixed.frames, (len(legs), *fixed.frames.shape)), fixed.sizes),
    ]
    if len(task.cell.arms) == 2:
        idle = np.array([leg.joints[1 - leg.arm] for leg in legs])[:, None]
        frames = kinematics.link_frames(task.cell.bases[1 - arms], idle)
        groups.append(collision.arm_prisms(frames, gripper.finger_spheres(gripper.STROKE)))
    prisms = Prisms(np.concatenate([g.frames for g in groups], axis=1), np.concatenate([g.sizes for g in groups]))
    roles = list(task.objects)
    present = np.ones(prisms.frames.shape[:2], bool)
    present[:, : len(owners)] = owners != np.array(
        [[roles.index(leg.carried[0]) if leg.carried else -1] for leg in legs]
    )
    return prisms, present


@lru_cache(maxsize=8)
def _object_prisms(shapes: tuple[Shape, ...]) -> tuple[Prisms, Array]:
    owners = np.array([i for i, shape in enumerate(shapes) for _ in shape.solids])
    return prisms_of([solid for shape in shapes for solid in shape.solids]), owners
