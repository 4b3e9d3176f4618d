import pytest

from making import task_named
from vital.geometry.poses import transform
from vital.world.goals import Goal, Judge
from vital.world.state import Facts


def put(role, x):
    return {"at": {"object": role, "position": (x, 0, 0)}}


A, B = put("can_a", 1), put("can_b", 2)


def verdict(goal, *history):
    """`history` gives both cans' x at each look."""
    judge = Judge(Goal.model_validate(goal), task_named("stacking").shapes)
    looks = [Facts({"can_a": transform((a, 0, 0.115)), "can_b": transform((b, 0, 0.115))}) for a, b in history]
    for facts in looks[:-1] if judge.needs_history else ():
        judge.watch(facts)
    return judge.verdict(looks[-1])


@pytest.mark.parametrize(("end", "done"), [((0, 0), 0), ((1, 0), 1), ((0, 2), 1), ((1, 2), 2)])
def test_all_and_any(end, done):
    assert verdict({"all": [A, B]}, end) == (None if done == 2 else "misplaced")
    assert verdict({"any": [A, B]}, end) == (None if done else "misplaced")


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ([(0, 0), (1, 0), (1, 2)], None),
        ([(0, 0), (0, 2), (1, 2)], "out_of_order"),
        ([(0, 2), (1, 2), (1, 0), (1, 2)], None),
        ([(0, 0), (1, 0), (1, 2), (0, 2)], "misplaced"),
    ],
    ids=["in order", "reversed", "put right", "undone"],
)
def test_in_order(history, cause):
    assert verdict({"in_order": [A, B]}, *history) == cause


def test_a_stage_that_is_passed_through_must_have_been_visited():
    goal = {"in_order": [A, put("can_a", 3)]}
    assert verdict(goal, (0, 0), (1, 0), (3, 0)) is None
    assert verdict(goal, (0, 0), (3, 0)) == "misplaced"
    assert verdict(goal, (0, 0), (3, 0), (1, 0)) == "misplaced"


def test_three_stages_are_not_passed_by_doing_the_last_before_the_second():
    goal = {"in_order": [A, B, put("can_a", 3)]}
    assert verdict(goal, (0, 0), (1, 0), (1, 2), (3, 2)) is None
    assert verdict(goal, (0, 0), (1, 0), (3, 0), (3, 2)) == "out_of_order"


def test_there_and_back_is_not_done_by_going_there_once():
    goal = {"in_order": [A, put("can_a", 3), A]}
    assert verdict(goal, (0, 0), (1, 0), (3, 0), (1, 0)) is None
    assert verdict(goal, (0, 0), (3, 0), (1, 0)) == "out_of_order"
