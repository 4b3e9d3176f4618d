"""The screen against PyBullet's own distances in the full twin."""

from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from making import task_named
from vital.arm import gripper, kinematics
from vital.geometry.poses import invert, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.world.scenes import draw_scene
from vital.world.screen import Leg, screen
from vital.world.task import Task

OBSTACLES = {
    "beam": {"box": (0.5, 0.04, 0.06), "at": (0.3, 0.2, 0.45), "rpy_deg": (20, 30, 40)},
    "lamp": {"sphere": {"diameter": 0.2}, "at": (-0.3, -0.2, 0.5)},
}
# The pairs of PyBullet's links that can meet; -1 is the base.
FOLDS = {*product((-1, 0, 1), range(3, 9)), *product((2,), range(5, 9))}
FAR = 0.05
CASES = [("bottles", None), ("bottles", "tall"), ("bottles", "square"), ("hammering", "hammer"), ("tray", "cup")]


def with_obstacles(name):
    task = task_named(name)
    return Task.model_validate(
        task.model_dump(exclude_none=True)
        | {"cell": task.cell.model_dump(exclude_none=True) | {"obstacles": OBSTACLES}}
    )


def random_joints(task, arm, rng):
    """Half are anywhere; the rest bring the tool over the middle of the table."""
    joints = rng.uniform(-np.pi, np.pi, 6) * [1, 0.5, 0.95, 1, 1, 1] - [0, np.pi / 2, 0, 0, 0, 0]
    if rng.random() < 0.5:
        return joints
    pointing_down = Rotation.from_euler("xyz", rng.uniform((2, -1, -3), (4.2, 1, 3))).as_matrix()
    tool = transform(rng.uniform((-0.4, -0.3, 0), (0.4, 0.3, 0.5)), pointing_down)
    return kinematics.inverse(invert(task.cell.bases[arm]) @ tool, task.cell.home[arm], gripper.TOOL_LENGTH)[0]


def random_leg(task, carried, rng):
    arm, joints = int(rng.integers(2)), np.array([random_joints(task, arm, rng) for arm in range(2)])
    in_hand = carried and (carried, transform((0, 0, 0.02), Rotation.from_euler("x", 90, degrees=True).as_matrix()))
    if carried == "hammer":
        in_hand = carried, transform((0, 0.05, 0.01))
    poses = draw_scene(task, rng).poses
    return Leg(arm, np.tile(joints[arm], (10, 1)), joints, round(rng.uniform(0, 0.14), 3), poses, in_hand)


def true_gaps(twin, leg):
    """The least distance from the moving arm, and what it carries, to each kind of thing."""
    for i, body in enumerate(twin.arms):
        width = leg.width if i == leg.arm else gripper.STROKE
        for joint, position in enumerate([*leg.joints[i], gripper.tip_reach(width), width / 2, width / 2]):
            bullet.resetJointState(body, joint, position, 0, twin.client)
    role, in_hand = leg.carried or (None, None)
    twin.place(leg.poses | ({role: twin.cell.tcp(leg.arm, leg.path[0]) @ in_hand} if role else {}))
    arm = twin.arms[leg.arm]

    def gap(body, others, counts=lambda links: True):
        points = [p for b in others for p in bullet.getClosestPoints(body, b, FAR, physicsClientId=twin.client)]
        return min((point[8] for point in points if counts(point[3:5])), default=FAR)

    around = {
        "table": [twin.table],
        "other arm": [twin.arms[1 - leg.arm]],
        "objects": [body for name, body in twin.bodies.items() if name != role],
        "obstacles": twin.obstacles,
    }
    gaps = {kind: gap(arm, bodies, lambda links: links[0] >= 0) for kind, bodies in around.items()}
    gaps["self"] = gap(arm, [arm], FOLDS.__contains__)
    if role:
        held = twin.bodies[role]
        gaps["carried"] = min(gap(held, [arm], lambda links: links[1] <= 2), *(gap(held, b) for b in around.values()))
    return gaps


@cache
def survey(name, carried):
    task, rng = with_obstacles(name), np.random.default_rng(0)
    legs = [random_leg(task, carried, rng) for _ in range(600)]
    with Twin(task, draw_scene(task, rng)) as twin:
        return list(zip(screen(task, legs), [true_gaps(twin, leg) for leg in legs], strict=True))


@pytest.mark.parametrize(("name", "carried"), CASES)
def test_no_real_collision_passes(name, carried):
    assert [gaps for hit, gaps in survey(name, carried) if hit is None and min(gaps.values()) < 0] == []


@pytest.mark.parametrize(("name", "carried"), CASES)
def test_what_is_well_clear_is_seldom_refused(name, carried):
    refused = [hit is not None for hit, gaps in survey(name, carried) if min(gaps.values()) > 0.025]
    assert len(refused) > 100
    assert np.mean(refused) < 0.05


def test_every_kind_of_collision_occurs_alone_and_is_named():
    names = {"table": "table", "self": "self", "other arm": "object", "objects": "object", "obstacles": "object"}
    seen = Counter()
    for hit, gaps in (result for case in CASES for result in survey(*case)):
        near = [kind for kind, gap in gaps.items() if gap < 0.03]
        if len(near) == 1 and gaps[near[0]] < 0:
            seen[near[0]] += 1
            assert near == ["carried"] or hit == names[near[0]]
    assert min(seen[kind] for kind in (*names, "carried")) >= 10, seen


@pytest.mark.parametrize("waypoint", range(10, 20))
def test_a_collision_at_any_one_waypoint_is_found(waypoint):
    task, rng = task_named("stacking"), np.random.default_rng(0)
    home, poses = task.cell.home, draw_scene(task, rng).poses
    path = np.tile(home[0], (30, 1))
    astray = path.copy()
    astray[waypoint, 0] += 1.5
    poses["can_a"] = task.cell.tcp(0, astray[waypoint])
    assert screen(task, [Leg(0, joints, home, 0.0, poses) for joints in (path, astray)]) == [None, "object"]
