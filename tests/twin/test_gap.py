"""The gap cell is as inexact as it is said to be, the same way each time, and keeps its errors to itself."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from making import task_named
from running import scene_of, stacking_with, stored_policy
from vital.arm import gripper
from vital.arm.timing import TICK
from vital.control.memory import Memory
from vital.errors import VitalError
from vital.geometry.poses import IDENTITY, rotation_angle, transform
from vital.policy.executor import Executor
from vital.twin.cells import open_cell
from vital.twin.gap import as_it_is
from vital.workflows.evaluate import Trials, run_one
from vital.world.gap import Gap
from vital.world.state import Command, Scene


def stand(twin, joints, ticks, width=gripper.STROKE):
    """What is observed, and what is true, after each tick."""
    rest = Command.rest(joints)
    for _ in range(ticks):
        twin.drive(joints, np.full(len(joints), width), rest.forces)
        yield twin.observe(), twin.truth()


def test_a_seed_draws_the_cells_errors_over_their_whole_ranges():
    errors = [Gap(seed=seed).errors() for seed in range(200)]
    shifts, delays = np.array([e.camera_shift for e in errors]), [e.command_delay for e in errors]
    lengths = np.linalg.norm(shifts, axis=1)
    assert (lengths.min(), lengths.max()) == pytest.approx((0.012, 0.020), abs=3e-4)
    assert np.abs(shifts.mean(axis=0)).max() < 0.002
    assert (min(delays), max(delays)) == pytest.approx((0.06, 0.1), abs=0.002)
    assert_allclose([rotation_angle(transform(rotation=e.camera_turn), IDENTITY) for e in errors], np.radians(1))
    assert_allclose(np.linalg.norm([e.tool_offsets for e in errors], axis=2), 0.003)


def test_each_trial_draws_its_objects():
    task = task_named("stacking", "gap", 1)
    scene, can = scene_of(task, 0), task.objects["can_a"].object
    drawn = [as_it_is(task, replace(scene, seed=seed)).objects["can_a"].object for seed in range(150)]
    shares = np.array(
        [(d.shape.half[2] / can.shape.half[2], d.mass / can.mass, d.friction / can.friction) for d in drawn]
    )
    assert shares.min(axis=0) == pytest.approx([0.92, 0.5, 0.6], rel=0.05)
    assert shares.max(axis=0) == pytest.approx([1.08, 2, 1.2], rel=0.02)


def test_poses_are_reported_with_the_cameras_error_and_fresh_noise():
    task = task_named("stacking", "gap", 1)
    with open_cell(task, scene_of(task, 0)) as twin:
        looks = list(stand(twin, task.cell.home, 150))
        assert_array_equal(twin.observe().poses["can_a"], looks[-1][0].poses["can_a"])
    seen, true = (np.array([look[side].poses["can_a"] for look in looks]) for side in (0, 1))
    errors, drawn = (seen - true)[:, :3, 3], task.cell.gap.errors()
    expected = drawn.camera_shift + (drawn.camera_turn - np.eye(3)) @ true[0, :3, 3]
    assert errors.mean(axis=0) == pytest.approx(expected, abs=0.001)
    assert errors.std(axis=0) == pytest.approx([0.003] * 3, rel=0.2)
    assert_allclose(np.degrees(rotation_angle(seen, true)), 1, atol=1e-6)
    assert np.ptp(true[:, :3, 3], axis=0).max() < 0.001  # A can of another size still starts on the table.


def test_arms_and_grippers_obey_late():
    def first_moves(task):
        with open_cell(task, scene_of(task, 0)) as twin:
            truths = [truth for _, truth in stand(twin, task.cell.home + 0.01, 20, width=0.05)]
        moved = [
            (abs(t.joints - task.cell.home).max() > 0.002, t.widths.max() < gripper.STROKE - 0.002) for t in truths
        ]
        return np.argmax(moved, axis=0) * TICK

    late = first_moves(stacking_with(command_delay=0.1, gripper_delay=0.1)) - first_moves(task_named("stacking"))
    assert late == pytest.approx([0.1, 0.2], abs=TICK / 2)


def test_an_object_behind_an_arm_is_left_out():
    task = stacking_with()
    camera, elbow_up = np.array([0.85, 0, 1]), task.cell.home
    wrist = (task.cell.tcp(0, elbow_up[0]) @ transform((0, 0, -0.17)))[:3, 3]
    behind = transform(wrist + 0.5 * (wrist - camera))
    small = task.objects["can_a"].changed(object={"name": "die", "mass": 0.1, "parts": [{"box": [0.03] * 3}]})
    task = task.changed(objects=task.objects | {"can_a": small})
    with open_cell(task, Scene(scene_of(task, 0).poses | {"can_a": behind}, elbow_up)) as twin:
        assert list(twin.observe().poses) == ["can_b"]
        assert list(twin.truth().poses) == ["can_a", "can_b"]


def test_a_trial_repeats_exactly_and_another_cell_seed_gives_another(trained):
    policy = stored_policy(trained.root, trained.spline)

    def film(seed):
        task = task_named("stacking", "gap", seed)
        outcome = run_one(task, Executor(policy, task), Trials(0), 0)
        return outcome.positions, [(seen.joints.tolist(), seen.poses["can_a"].tolist()) for seen in outcome.film]

    first, other = film(1), film(2)
    assert film(1) == first
    assert other[0] == first[0]
    assert other[1] != first[1]


def test_the_executor_reads_nothing_of_the_errors_from_its_task(trained):
    policy, task = stored_policy(trained.root, trained.spline), task_named("stacking", "gap", 1)
    with open_cell(task, scene_of(task, 0)) as twin:
        seen = twin.observe()
    in_gap, in_twin = (Executor(policy, t).step(seen, Memory())[1] for t in (task, task_named("stacking")))
    assert in_gap.pack() == in_twin.pack()


def test_a_cells_identity_changes_with_its_seed_and_its_calibration():
    cell = task_named("stacking", "gap", 1).cell
    moved = cell.changed(arms=cell.arms | {"left": cell.arms["left"].changed(position=(0, 0.621, 0.15))})
    others = [task_named("stacking", "gap", 2).cell, cell.changed(gap=cell.gap.changed(noise=0.001)), moved]
    assert len({other.identity for other in (cell, *others, task_named("stacking").cell)}) == 5
    assert cell.changed(corrections={"cap": 0.02}).identity == cell.identity
    with pytest.raises(VitalError, match="no errors for --cell-seed to draw"):
        task_named("stacking", None, 1)
