"""Demonstrating, learning and running on a live cell, with every service that it takes as a process."""

import json
import signal
from contextlib import ExitStack

import numpy as np
import pytest
from grpc import StatusCode

from cell_tools import assert_smooth_to_rest
from lab_tools import Lab, result_of, targets_of
from making import task_named
from stack_tools import eventually
from vital.episodes import log
from vital.generate.cluster import cluster
from vital.twin.script import Script
from vital.wire import topics
from vital.wire.bus import Subscriber
from vital.wire.rpc import StatusError
from vital.workflows.generate import generate, prepare
from vital.workflows.train import train
from vital_cli.main import main

TASK = task_named("stacking")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Lab(tmp_path_factory.mktemp("home"), cleanup)


@pytest.fixture(scope="module")
def shown(lab):
    with lab.command("record", "stacking", "--operator", "scripted", "--count", "2", "--seed", "0") as process:
        lab.await_speed(process)
        lab.pause_runner()
        return result_of(process)["episodes"]


@pytest.fixture(scope="module")
def policy(lab, shown):
    dataset, manifest = generate(lab.workspace, lambda: cluster(1), *prepare(lab.workspace, TASK, shown, 60, 0), 1)
    assert manifest.accepted / manifest.attempted >= 0.8
    return train(lab.workspace, dataset, "replay", 0)[0]


def test_demonstrations_survive_a_pause_and_hold_the_hands(lab, shown):
    assert len(shown) == 2
    for item in shown:
        episode = lab.stored(item)
        assert (episode.header.origin, episode.header.failure) == ("scripted", None)
        assert_smooth_to_rest(targets_of(episode), TASK.cell)
        hands = [hand for _, hand in log.read_messages(lab.workspace.path("episodes", item), [topics.HANDS.name])]
        pressed = next(hand.time for hand in hands if any(hand.closed))
        closed = next(frame.observation.time for frame in episode.frames if frame.closed.any())
        assert closed == pytest.approx(pressed, abs=0.04)


def test_a_policy_learned_from_them_does_the_task_through_a_pause(lab, policy):
    with lab.command("run", "stacking", "--count", "2") as process:
        lab.await_speed(process)
        lab.pause_runner()
        result = result_of(process)
    assert (result["successes"], result["trials"], result["failures"]) == (2, 2, {})
    first, second = map(lab.stored, result["episodes"])
    assert (first.header.origin, first.header.policy, first.header.failure) == ("policy", policy, None)
    assert not np.allclose(first.scene.poses["can_a"], second.scene.poses["can_a"])
    assert_smooth_to_rest(targets_of(first), TASK.cell)


def test_a_run_that_fails_is_saved_with_its_cause(lab, policy):
    slippery = json.loads(TASK.text)
    for role in slippery["objects"].values():
        role["object"] |= {"friction": 0.01, "mass": 2.0}
    (outcome,) = lab.runner.run(json.dumps(slippery), policy)
    assert outcome.failure
    assert lab.stored(outcome.episode).header.failure == outcome.failure


def test_a_stopped_run_is_saved_and_none_starts_until_the_stop_is_cleared(lab, policy):
    with lab.command("run", "stacking", "--count", "50") as process:
        episode = lab.await_speed(process)
        lab.robot.stop("a visitor")
        assert process.wait(60) == 2
        assert f"saved as {episode}" in process.stderr.read()
    assert lab.stored(episode).header.failure == "stopped"
    assert_smooth_to_rest(targets_of(lab.stored(episode)), TASK.cell)
    assert lab.vital("stop") == {"stopped": True, "reason": "a visitor"}
    with pytest.raises(StatusError, match="a visitor"):
        list(lab.runner.run(TASK.text))
    assert lab.vital("stop", "--clear") == {"stopped": False, "reason": None}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_run_that_loses_its_client_stops_and_is_saved(lab, policy, how):
    with lab.command("run", "stacking", "--count", "50") as process:
        episode = lab.await_speed(process)
        process.send_signal(how)
        if how == signal.SIGSTOP:
            with pytest.raises(StatusError, match="another run is under way"):
                list(lab.runner.run(TASK.text))
            eventually(lambda: _is_free(lab))
        else:
            assert lab.stored(episode).header.failure == "cancelled"
            assert_smooth_to_rest(targets_of(lab.stored(episode)), TASK.cell)


def _is_free(lab):
    """An unknown policy is only looked for once no run is under way."""
    with pytest.raises(StatusError) as refusal:
        list(lab.runner.run(TASK.text, "nothing"))
    return refusal.value.code == StatusCode.NOT_FOUND


def test_a_take_that_does_not_succeed_is_discarded(lab):
    before = lab.workspace.ids("episodes")
    hopeless = Script.model_validate({"grasps": {"can": [{"pitch_deg": 0, "at": (0, 0, -0.2)}]}})
    with pytest.raises(StatusError, match="failed stacking 10 times"):
        list(lab.runner.demonstrate(TASK.text, hopeless.model_dump_json(), 1, 0))
    assert lab.workspace.ids("episodes") == before


def test_bad_requests_are_refused(lab):
    for words, call in {
        "count is 0": lab.runner.run(TASK.text, count=0),
        "task: Invalid JSON": lab.runner.run("stacking"),
        "script.speed": lab.runner.demonstrate(TASK.text, '{"speed": NaN}', 1, 0),
    }.items():
        with pytest.raises(StatusError, match=words) as refusal:
            list(call)
        assert refusal.value.code == StatusCode.INVALID_ARGUMENT


@pytest.mark.parametrize(("service", "how"), [("runner", signal.SIGTERM), ("robot", signal.SIGKILL)])
def test_a_run_is_saved_when_a_service_goes_down(lab, policy, service, how):
    with lab.command("run", "stacking", "--count", "50") as process:
        episode = lab.await_speed(process)
        lab.processes[service].send_signal(how)
        assert process.wait(60) == 2
        assert f"saved as {episode}" in process.stderr.read()
    lab.processes[service].wait(60)
    lab.start(service)
    assert eventually(lambda: lab.stored(episode)).header.failure == "interrupted"
    assert eventually(lambda: _is_free(lab))


def test_no_recorder_no_motion(lab, policy):
    with lab.command("run", "stacking", "--count", "50") as process:
        lab.await_speed(process)
        lab.processes["recorder"].kill()
        assert process.wait(60) == 2
        assert "cannot reach the recorder" in process.stderr.read()
    assert not lab.robot.status().moving
    with Subscriber(lab.stack, [topics.COMMAND]) as subscriber:
        heard = subscriber.receive(30)
        with pytest.raises(StatusError, match="cannot reach the recorder"):
            list(lab.runner.run(TASK.text))
        assert len({tuple(command.joints) for _, command in heard + subscriber.receive(30)}) == 1
    lab.start("recorder")


@pytest.mark.parametrize("words", [["run", "stacking"], ["stop"], ["stop", "--clear"]])
def test_without_a_stack_the_commands_say_how_to_start_one(words, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("VITAL_HOME", str(tmp_path))
    monkeypatch.delenv("VITAL_HOST", raising=False)
    assert main(words) == 2
    assert "`vital up`" in capsys.readouterr().err
