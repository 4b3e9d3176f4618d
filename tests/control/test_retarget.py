from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from making import task_named
from vital.control.retarget import SCALE, Hands, Retargeter
from vital.control.supervisor import Supervisor
from vital.geometry.poses import from_rpy_deg, transform
from vital.world.state import Observation

UNPRESSED = np.zeros(2, bool)


@pytest.fixture
def task():
    return task_named("stacking")


@pytest.fixture
def seen(task):
    poses = {"can_a": transform((0, 0.1, 0.115)), "can_b": transform((0, -0.1, 0.115))}
    return Observation(0.0, task.cell.home, np.full(2, 0.075), UNPRESSED, poses)


def tools(task, joints):
    return np.array([task.cell.tcp(arm, joints[arm]) for arm in range(2)])


def hands_away(task):
    """30 cm from the tools, and turned."""
    return Hands(tools(task, task.cell.home) @ from_rpy_deg((0.1, 0.2, -0.2), (20, 50, -70)), UNPRESSED, UNPRESSED)


def test_taking_over_with_the_hand_30_cm_away_moves_nothing(task, seen):
    hands = hands_away(task)
    for joints in Retargeter(task, seen, hands).command(seen, hands).joints:
        assert_allclose(tools(task, joints), tools(task, seen.joints), atol=1e-6)


def test_a_hand_that_jumps_is_followed_within_the_limits_and_in_the_cells_axes(task, seen):
    hands, expected = hands_away(task), tools(task, seen.joints)
    retargeter, path = Retargeter(task, seen, hands), []
    shift, turn = np.array([0.08, 0.03, -0.05]), from_rpy_deg((0, 0, 0), (10, -15, 25))[:3, :3]
    moved = hands.poses.copy()
    moved[0] = transform(moved[0, :3, 3] + shift, turn @ moved[0, :3, :3])
    expected[0] = transform(expected[0, :3, 3] + SCALE * shift, turn @ expected[0, :3, :3])
    for _ in range(45):
        command = retargeter.command(seen, Hands(moved, UNPRESSED, UNPRESSED))
        path.extend(command.joints)
    Supervisor(task.cell).check_path(np.array([seen.joints] * 2), np.array(path), command.widths, seen, cleared=0)
    assert_allclose(tools(task, command.joints[-1]), expected, atol=1e-5)


@pytest.mark.parametrize("far", [3.0, np.nan], ids=["out of reach", "lost"])
def test_an_arm_waits_for_a_hand_that_it_cannot_follow(task, seen, far):
    hands = hands_away(task)
    gone = hands.poses.copy()
    gone[:, 0, 3] = far
    command = Retargeter(task, seen, hands).command(seen, Hands(gone, UNPRESSED, UNPRESSED))
    assert_allclose(command.joints[-1], seen.joints)


def test_the_button_closes_with_the_objects_force_and_then_opens_a_little(task, seen):
    hands = hands_away(task)
    retargeter, pressed = Retargeter(task, seen, hands), Hands(hands.poses, np.array([False, True]), UNPRESSED)
    holding = replace(seen, holding=np.array([False, True]))
    commands = [retargeter.command(holding, frame) for frame in (pressed, hands, pressed)]
    assert_allclose([command.widths[-1] for command in commands], [(0.075, 0), (0.075, 0), (0.075, 0.105)])
    assert commands[0].forces[1] == 50
    after_a_miss = [retargeter.command(seen, pressed) for _ in range(2)]
    assert [command.widths[-1, 1] for command in after_a_miss] == [0, 0.14]
