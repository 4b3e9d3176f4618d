import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from making import task_named
from vital.arm import kinematics
from vital.geometry.poses import IDENTITY, from_pose, rotation_angle, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.world.scenes import draw_scene
from vital.world.state import Scene
from vital.world.task import Task

TOOL = 0.21
JOINTS = np.random.default_rng(0).uniform(-1, 1, (2000, 6)) * kinematics.JOINT_LIMITS


@pytest.mark.parametrize("rpy_deg", [(0, 0, 0), (40, -25, 110), (180, 0, 30)])
def test_forward_agrees_with_pybullets_links(rpy_deg):
    arm = {"position": (0.1, 0.6, 0.4), "rpy_deg": rpy_deg, "home_deg": (52, -99, 66, 106, 77, -36)}
    task = Task.model_validate(
        task_named("stacking").model_dump(exclude_none=True) | {"cell": {"name": "mounted", "arms": {"only": arm}}}
    )
    with Twin(task, Scene(draw_scene(task, np.random.default_rng(0)).poses, task.cell.home)) as twin:
        for joints in JOINTS[:20]:
            # With the carriage pushed out by the tool's length, its frame is the tool's.
            for joint, position in enumerate([*joints, TOOL]):
                bullet.resetJointState(twin.arms[0], joint, position, 0, twin.client)
            states = bullet.getLinkStates(twin.arms[0], range(7), 0, 1, twin.client)
            links = from_pose([(*state[4], *state[5]) for state in states])
            frames = kinematics.link_frames(task.cell.bases, joints[None, None])[0, 1:, :, :, 0]
            assert_allclose(frames.swapaxes(1, 2), links[:6, :3], atol=1e-6)
            assert_allclose(task.cell.tcp(0, joints), links[6], atol=1e-6)


def test_forward_agrees_with_a_real_controllers_log():
    if not (folder := os.environ.get("VITAL_OUTSIDE_DATA")):
        pytest.skip("VITAL_OUTSIDE_DATA is not set")
    log = np.genfromtxt(Path(folder) / "ur/ur5e-rtde-static/robot_data.csv", names=True)
    joints, tcp = (np.column_stack([log[f"{name}_{i}"] for i in range(6)]) for name in ("actual_q", "actual_TCP_pose"))
    logged = transform(tcp[:, :3], Rotation.from_rotvec(tcp[:, 3:]).as_matrix())
    flange = kinematics.forward(IDENTITY, joints, 0.0)
    # What is left is that robot's factory calibration.
    assert np.linalg.norm((flange - logged)[:, :3, 3], axis=1).max() < 0.0016
    assert np.degrees(rotation_angle(flange, logged)).max() < 0.3


def test_inverse_recovers_the_joints_in_all_eight_configurations():
    joints = JOINTS[kinematics.dexterity(JOINTS) > 0.2]
    frames = kinematics.link_frames(IDENTITY[None], joints[None])[0]
    wrist_ahead = (frames[6, 3] * frames[1, 0]).sum(axis=0)
    assert len(np.unique(np.c_[wrist_ahead, np.sin(joints[:, [2, 4]])] > 0, axis=0)) == 8
    near = joints + np.random.default_rng(1).uniform(-0.02, 0.02, joints.shape)
    solved, reached = kinematics.inverse(kinematics.forward(IDENTITY, joints, TOOL), near, TOOL)
    assert reached.all()
    assert_allclose(solved, joints, atol=1e-8)


def test_whatever_inverse_calls_reached_is_reached():
    wanted = kinematics.forward(IDENTITY, JOINTS, TOOL)
    wanted[:, :3, 3] *= 1.1
    solved, reached = kinematics.inverse(wanted, JOINTS[::-1], TOOL)
    met = np.abs(kinematics.forward(IDENTITY, solved, TOOL) - wanted).max(axis=(1, 2)) < 1e-7
    assert 0.2 < reached.mean() < 0.8
    assert (met == reached).all()
    assert np.abs(solved - JOINTS[::-1]).max() <= np.pi


def test_following_a_path_winds_past_half_a_turn_without_a_jump():
    path = np.linspace((-2.5, -1.7, 1.2, 1.8, 1.3, 3.0), (2.0, -1.5, 1.5, 1.0, 1.0, -4.0), 100)[None]
    joints, reached = kinematics.follow(kinematics.forward(IDENTITY, path, TOOL), path[:, 0], TOOL)
    assert reached.all()
    assert_allclose(joints, path, atol=1e-9)


def test_dexterity_vanishes_with_the_jacobians_determinant():
    frames = kinematics.link_frames(IDENTITY[None], JOINTS[None])[0, 1:].transpose(1, 3, 0, 2)
    volume = np.abs(np.linalg.det(np.concatenate([np.cross(frames[3], frames[2]), frames[2]], axis=-1)))
    dexterity = kinematics.dexterity(JOINTS)
    assert volume[dexterity < 0.01].max() < 0.002 < volume[dexterity > 0.35].min()
