import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from vital.geometry import poses

RANDOM = poses.transform(np.random.default_rng(0).normal(size=(200, 3)), Rotation.random(200, rng=0).as_matrix())


def rodrigues(axis, angle):
    cross = np.cross(np.eye(3), np.divide(axis, np.linalg.norm(axis)))
    return np.eye(3) + np.sin(angle) * cross + (1 - np.cos(angle)) * cross @ cross


def test_a_pose_is_position_then_xyzw():
    axis, angle = np.array([2, -3, 6]) / 7, 1.1
    pose = [0.1, 0.2, 0.3, *(axis * np.sin(angle / 2)), np.cos(angle / 2)]
    matrix = np.block([[rodrigues(axis, angle), np.c_[pose[:3]]], [0, 0, 0, 1]])
    assert_allclose(poses.from_pose(pose), matrix, atol=1e-12)
    assert_allclose(poses.to_pose(matrix), pose, atol=1e-12)


def test_poses_round_trip_over_leading_axes():
    batch = RANDOM.reshape(4, 50, 4, 4)
    assert_allclose(poses.from_pose(poses.to_pose(batch)), batch, atol=1e-12)
    assert_allclose(poses.rotation_exp(poses.rotation_log(batch[..., :3, :3])), batch[..., :3, :3], atol=1e-12)


def test_roll_pitch_and_yaw_are_about_fixed_axes():
    x, y, z = (rodrigues(axis, np.radians(angle)) for axis, angle in zip(np.eye(3), (10, 20, 70), strict=True))
    a_from_b = poses.from_rpy_deg((1, 2, 3), (10, 20, 70))
    point = np.array([0.3, -0.1, 0.7])
    assert_allclose(poses.apply(a_from_b, point), z @ y @ x @ point + [1, 2, 3])
    assert_allclose(poses.apply(poses.invert(a_from_b), poses.apply(a_from_b, point)), point)


def test_a_turn_is_a_tilt_followed_by_a_yaw():
    rotation = rodrigues((0, 0, 1), 2.5) @ rodrigues((0.6, -0.8, 0), 1.0)
    assert_allclose(poses.turn_exp(np.array([0.6, -0.8, 2.5])), rotation, atol=1e-12)
    assert_allclose(poses.turn_log(rotation), [0.6, -0.8, 2.5])


def test_turns_round_trip_also_upright_and_upside_down():
    special = [np.eye(3), np.diag([1.0, -1, -1]), np.diag([-1.0, -1, 1]), rodrigues((1, 2, 0), np.pi)]
    rotations = np.concatenate([RANDOM[:, :3, :3], special])
    assert_allclose(poses.turn_exp(poses.turn_log(rotations)), rotations, atol=1e-9)


def test_half_a_turn_has_half_the_tilt():
    halves = poses.turn_exp(poses.turn_log(RANDOM[:, :3, :3]) / 2)
    assert_allclose([poses.tilt(half) for half in halves], np.arccos(RANDOM[:, 2, 2]) / 2, atol=1e-7)


def test_the_mean_of_opposite_half_turns_is_not_the_identity():
    mean = poses.mean_transform(poses.about_z([3.0, -3.0]))
    assert poses.rotation_angle(mean, np.eye(4)) == pytest.approx(np.pi)


def test_frame_along_is_right_handed_and_nearest_to_its_hint():
    frame = poses.frame_along(np.array([0, 3.0, 4.0]), np.array([2.0, 0.6, 0.8]))
    assert_allclose(frame.T, [(1, 0, 0), (0, 0.8, -0.6), (0, 0.6, 0.8)], atol=1e-12)
