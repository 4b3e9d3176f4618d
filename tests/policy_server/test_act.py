import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asking import CANS, CELL, Driver, act, refusal
from making import task_named
from stack_tools import eventually, new_stack, running
from vital.arm.timing import TICK
from vital.control.memory import Memory
from vital.geometry.poses import from_pose
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.wire.policy_client import PolicyClient
from vital.wire.v1 import policy_pb2 as pb
from vital.world.state import Observation, Scene
from vital_policy.servicer import PolicyServicer
from vital_policy.shelf import Shelf

HERE = Path(__file__).parent
SCENE = Scene({role: from_pose(pose) for role, pose in CANS.items()}, CELL.home)


@pytest.mark.parametrize("way", ["whole", "timed"])
def test_stubs_compiled_from_the_proto_alone_drive_the_twin_to_success(server, tmp_path, way):
    shutil.copy(HERE.parents[1] / "proto/vital/wire/v1/policy.proto", tmp_path)
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--python_out=.", "--grpc_python_out=.", "policy.proto"]
    subprocess.run(protoc, cwd=tmp_path, check=True)
    outsider = shutil.copy(HERE / "outsider.py", tmp_path)
    command = [sys.executable, outsider, server.stack.address("policy"), server.stack.secret, way]
    output = subprocess.check_output(command)
    expected = {"failure": None, "status": "DONE", "subtasks": ["can: grasp", "can: on can"]}
    assert json.loads(output.splitlines()[-1]) == expected


def test_a_reply_is_the_executors_own_command(server, trained):
    executor = Executor(Policy.read(server.workspace.path("policies", trained.spline)), task_named("stacking"))
    seen = Observation(0.0, CELL.home, np.full(2, 0.14), np.zeros(2, bool), SCENE.poses)
    command, memory = executor.step(seen, Memory())
    step = act(server.client)
    for field in ("joints", "widths", "forces"):
        assert getattr(step, field) == pytest.approx(getattr(command, field), abs=1e-9)
    assert (step.look_after, step.tick) == (len(command.joints[: command.look_after]), TICK)
    said, intent = step.subtask, memory.intent
    assert (said.name, said.mode, said.event) == ("can: grasp", 1, pb.GRASP)
    assert (said.role, said.arm) == (intent.role, list(CELL.arms)[intent.arm])
    assert [said.anchor.x, said.anchor.y, said.anchor.z] == pytest.approx(intent.anchor[:3, 3])


def test_a_run_stays_on_its_policy_across_a_promotion_and_another_server(server, trained):
    other = replace(new_stack(), secret=server.stack.secret)
    with running(other, server.workspace.root, "policy"), PolicyClient(other) as fresh:

        def change_everything():
            server.workspace.make_current("stacking", policy=trained.replay)
            eventually(fresh.policies)
            driver.client = fresh

        driver = Driver(server.client, "stacking", change_everything)
        with Twin(task_named("stacking"), SCENE) as twin:
            assert run_trial(twin, driver) is None
        assert driver.steps[-1].done
        assert [step.policy for step in driver.steps] == [trained.spline] * len(driver.steps)
        assert act(fresh).policy == trained.replay


def test_a_finished_task_is_done_and_a_hopeless_one_is_given_up(client):
    done = act(client, objects=CANS | {"can_a": [-0.1, 0, 0.345, 0, 0, 0, 1]})
    assert (done.done, done.gave_up, done.running, len(done.joints)) == (True, None, False, 0)
    hopeless = act(client, objects={"can_a": [3, 0, 0.115, 0, 0, 0, 1], "can_b": [-3, 0, 0.115, 0, 0, 0, 1]})
    assert (hopeless.done, hopeless.gave_up, hopeless.running, len(hopeless.joints)) == (False, "no_plan", False, 0)


def test_memory_that_is_damaged_or_of_another_run_is_refused(server, client, trained):
    memory = act(client, time=10).memory
    assert act(client, memory=memory, time=10, policy=trained.spline).running
    flipped = [memory[:i] + bytes([memory[i] ^ 1]) + memory[i + 1 :] for i in (0, 40, len(memory) - 1)]
    request = pb.ActRequest(task="stacking", arms=[{"joints": joints, "width": 0.14} for joints in CELL.home])
    for role, (x, y, z, *_) in CANS.items():
        request.objects[role].CopyFrom(pb.Pose(x=x, y=y, z=z, qw=1))
    foreign = PolicyServicer(Shelf(server.workspace), b"another stack's key").Act(request, None).memory
    for bad in (*flipped, memory[:-1], memory + b"\0", b"\x80\x04junk", foreign):
        status, message = refusal(act, client, memory=bad)
        assert (status, "`memory` is damaged" in message) == ("INVALID_ARGUMENT", True)
    changes = {"task": "cups", "cell": "bench", "policy": trained.replay, "open_loop": True, "time": 9}
    for field, value in changes.items():
        status, message = refusal(act, client, memory=memory, **{field: value})
        assert (status, f"`{field}`" in message) == ("INVALID_ARGUMENT", True)


def test_the_executor_is_told_what_was_seen_and_how_much_of_the_last_reply_was_played(server, monkeypatch):
    servicer, told = PolicyServicer(Shelf(server.workspace), b"key"), []
    with PolicyClient(server.stack) as client:
        monkeypatch.setattr(client, "_call", lambda _, request: servicer.Act(request, None))
        first = act(client, time=700)
        monkeypatch.setattr(Executor, "step", lambda _, seen, memory: told.append(seen) or (None, memory))
        for time in (700, 700 + 6 * TICK, None, 9000):
            act(client, time=time, memory=first.memory, objects={"can_b": CANS["can_b"]})
    whole = len(first.joints) * TICK
    assert [seen.time for seen in told] == pytest.approx([0, 6 * TICK, whole, whole])
    assert [list(seen.poses) for seen in told] == [["can_b"]] * 4


def test_a_task_can_be_sent_whole_with_its_arms_elsewhere(client):
    assert (act(client, task=client.describe("stacking").text).joints == act(client).joints).all()
    task = json.loads(task_named("stacking").text) | {"name": "mine", "policy_from": "stacking"}
    task["objects"]["can_a"]["object"] = "can"
    for arm in task["cell"]["arms"].values():
        arm["position"][2] += 0.04
    step, cell = act(client, task=json.dumps(task)), client.describe(json.dumps(task))
    assert [arm.base.z for arm in cell.arms] == pytest.approx([0.19, 0.19])
    arm = list(CELL.arms).index(step.subtask.arm)
    closing = step.joints[np.argmax(step.widths[:, arm] == 0), arm]
    assert CELL.tcp(arm, closing)[2, 3] + 0.04 == pytest.approx(step.subtask.anchor.z, abs=0.003)


def test_a_cell_that_the_policy_does_not_know_counts_as_the_twin(client):
    assert (act(client, cell="bench/7: ü").joints == act(client).joints).all()
