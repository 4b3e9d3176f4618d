"""What the executor makes of noisy, biased and missing poses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from making import task_named
from vital.control.belief import Belief, updated
from vital.control.resting import settled
from vital.geometry.poses import about_z, from_rpy_deg, invert, transform
from vital.world.state import Observation

TASK = task_named("stacking")
HOME = TASK.cell.home
A, B = transform((0.1, 0.1, 0.115)), transform((-0.1, -0.1, 0.115))


def after(looks, belief=None, *, joints=HOME, holding=False, grasping=None):
    """The belief after can_a has been seen at each of these poses; None is hidden."""
    belief = belief or Belief.first(2, np.zeros(3))
    for pose in looks:
        poses = {"can_b": B} | ({} if pose is None else {"can_a": pose})
        seen = Observation(0.0, joints, np.full(2, 0.075), np.array([holding, False]), poses)
        belief = updated(TASK, belief, seen, grasping or {})
    return belief


def place(belief, joints=HOME):
    return belief.poses(TASK, joints)["can_a"][:3, 3]


def test_noise_is_averaged_away():
    noise = np.random.default_rng(0).normal(0, 0.003, (20, 30, 3))
    errors = np.array([place(after(transform(looks) @ A)) - A[:3, 3] for looks in noise])
    assert np.sqrt(np.square(errors[:, :2]).mean()) < 0.001
    assert_allclose(errors[:, 2], 0, atol=1e-9)


def test_one_wild_look_is_ignored_and_two_are_a_move():
    moved = transform((0.05, 0, 0)) @ A
    assert_allclose(place(after([A] * 5 + [moved])), A[:3, 3])
    assert_allclose(place(after([A] * 5 + [moved, A, moved, A])), A[:3, 3])
    assert_allclose(place(after([A] * 5 + [moved] * 2)), moved[:3, 3])


def test_a_round_object_may_be_seen_at_any_yaw():
    track = after([A @ about_z(yaw) for yaw in (0, 2, -1, 3)]).tracks["can_a"]
    assert (track.looks, track.jumped) == (4, False)


def test_a_hidden_object_stays_where_it_was_seen_and_an_unseen_one_is_nowhere():
    assert_allclose(place(after([A] + [None] * 30)), A[:3, 3])
    assert list(after([None]).poses(TASK, HOME)) == ["can_b"]


def test_after_a_takeover_the_first_look_counts():
    moved = transform((0.2, 0, 0)) @ A
    assert_allclose(place(after([moved], after([A] * 5).outdated())), moved[:3, 3])


def in_hand():
    tool = TASK.cell.tcp(0, HOME[0])
    pose = transform(tool[:3, 3])
    return after([pose] * 12, holding=True, grasping={0: ("can_a", invert(tool) @ pose)}), invert(tool) @ pose


def test_a_held_object_goes_with_the_hand_while_it_is_hidden():
    belief, tcp_from_can = in_hand()
    joints = HOME + 0.3
    carried = after([None], belief, joints=joints, holding=True)
    assert_allclose(place(carried, joints), (TASK.cell.tcp(0, joints[0]) @ tcp_from_can)[:3, 3], atol=0.002)


def test_a_flicker_of_the_contact_flag_is_not_a_drop():
    flickered = after([None], in_hand()[0])
    assert after([None], flickered, holding=True).grips[0].unfelt == 0
    assert after([None], flickered).grips[0] is None


def test_turning_the_hand_tells_the_cameras_bias_from_a_shift_in_the_hand():
    (belief, meant), bias = in_hand(), np.array([0.015, -0.012, 0])
    tool = TASK.cell.tcp(0, HOME[0])
    true = transform((0, 0.008, 0)) @ meant
    belief = after([transform(bias) @ tool @ true] * 11, holding=True, grasping={0: ("can_a", meant)})
    for turn in np.linspace(0, 2, 20):
        joints = HOME + np.array([turn, 0, 0, 0, 0, 0])
        pose = TASK.cell.tcp(0, joints[0]) @ true
        belief = after([transform(bias) @ pose], belief, joints=joints, holding=True)
    assert belief.bias[:2] == pytest.approx(bias[:2], abs=0.002)
    assert place(belief, joints)[:2] == pytest.approx(pose[:2, 3], abs=0.002)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-0.025, 0.025), st.floats(-0.005, 0.005), st.floats(-2, 2), st.floats(-180, 180))
def test_a_stack_that_is_seen_high_or_tilted_is_set_down_level(high, higher, tilt, yaw):
    low = from_rpy_deg((0.1, 0.1, 0.115 + high), (tilt, 0, yaw))
    top = from_rpy_deg((0.11, 0.1, 0.345 + high + higher), (0, tilt, 0))
    poses = settled(TASK, {"can_b": top, "can_a": low})
    assert_allclose([poses[role][2, 2:] for role in ("can_a", "can_b")], [[1, 0.115], [1, 0.345]], atol=1e-3)
    assert_allclose(poses["can_b"][:2, 3], top[:2, 3])
    assert_allclose(settled(TASK, poses)["can_b"], poses["can_b"], atol=1e-9)


def test_what_lies_rests_on_its_side_or_on_an_obstacle_and_what_is_in_the_air_stays_there():
    def height(pose):
        return settled(TASK, {"can_a": pose})["can_a"][2, 3]

    assert height(from_rpy_deg((0, 0, 0.05), (89, 0, 30))) == pytest.approx(0.0375, abs=1e-3)
    assert height(transform((0, 0.62, 0.28))) == pytest.approx(0.15 + 0.115)
    assert height(transform((0, 0, 0.3))) == 0.3
