"""The built-in tasks are a benchmark: their numbers must not drift toward easier ones."""

import numpy as np
import pytest

from making import task_named
from vital.geometry.poses import tilt
from vital.world.conditions import Held, Inside, On, Released, Struck, Upright


def size(task, role):
    return 2 * task.shapes[role].half


def ways(task):
    return {frozenset(step.condition for step in way) for way in task.goal.ways}


def standing_free(*roles):
    return {c for role in roles for c in (Upright(object=role, within_deg=5), Released(object=role))}


@pytest.mark.parametrize("name", ["bottles", "stacking", "hammering", "tray", "cups"])
def test_two_arms_and_objects_spread_over_20_cm(name):
    task = task_named(name)
    assert len(task.cell.arms) == 2
    for role, entry in task.objects.items():
        assert entry.region.spread == ((0.1, 0.1) if role in ("basket", "tray") else (0.2, 0.2))


def test_a_task_with_a_container_opens_in_a_named_cell():
    assert task_named("bottles", "twin").text == task_named("bottles").text


def test_bottles():
    task, bottles = task_named("bottles"), ("small", "square", "tall")
    masses = [task.objects[role].object.mass for role in bottles]
    assert (min(masses), max(masses)) == (0.25, 1.0)
    assert len({tuple(size(task, role)) for role in bottles}) == 3
    assert task.objects["basket"].object.parts[0].bin.inside == (0.42, 0.25, 0.08)
    each = [(Inside(object=role, target="basket", overhang=0), Released(object=role)) for role in bottles]
    assert ways(task) == {frozenset(sum(each, ()))}


def test_stacking():
    task, cans = task_named("stacking"), ("can_a", "can_b")
    for role in cans:
        assert size(task, role) == pytest.approx((0.075, 0.075, 0.23))
        assert task.objects[role].object.mass == 0.2
    stacks = [On(object=top, target=bottom, within=0.015) for top, bottom in (cans, cans[::-1])]
    assert ways(task) == {frozenset({stack, *standing_free(*cans)}) for stack in stacks}


def test_hammering():
    task = task_named("hammering")
    hammer, shape = task.objects["hammer"], task.shapes["hammer"]
    handle, head = shape.solids
    assert (hammer.object.mass, hammer.region.yaw_deg, handle.kind) == (0.4, (-45, 45), "box")
    assert np.linalg.norm(shape.mass_distribution[0] - head.frame[:3, 3]) < 0.05
    assert shape.sites["face"][1][2] == 0, "it lies on its side"
    assert size(task, "cylinder") == pytest.approx((0.04, 0.04, 0.1))
    strike = Struck(object="hammer.face", target="cylinder", within=0.015, speed=0.2)
    assert ways(task) == {frozenset({strike, Held(object="hammer"), Upright(object="cylinder", within_deg=5)})}


def test_tray():
    task = task_named("tray")
    places = {On(object="cup", target="tray.red", within=0.03), On(object="bottle", target="tray.blue", within=0.03)}
    assert ways(task) == {frozenset(places | standing_free("cup", "bottle"))}
    assert task.policy_from == "stacking"


def test_cups():
    task, cups = task_named("cups"), ("cup_a", "cup_b")
    for role in cups:
        cup, floor = task.objects[role].object.parts[0].cup, task.shapes[role].solids[0]
        assert cup.rim > cup.foot
        assert tilt(floor.frame) == pytest.approx(np.pi)
    nests = [On(object=top, target=bottom, nested=0.5) for top, bottom in (cups, cups[::-1])]
    assert ways(task) == {frozenset({nest, *standing_free(*cups)}) for nest in nests}
    assert task.policy_from == "stacking"
