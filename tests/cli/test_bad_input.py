"""Mistyped commands, impossible tasks and useless demonstrations get one message, and cost nothing."""

from dataclasses import replace

import numpy as np
import pytest

from vital.episodes import log

RECORD = ("record", "stacking", "--operator", "scripted")
FAR = np.outer([5, 0, 0, 0], [0, 0, 0, 1])  # added to a pose, moves it 5 m


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("learn stackng", "unknown task 'stackng'; did you mean 'stacking'?"),
        ("train stackng", "did you mean 'stacking'?"),
        ("list --task stackng", "did you mean 'stacking'?"),
        ("train lost.yaml", "lost.yaml: "),
        ("generate cups --episodes 5", "no demonstration of cups"),
        ("generate stacking --episodes 1e3", "'1e3' is not a whole number"),
        ("eval stacking --policy best", "unknown policy 'best'"),
        ("eval stacking --cell lab", "unknown cell 'lab'"),
        ("eval stacking --cell-seed 1", "no errors for --cell-seed to draw; add --cell gap"),
        ("correct stacking --operator browser", "browser operator does not exist in this version"),
        ("finetune stacking", "there is no correction of stacking"),
        ("record stacking --operator camera", "camera operator does not exist in this version"),
        ("tasks new v1.2", "letters, digits"),
        ("tasks new nowhere/task.yaml", "nowhere/task.yaml: No such file"),
    ],
)
def test_a_mistaken_command(user, command, words):
    assert words in user.refused(*command.split())


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (("spread", "spraed"), "did you mean 'spread'"),
        (("target: can_b", "target: can_c"), "unknown role 'can_c'"),
        (("center: [0, 0]", "center: [1.5, 0]"), "objects.can_a.region is unreachable"),
        (("spread: 0.2", "spread: 0.02"), "no room"),
    ],
)
def test_a_mistaken_task_file(user, edit, words):
    path = user.task_file(edit)
    message = user.refused("learn", path)
    assert str(path) in message
    assert words in message


@pytest.mark.parametrize("command", [RECORD, ("learn", "stacking"), ("train", "stacking"), ("list",)])
def test_a_workspace_that_is_a_file(newcomer, command):
    newcomer.root.touch()
    assert f"{newcomer.root}: cannot write to the workspace (it is a file)" in newcomer.refused(*command)


def test_a_workspace_that_cannot_be_made(newcomer, monkeypatch):
    newcomer.root.touch()
    monkeypatch.setenv("VITAL_HOME", str(newcomer.root / "below"))
    assert "cannot write to the workspace (Not a directory); set VITAL_HOME" in newcomer.refused(*RECORD)


def with_poses(frame, poses):
    """As they were seen, and as they truly were."""
    return replace(frame, observation=replace(frame.observation, poses=poses), facts=replace(frame.facts, poses=poses))


def cans_end_apart(frames):
    return [*frames[:-1], with_poses(frames[-1], frames[0].facts.poses)]


def grippers_stay_open(frames):
    return [replace(frame, closed=np.zeros(2, bool)) for frame in frames]


def both_arms_hold(frames):
    """The idle gripper closes with the working one, and there is only one can for it to have caught."""
    frames = [with_poses(f, f.facts.poses | {"can_b": f.facts.poses["can_b"] + FAR}) for f in frames]
    return [
        replace(
            frame,
            closed=np.full(2, frame.closed.any()),
            observation=replace(frame.observation, holding=np.full(2, frame.observation.holding.any())),
        )
        for frame in frames
    ]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(cans_end_apart, "it fails the task"), (grippers_stay_open, "it has no grasp"), (both_arms_hold, "both arms")],
)
def test_a_demonstration_that_teaches_nothing(user, made, spoil, words):
    item = made.record["episodes"][0]
    path = user.workspace.path("episodes", item)
    episode = log.read(path)
    path.write_bytes(log.encode(replace(episode, frames=spoil(episode.frames))))
    for command in (made.command, ("learn", "stacking")):
        message = user.refused(*command)
        assert str(path) in message
        assert words in message
    assert words in user.json("show", item)["unusable"]
