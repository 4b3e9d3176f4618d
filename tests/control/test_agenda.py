from making import task_named
from vital.control.agenda import finished_in, most_actions, next_conditions
from vital.geometry.poses import transform
from vital.world.state import Facts
from vital.world.task import Task

NOTHING = frozenset()


def put(role, x):
    return {"at": {"object": role, "position": (x, 0, 0)}}


def with_goal(name, goal):
    return Task.model_validate(task_named(name).model_dump(exclude_none=True) | {"goal": goal})


def cans(a, b):
    return Facts({"can_a": transform((a, 0, 0.115)), "can_b": transform((b, 0, 0.115))})


def upcoming(task, finished=NOTHING, in_hand=()):
    return [(condition.kind, condition.subject) for condition in next_conditions(task, finished, list(in_hand))]


def places_to_go(task, *looks):
    """The x of each place to work toward, after each look at the cans."""
    history, found = NOTHING, []
    for look in looks:
        finished, history = finished_in(task, cans(*look), history)
        found.append([condition.position[0] for condition in next_conditions(task, finished, [])])
    return found


def test_unordered_work_is_all_offered_and_an_object_in_hand_comes_first():
    task = task_named("bottles")
    assert upcoming(task) == [("inside", "small"), ("inside", "square"), ("inside", "tall")]
    assert upcoming(task, in_hand=["tall"]) == [("inside", "tall")]
    assert upcoming(task, frozenset(task.goal.conditions[:3]), ["tall"]) == [("released", "tall")]


def test_one_alternative_is_enough():
    task = task_named("stacking")
    assert (most_actions(task), upcoming(task)) == (1, [("on", "can_a"), ("on", "can_b")])
    stacked = Facts({"can_a": transform((0, 0, 0.115)), "can_b": transform((0, 0, 0.345))})
    assert upcoming(task, finished_in(task, stacked, NOTHING)[0]) == []


def test_stages_come_in_order_and_undone_work_comes_back():
    task = with_goal("stacking", {"in_order": [put("can_b", 2), put("can_a", 1)]})
    assert places_to_go(task, (0, 0), (0, 2), (1, 2), (1, 0)) == [[2], [1], [], [2]]


def test_a_stage_that_was_passed_through_is_remembered():
    task = with_goal("stacking", {"in_order": [put("can_a", 1), put("can_a", 3)]})
    assert places_to_go(task, (0, 0), (1, 0), (2, 0), (3, 0)) == [[1], [3], [3], []]


def test_there_and_back_takes_three_moves():
    task = with_goal("stacking", {"in_order": [put("can_a", 1), put("can_a", 3), put("can_a", 1)]})
    assert places_to_go(task, (0, 0), (1, 0), (3, 0), (1, 0)) == [[1], [3], [1], []]


def test_nothing_is_put_on_an_object_that_has_yet_to_move():
    task = with_goal("stacking", {"all": [{"on": {"object": "can_a", "target": "can_b"}}, put("can_b", 2)]})
    assert upcoming(task) == [("at", "can_b")]


def test_a_tool_is_used_before_it_is_put_away():
    strike = {"struck": {"object": "hammer.face", "target": "cylinder"}}
    assert upcoming(with_goal("hammering", {"all": [put("hammer", 1), strike]})) == [("struck", "hammer")]
    assert upcoming(task_named("hammering")) == [("struck", "hammer")]
