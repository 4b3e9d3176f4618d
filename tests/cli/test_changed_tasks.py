"""Stored work is found by a task's name, so a changed task, or another of that name, must be noticed."""

import pytest

GENERATE = ("--episodes", 10, "--audit", 1)
REPLAY = ("--model", "replay")
SMALLER = ("spread: 0.2", "spread: 0.18")


@pytest.mark.parametrize("edit", [("object: can,", "object: small_bottle,"), ("can_b", "base")])
def test_demonstrations_of_other_objects_are_refused(user, edit):
    for command in ("generate", "learn"):
        message = user.refused(command, user.task_file(edit), "--episodes", 10)
        assert ".mcap: this demonstration shows can_a (can), can_b (can), but stacking now has" in message


def test_demonstrations_are_judged_by_the_new_goal(user):
    stricter = user.task_file(("within: 0.015", "within: 0.00001"))
    assert "it fails the task" in user.refused("generate", stricter, *GENERATE)


def test_work_from_before_an_edit_is_never_used_in_silence(user, made):
    edited = user.task_file(SMALLER)
    assert f"{made.generate['dataset']} was generated when stacking had other" in user.refused("train", edited)
    user.json("train", edited, *REPLAY, "--dataset", made.generate["dataset"])
    assert "was generated when stacking had other" in user.said
    user.json("eval", edited, "--trials", 1)
    assert "was trained when stacking had other" in user.said

    dataset = user.json("generate", edited, *GENERATE)["dataset"]
    assert "have changed since 2 of its 2 demonstrations" in user.said
    assert user.json("train", edited, *REPLAY)["dataset"] == dataset
    assert user.json("train", "stacking", *REPLAY)["dataset"] == made.generate["dataset"]


def test_a_new_description_is_no_new_task(user, made):
    reworded = user.task_file(("Stand one", "Put one"))
    assert user.json("train", reworded, *REPLAY)["dataset"] == made.generate["dataset"]


def test_a_hopeless_job_stops_early_and_says_why(user):
    slippery = "{name: can, mass: 2, friction: 0.01, parts: [{cylinder: {diameter: 0.075, height: 0.23}}]}"
    edited = user.task_file(("object: can,", f"object: {slippery},"))
    assert user.run("generate", edited, "--episodes", 100_000) == (2, "")
    assert "stopped: only 0 of 200 episodes passed (" in user.said
    assert "slipped: " in user.said
