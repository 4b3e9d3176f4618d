import numpy as np
import pytest
from numpy.testing import assert_allclose

from making import demonstration, perform, task_named
from vital.arm import gripper, kinematics
from vital.episodes.log import encode
from vital.geometry.poses import from_pose, from_rpy_deg, invert, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.state import Command, Scene

PADS = (7, 8)
STACKED = {"can_a": transform((0.3, -0.1, 0.115)), "can_b": transform((0.3, -0.1, 0.345))}


def left_tool_at(cell, tool):
    joints = cell.home.copy()
    joints[0], reached = kinematics.inverse(invert(cell.bases[0]) @ tool, cell.home[0], gripper.TOOL_LENGTH)
    assert reached
    return joints


def pointing_down(cell, height):
    return left_tool_at(cell, from_rpy_deg((0, 0.2, height), (180, 0, 0)))


def hold(twin, joints, ticks, width=0.14, force=50.0):
    for _ in range(ticks):
        twin.drive(joints, np.array([width, 0.14]), np.full(2, force))


def test_a_turned_object_keeps_its_pose_and_its_mass_lies_in_the_head():
    task, pose = task_named("hammering"), from_rpy_deg((0.1, 0.05, 0.3), (20, 50, -70))
    with Twin(task, Scene({"hammer": pose, "cylinder": transform((0.5, 0, 0.05))}, task.cell.home)) as twin:
        assert_allclose(twin.observe().poses["hammer"], pose, atol=1e-9)
        position, quaternion = bullet.getBasePositionAndOrientation(twin.bodies["hammer"], twin.client)
    handle, head = 0.028 * 0.27 * 0.026 * 0.5, 0.11 * 0.03 * 0.03 * 3.2
    centre = invert(pose) @ from_pose((*position, *quaternion))
    assert_allclose(centre[:3, 3], (0, 0.135 - 0.15 * handle / (handle + head), 0), atol=1e-6)


def test_commanding_the_observed_joints_moves_nothing():
    task = task_named("stacking")
    with Twin(task, Scene(STACKED, task.cell.home)) as twin:
        outcome = run_trial(twin, lambda seen: Command.rest(seen.joints) if seen.time < 2 else None)
        for arm, joints in enumerate(twin.observe().joints):
            assert np.linalg.norm((task.cell.tcp(arm, joints) - task.cell.tcp(arm, task.cell.home[arm]))[:, 3]) < 0.001
    assert outcome is None


def test_the_stroke_is_140_mm_and_the_tips_advance_as_they_close():
    task = task_named("stacking")
    joints, gaps, heights = pointing_down(task.cell, 0.1), [], []
    with Twin(task, Scene(STACKED, joints)) as twin:
        arm = twin.arms[0]
        for width in (0.0, 0.07, 0.14):
            hold(twin, joints, 45, width)
            gaps.append(min(p[8] for p in bullet.getClosestPoints(arm, arm, 1, *PADS, physicsClientId=twin.client)))
            heights.append(
                min(p[8] for p in bullet.getClosestPoints(arm, twin.table, 1, PADS[0], -1, physicsClientId=twin.client))
            )
            assert not twin.observe().holding[0]
    assert gaps == pytest.approx([0, 0.07, 0.14], abs=5e-4)
    assert 0.31 - np.array(heights) == pytest.approx([0.2442, 0.2379, 0.2156], abs=5e-4)


@pytest.mark.parametrize("force", [10.0, 50.0, 125.0])
def test_each_pad_presses_with_the_commanded_force(force):
    task = task_named("stacking")
    joints = pointing_down(task.cell, 0.22)
    with Twin(task, Scene({"can_a": transform((0, 0.2, 0.115)), "can_b": STACKED["can_a"]}, joints)) as twin:
        hold(twin, joints, 45, 0.0, force)
        points = bullet.getContactPoints(twin.arms[0], twin.bodies["can_a"], physicsClientId=twin.client)
        seen, facts = twin.observe(), twin.facts()
    pressing = [sum(point[9] for point in points if point[3] == pad) for pad in PADS]
    assert np.mean(pressing) == pytest.approx(force, rel=0.02)
    # While the can stands on the table, the gear can pass some load from one pad to the other.
    assert pressing == pytest.approx([force] * 2, rel=0.2)
    assert seen.widths[0] == pytest.approx(0.075, abs=0.001)
    assert seen.holding.tolist() == [True, False]
    assert facts.gripped == facts.touched == {"can_a"}


@pytest.mark.parametrize(("mass", "lifted"), [(0.2, True), (2.0, False)])
def test_a_grasp_holds_by_friction_alone(mass, lifted):
    """Two pads at 10 N with a friction of 0.6 bear 1.2 kg."""
    task = task_named("stacking")
    low, high = pointing_down(task.cell, 0.22), pointing_down(task.cell, 0.32)
    with Twin(task, Scene({"can_a": transform((0, 0.2, 0.115)), "can_b": STACKED["can_a"]}, low)) as twin:
        bullet.changeDynamics(twin.bodies["can_a"], -1, mass=mass, physicsClientId=twin.client)
        hold(twin, low, 30, 0.0, 10.0)
        for joints in np.linspace(low, high, 60):
            hold(twin, joints, 1, 0.0, 10.0)
        assert twin.pose("can_a")[2, 3] == pytest.approx(0.215 if lifted else 0.115, abs=0.005)


def test_motors_give_no_more_than_their_rated_torque():
    task = task_named("stacking")
    with Twin(task, Scene(STACKED, task.cell.home)) as twin:
        hold(twin, task.cell.home + 1.0, 1)
        torques = [state[3] for state in bullet.getJointStates(twin.arms[0], range(6), twin.client)]
        assert np.abs(twin.observe().joints - task.cell.home)[:, :3].max() < 0.1
    assert np.abs(torques[:3]) == pytest.approx(150, rel=0.01)
    assert np.abs(torques[3:]).max() == pytest.approx(28, rel=0.01)


@pytest.mark.parametrize(("height", "cause"), [(0.01, None), (0.003, "robot_collision")])
def test_having_touched_the_table_spoils_a_good_stack(height, cause):
    task = task_named("stacking")
    high, low = pointing_down(task.cell, 0.03), pointing_down(task.cell, height)
    with Twin(task, Scene(STACKED, high)) as twin:
        for joints in (*np.linspace(high, low, 20), *np.linspace(low, high, 20)):
            hold(twin, joints, 1)
        assert run_trial(twin, lambda seen: None) == cause


def test_a_trial_repeats_bit_for_bit_in_a_fresh_world():
    assert encode(perform(task_named("stacking"))) == encode(demonstration("stacking"))


def test_fingers_held_wide_open_at_full_force_stay_centred():
    task = task_named("stacking")
    with Twin(task, Scene(STACKED, task.cell.home)) as twin:
        for width, ticks in ((0.05, 40), (0.14, 600)):
            for _ in range(ticks):
                twin.drive(task.cell.home, np.full(2, width), np.full(2, 125.0))
        fingers = [state[0] for arm in twin.arms for state in bullet.getJointStates(arm, (7, 8), twin.client)]
    assert fingers == pytest.approx([0.07] * 4, abs=0.0005)
