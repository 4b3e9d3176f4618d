"""Near misses of ordered goals, and of targets whose outline has a bay."""

import pytest

from vital.geometry.poses import transform
from vital.world.goals import Judge
from vital.world.state import Facts
from vital.world.task import Task

PAN = [{"bin": {"inside": [0.2, 0.2, 0.05]}}, {"box": [0.4, 0.02, 0.01], "at": [0.3, 0, 0.04]}]
BLOCK = {"name": "block", "mass": 0.1, "parts": [{"box": [0.03, 0.03, 0.03]}]}
IN_PAN, ALSO_IN_PAN, BY_HANDLE, AWAY = (-0.2, 0, 0.02), (-0.15, 0, 0.02), (-0.03, 0.05, 0.015), (0, 0.5, 0.015)


def task_with(goal, height=0):
    things = {"a": BLOCK, "b": BLOCK, "pan": {"name": "pan", "mass": 1, "parts": PAN}}
    objects = {
        role: {"object": thing, "region": {"center": [0, 0], "height": height}} for role, thing in things.items()
    }
    return Task.model_validate({"name": "pan", "objects": objects, "goal": goal})


def facts(a, b=AWAY, moving=()):
    return Facts({"a": transform(a), "b": transform(b), "pan": transform((0, 0, 0.0275))}, moving=frozenset(moving))


def verdict(goal, *history):
    task = task_with(goal)
    judge = Judge(task.goal, task.shapes)
    for seen in history[:-1]:
        judge.watch(seen)
    return judge.verdict(history[-1])


def inside(role):
    return {"inside": {"object": role, "target": "pan"}}


@pytest.mark.parametrize(("kind", "cause"), [("on", "not_on_target"), ("inside", "not_inside")])
def test_beside_the_handle_is_neither_on_the_pan_nor_in_it(kind, cause):
    goal = {kind: {"object": "a", "target": "pan"}}
    assert verdict(goal, facts(IN_PAN)) is None
    assert verdict(goal, facts(BY_HANDLE)) == cause
    spots = task_with(goal).shapes["pan"].surface.spots(0.02, inside=kind == "inside")
    assert spots[:, 0].max() < -0.1


def test_letting_go_does_not_excuse_a_placement_from_lasting():
    goal = {"in_order": [inside("a"), {"released": {"object": "a"}}]}
    assert verdict(goal, facts(AWAY), facts(IN_PAN)) is None
    assert verdict(goal, facts(IN_PAN), facts(AWAY)) == "not_inside"


def test_a_nudge_does_not_put_the_order_right():
    wrong = facts(AWAY, ALSO_IN_PAN), facts(IN_PAN, ALSO_IN_PAN, moving="b"), facts(IN_PAN, ALSO_IN_PAN)
    assert verdict({"in_order": [inside("b"), inside("a")]}, *wrong) is None
    assert verdict({"in_order": [inside("a"), inside("b")]}, *wrong) == "out_of_order"


def test_goals_that_could_not_be_judged_are_refused():
    strike = {"struck": {"object": "a.face", "target": "b"}}
    with pytest.raises(ValueError, match="twice"):
        task_with({"in_order": [strike, strike]})
    with pytest.raises(ValueError, match="set `above`"):
        task_with({"held": {"object": "a"}}, height=0.1)
