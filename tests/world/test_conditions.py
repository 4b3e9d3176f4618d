"""Success rules against near misses. Objects are put into the full twin, and physics decides what comes of them."""

from dataclasses import replace

import numpy as np
import pytest

from making import demonstration, task_named
from vital.geometry.poses import from_rpy_deg, invert, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.conditions import At
from vital.world.goals import Judge
from vital.world.state import Facts, Scene


def at(x, y, z, roll=0, pitch=0, yaw=0):
    return from_rpy_deg((x, y, z), (roll, pitch, yaw))


def settled(name, **poses):
    task = task_named(name)
    with Twin(task, Scene(poses, task.cell.home)) as twin:
        return run_trial(twin, lambda observation: None)


def verdict(name, facts):
    task = task_named(name)
    return Judge(task.goal, task.shapes).verdict(facts)


@pytest.mark.parametrize(
    ("top", "cause"),
    [
        (at(0, 0, 0.345), None),
        (at(0.0099, -0.0099, 0.345), None),
        (at(0.0113, -0.0113, 0.345), "misaligned"),
        (at(0.045, 0, 0.345), "toppled"),
        (at(0.08, 0, 0.115), "not_on_target"),
        (at(0, 0, 0.2675, roll=90), "toppled"),
    ],
    ids=["true", "14 mm off", "16 mm off", "falls off", "beside", "lying on top"],
)
def test_stacks(top, cause):
    assert settled("stacking", can_a=at(0, 0, 0.115), can_b=top) == cause


@pytest.mark.parametrize(("degrees", "cause"), [(4, None), (6, "tilted")])
def test_a_leaning_can(degrees, cause):
    top = at(0, 0, 0.23 + 0.0375 * np.sin(np.radians(degrees)), roll=degrees) @ at(0, 0, 0.115)
    assert verdict("stacking", Facts({"can_a": top, "can_b": at(0, 0, 0.115)})) == cause


def test_a_can_that_is_still_held_fails():
    frames = demonstration("stacking").frames
    last_held = [frame.facts for frame in frames if frame.facts.gripped][-1]
    assert verdict("stacking", replace(last_held, poses=frames[-1].facts.poses, moving=frozenset())) == "not_released"


def test_a_stack_that_hovers_or_still_moves_fails():
    poses = {"can_a": at(0, 0, 0.115), "can_b": at(0, 0, 0.345)}
    assert verdict("stacking", Facts(poses, moving=frozenset({"can_b"}))) == "still_moving"
    assert verdict("stacking", Facts(poses | {"can_b": at(0, 0, 0.355)})) == "not_on_target"


@pytest.mark.parametrize(
    ("square", "cause"),
    [
        (at(0.1, 0, 0.104), None),
        (at(0.1, 0, 0.038, roll=90), None),
        (at(0.165, 0.085, 0.118, roll=90, yaw=45), "not_inside"),
        (at(0.203, 0.118, 0.184), "not_inside"),
        (at(0.25, 0, 0.098), "not_inside"),
    ],
    ids=["standing", "lying", "across the rim", "standing on the rim", "beside"],
)
def test_bottles_in_the_basket(square, cause):
    others = {"small": at(-0.03, 0, 0.092), "tall": at(-0.14, 0, 0.142), "basket": at(0, 0, 0.043)}
    assert settled("bottles", square=square, **others) == cause


@pytest.mark.parametrize(
    ("top", "cause"),
    [(at(0, 0, 0.08), None), (at(0.1, 0, 0.055), "not_on_target"), (at(0, 0, 0.165, roll=180), "toppled")],
    ids=["nested", "beside", "foot to foot"],
)
def test_cups(top, cause):
    assert settled("cups", cup_a=at(0, 0, 0.055), cup_b=top) == cause


@pytest.mark.parametrize(("share", "cause"), [(0.52, None), (0.48, "not_nested"), (0.0, "not_nested")])
def test_cups_nest_at_least_halfway(share, cause):
    assert verdict("cups", Facts({"cup_a": at(0, 0, 0.055), "cup_b": at(0, 0, 0.165 - 0.11 * share)})) == cause


@pytest.mark.parametrize(
    ("cup", "bottle", "cause"),
    [((0.085, 0.028), -0.085, None), ((0.085, 0.032), -0.085, "misaligned"), ((-0.085, 0), 0.085, "misaligned")],
    ids=["28 mm off", "32 mm off", "wrong markers"],
)
def test_markers_on_a_turned_tray(cup, bottle, cause):
    tray = at(0.05, 0, 0, yaw=140)
    poses = {"cup": tray @ at(*cup, 0.062), "bottle": tray @ at(bottle, 0, 0.092), "tray": tray @ at(0, 0, 0.009)}
    assert settled("tray", **poses) == cause


@pytest.mark.parametrize(
    ("point", "turn", "aside", "speed", "cause"),
    [
        ((0, 0, 0), (0, -90), 0.014, 0.22, None),
        ((0, 0, 0), (0, -90), 0.016, 0.3, "off_target"),
        ((0, 0, 0), (0, -90), 0, 0.18, "too_slow"),
        ((0.11, 0, 0), (0, 90), 0, 0.3, "wrong_face"),
        ((0.055, 0, -0.015), (0, 0), 0, 0.3, "wrong_face"),
        ((0.041, -0.15, 0), (0, -90), 0, 0.3, "wrong_face"),
        ((0, 0, 0), (0, -90), 0.06, 0.3, "not_struck"),
    ],
    ids=["fair", "off centre", "slow", "other end", "side of the head", "handle", "miss"],
)
def test_strikes(point, turn, aside, speed, cause):
    """A weightless hammer flies down, so that a point, given from its face, meets the cylinder's top."""
    task = task_named("hammering")
    face = task.shapes["hammer"].sites["face"][0]
    hammer = at(aside, 0, 0.105, *turn) @ invert(transform(face + point))
    with Twin(task, Scene({"hammer": hammer, "cylinder": at(0, 0, 0.05)}, task.cell.home)) as twin:
        bullet.setGravity(0, 0, 0, twin.client)
        bullet.resetBaseVelocity(twin.bodies["hammer"], (0, 0, -speed), (0, 0, 0), twin.client)
        for _ in range(20):
            twin.step()
        facts = replace(twin.facts(), gripped=frozenset({"hammer"}))
    assert verdict("hammering", facts) == cause


def test_a_good_strike_is_spoilt_by_a_toppled_cylinder_or_a_dropped_hammer():
    facts = demonstration("hammering").frames[-1].facts
    assert verdict("hammering", facts) is None
    assert verdict("hammering", replace(facts, poses=facts.poses | {"cylinder": at(0.5, 0, 0.02, 90)})) == "toppled"
    assert verdict("hammering", replace(facts, gripped=frozenset())) == "not_held"
    assert verdict("hammering", replace(facts, poses=facts.poses | {"hammer": at(0, 0, 0.015)})) == "not_held"


@pytest.mark.parametrize(
    ("y", "yaw", "cause"), [(0.219, 129, None), (0.2, 30, None), (0.221, 120, "misplaced"), (0.2, 131, "misturned")]
)
def test_at_is_along_the_targets_axes_and_knows_symmetry(y, yaw, cause):
    condition = At(object="square", target="basket", position=(0.2, 0, 0), yaw_deg=30)
    poses = {"basket": at(0.1, 0, 0.043, yaw=90), "square": at(0.1, y, 0.0975, yaw=yaw)}
    assert condition.failure(Facts(poses), task_named("bottles").shapes) == cause
