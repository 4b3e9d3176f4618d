import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from asking import ANCHOR, CELL, START, plan, refusal
from making import task_named
from stack_tools import environment
from vital.arm import gripper, kinematics
from vital.arm.timing import TICK
from vital.control.attempts import Queries
from vital.geometry.poses import about_z, from_pose, invert, to_pose, transform
from vital.policy.models import build
from vital.policy.policy import WEIGHTS, Policy
from vital.twin.full import Twin
from vital.wire.policy_client import MAX_BATCH, Query
from vital.world.goals import Judge
from vital.world.state import Scene

FIVE_LINES = """
import sys
from vital.wire.policy_client import PolicyClient
path = PolicyClient().plan("stacking", "can: grasp", [0, 0.28, 0.61, 0, 1, 0, 0], [0, 0.1, 0.15, 0, 0, -0.707, 0.707])
print(path.poses.shape, [name for name in ("torch", "scipy", "ray", "pybullet") if name in sys.modules])
"""


def matrix(pose):
    return from_pose([pose.x, pose.y, pose.z, pose.qx, pose.qy, pose.qz, pose.qw])


def test_the_numpy_network_agrees_with_the_torch_model(server, trained):
    policy, rng = Policy.read(server.workspace.path("policies", trained.spline)), np.random.default_rng(0)
    model = build("spline", len(policy.record.skills.subtasks))
    weights = {k.removeprefix(WEIGHTS): torch.tensor(v) for k, v in policy.arrays.items() if k.startswith(WEIGHTS)}
    model.load_state_dict(weights)
    starts = transform(rng.uniform(-0.5, 0.5, (200, 3)), Rotation.random(200, rng=rng).as_matrix())
    queries = Queries(rng.integers(2, size=200), rng.integers(2, size=200), starts, starts)
    ours, theirs = policy.proposer()(queries), model.propose(queries)
    assert_allclose(ours.frames, theirs.frames, atol=1e-5)
    assert_allclose(ours.speeds, theirs.speeds, rtol=1e-4)


@pytest.mark.parametrize("model", ["spline", "replay"])
def test_a_plan_is_the_models_path_told_of_the_tool_in_the_world(server, trained, model):
    item, start = getattr(trained, model), from_pose(START)
    carried = transform(START[:3] + np.array([0.02, -0.01, -0.15]), Rotation.from_rotvec([0.1, 0.2, -0.7]).as_matrix())
    anchor = transform((0.1, -0.05, 0.23), Rotation.from_rotvec([0.05, -0.1, -1.9]).as_matrix())
    asked = {"subtask": "can: on can", "anchor": to_pose(anchor), "carried": to_pose(carried), "arm": "right"}
    path = plan(server.client, policy=item, **asked)
    query = Queries(np.array([1]), np.array([1]), (invert(anchor) @ carried)[None], anchor[None])
    moving = Policy.read(server.workspace.path("policies", item)).proposer()(query).frames[0]
    assert_allclose(from_pose(path.poses), anchor @ moving @ invert(carried) @ start, atol=1e-5)
    assert_allclose(path.poses[0], START, atol=1e-6)
    assert (path.policy, path.arm, path.times[0]) == (item, "right", 0)
    assert np.abs(np.diff(path.poses[:, 3:], axis=0)).max() < 0.1
    speeds = np.linalg.norm(np.diff(path.poses[:, :3], axis=0), axis=1) / np.diff(path.times)
    assert 0 < speeds[[0, path.event - 1, path.event, -1]].max() < 0.2 < speeds.max() < 1.5


@pytest.mark.parametrize("says_carried", [True, False])
def test_plans_made_as_the_proto_says_stack_the_cans(client, says_carried):
    task, (grasp, place) = task_named("stacking"), client.describe("stacking").subtasks
    assert (place.grasp, place.grasp_mode, place.needs_carried) == (grasp.name, grasp.mode, False)
    cans = {"can_a": transform((0.1, -0.1, 0.115)), "can_b": transform((-0.1, -0.1, 0.115))}
    with Twin(task, Scene(cans, CELL.home)) as twin:

        def follow(subtask, anchor, before, after, carried=None):
            joints = twin.observe().joints
            start = to_pose(CELL.tcp(0, joints[0]))
            path = client.plan("stacking", subtask.name, start, to_pose(anchor), arm="left", carried=carried)
            tools = invert(CELL.bases[0]) @ from_pose(path.poses)
            (way,), (reached,) = kinematics.follow(tools[None], joints[:1], gripper.TOOL_LENGTH)
            assert reached
            event = path.times[path.event]
            for time in [*np.arange(0, event, TICK), *[event] * 40, *np.arange(event, path.times[-1] + 0.5, TICK)]:
                joints[0] = [np.interp(time, path.times, angles) for angles in way.T]
                twin.drive(joints, np.array([before if time < event else after, 0.14]), np.full(2, 60.0))

        anchors = [cans["can_a"] @ matrix(f.object_from_frame) for f in grasp.frames if f.role == "can_a"]
        facing_away = np.argmin([anchor[1, 0] for anchor in anchors])
        follow(grasp, anchors[facing_away], 0.135, 0)
        frame = [f for f in place.frames if f.role == "can_a"][facing_away].object_from_frame
        carried = to_pose(twin.observe().poses["can_a"] @ matrix(frame)) if says_carried else None
        follow(place, transform((-0.1, -0.1, 0.23)) @ about_z(-np.pi / 2), 0, 0.105, carried)
        assert Judge(task.goal, task.shapes).verdict(twin.facts()) is None
        assert not twin.collided


def test_a_grasp_turns_the_gripper_the_short_way(client):
    one, other = (from_pose(plan(client, start=to_pose(from_pose(START) @ about_z(a))).poses) for a in (0, np.pi))
    assert_allclose(one @ about_z(np.pi), other, atol=1e-5)


def test_a_batch_of_any_size_gives_what_single_plans_give(client):
    rng = np.random.default_rng(0)
    starts = START + np.pad(rng.uniform(-0.4, 0.2, (MAX_BATCH + 3, 2)), ((0, 0), (0, 5)))
    queries = [Query(("can: grasp", "can: on can")[i % 2], start, ANCHOR) for i, start in enumerate(starts)]
    paths = client.plan_batch("stacking", queries)
    assert [path.arm for path in paths] == ["left" if y > 0 else "right" for y in starts[:, 1]]
    for i in (0, 127, 128, 999, 1002):
        alone = plan(client, subtask=queries[i].subtask, start=starts[i])
        assert_allclose(paths[i].poses, alone.poses, atol=1e-6)
        assert_allclose(paths[i].times, alone.times, atol=1e-5)
    status, message = refusal(client.plan_batch, "stacking", [*queries[:5], Query("can: grasp", START, np.zeros(7))])
    assert (status, "queries[5].anchor" in message) == ("INVALID_ARGUMENT", True)


def test_modes_are_asked_for_by_number(server, trained):
    policy = Policy.read(server.workspace.path("policies", trained.spline))
    (routine,) = policy.record.skills.routines
    routines = tuple(routine.model_copy(update={"subtask": index, "uses": ()}) for index in (0, 1))
    skills = policy.record.skills.model_copy(
        update={"subtasks": ("can: grasp", "can: grasp (mode 2)"), "routines": routines}
    )
    two_modes = Policy(policy.record.model_copy(update={"skills": skills}), policy.arrays)
    server.workspace.path("policies", item := "stacking-p222222222").write_bytes(two_modes.encode())
    default, first, second = (plan(server.client, policy=item, mode=mode).poses for mode in range(3))
    assert (default == first).all()
    assert np.abs(first - second).max() > 0.01
    assert refusal(plan, server.client, policy=item, mode=3)[0] == "NOT_FOUND"


def test_a_borrowed_policy_must_be_told_what_it_carries(client, trained):
    tray = client.describe("tray")
    assert (tray.policy, [subtask.needs_carried for subtask in tray.subtasks]) == (trained.spline, [False, True])
    status, message = refusal(plan, client, task="tray", subtask="can: on can")
    assert (status, "needs `carried`" in message) == ("INVALID_ARGUMENT", True)


def test_the_client_finds_the_stack_by_itself_and_imports_nothing_heavy(server, tmp_path):
    variables = environment(server.stack, tmp_path, VITAL_HOST=server.stack.host)
    assert subprocess.check_output([sys.executable, "-c", FIVE_LINES], env=variables, text=True) == "(100, 7) []\n"
