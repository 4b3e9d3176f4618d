import numpy as np
import pytest

from making import task_named
from vital.arm import gripper, kinematics
from vital.arm.timing import TICK
from vital.control.follower import Follower
from vital.control.rollout import rollout
from vital.geometry.curves import smoothstep
from vital.geometry.poses import from_rpy_deg, invert
from vital.world.cell import Cell
from vital.world.state import Command, Observation


class Ideal:
    """A robot that is always where it was sent."""

    def __init__(self, cell, joints=None):
        self.cell, self.joints, self.ticks = cell, cell.home if joints is None else joints, 0

    def observe(self):
        return Observation(self.ticks * TICK, self.joints, np.full(2, 0.14), np.zeros(2, bool), {})

    def drive(self, joints, widths, forces):
        self.joints, self.ticks = joints, self.ticks + 1


@pytest.fixture
def cell():
    return task_named("stacking").cell


def command_of(joints, width=0.14):
    return Command(joints, np.full((len(joints), 2), width), np.full(2, 50.0))


def glide(start, end):
    return command_of(start + smoothstep(np.linspace(0, 1, 200))[:, None, None] * (end - start))


def spin(cell, speeds):
    """Turn the right arm's last joint at these speeds, one a tick."""
    joints = np.tile(cell.home, (len(speeds), 1, 1))
    joints[:, 1, 5] += np.cumsum(speeds) * TICK
    return command_of(joints)


def pointing_down(cell, *positions):
    joints = cell.home.copy()
    for arm, position in enumerate(positions):
        tool = invert(cell.bases[arm]) @ from_rpy_deg(position, (180, 0, 0))
        joints[arm], reached = kinematics.inverse(tool, cell.home[arm], gripper.TOOL_LENGTH)
        assert reached
    return joints


def assert_refused(robot, command, reason):
    follower = Follower(robot)
    assert rollout(follower, lambda observation: command) == "refused"
    assert reason in follower.refusal
    assert robot.ticks == 0


def assert_carried_out(robot, *commands):
    waiting = iter(commands)
    assert rollout(robot, lambda observation: next(waiting, None)) is None
    assert (robot.joints == commands[-1].joints[-1]).all()


@pytest.mark.parametrize(
    ("field", "value", "reason"),
    [
        ("joints", np.nan, "not a number"),
        ("joints", 6.3, "limit"),
        ("joints", 0.0, "too fast"),
        ("widths", np.nan, "stroke"),
        ("widths", 0.141, "stroke"),
        ("forces", np.nan, "force"),
        ("forces", 126, "force"),
    ],
)
def test_one_bad_number_refuses_the_whole_command(cell, field, value, reason):
    command = spin(cell, np.full(10, 0.1))
    getattr(command, field).flat[-1] = value
    assert_refused(Ideal(cell), command, reason)


def test_a_command_for_one_arm_of_two_is_refused(cell):
    assert_refused(Ideal(cell), Command.rest(cell.home[:1]), "each arm")


def test_a_jump_away_from_where_the_arm_is(cell):
    assert_refused(Ideal(cell), Command.rest(cell.home + 0.1), "too fast")


def test_speed_is_limited(cell):
    ramp = np.sin(np.linspace(0, np.pi, 41))
    assert_carried_out(Ideal(cell), spin(cell, 2.95 * ramp))
    assert_refused(Ideal(cell), spin(cell, 3.05 * ramp), "too fast")


def test_acceleration_is_limited(cell):
    ramp = np.array([1, 2, 3, 2, 1, 0]) * TICK
    assert_carried_out(Ideal(cell), spin(cell, 24 * ramp))
    assert_refused(Ideal(cell), spin(cell, 26 * ramp), "accelerate")


def test_limits_hold_from_one_command_to_the_next(cell):
    whole = spin(cell, 2.5 * np.sin(np.linspace(0, np.pi, 41))).joints
    assert_carried_out(Ideal(cell), command_of(whole[:20]), command_of(whole[20:]))
    robot, commands = Ideal(cell), iter([command_of(whole[:20]), Command.rest(whole[19])])
    assert rollout(robot, lambda observation: next(commands)) == "refused"
    assert whole[19, 1, 5] < robot.joints[1, 5] < whole[23, 1, 5]  # it braked


def test_the_table(cell):
    assert_carried_out(Ideal(cell), glide(cell.home, pointing_down(cell, (0, 0.2, 0.012))))
    assert_refused(Ideal(cell), glide(cell.home, pointing_down(cell, (0, 0.2, 0.003))), "the table")


def test_closing_may_not_push_the_fingertips_into_the_table(cell):
    low = pointing_down(cell, (0, 0.2, 0.012))
    assert_refused(Ideal(cell, low), command_of(np.tile(low, (60, 1, 1)), width=0.0), "the table")


def test_the_other_arm(cell):
    assert_carried_out(Ideal(cell), glide(cell.home, pointing_down(cell, (0, 0.15, 0.2), (0, -0.15, 0.2))))
    assert_refused(Ideal(cell), glide(cell.home, pointing_down(cell, (0, 0.03, 0.2), (0, -0.03, 0.2))), "other arm")


def test_the_arm_itself(cell):
    bent, folded = (np.radians([(0, -90, elbow, 90, 90, 0), (-128, -90, 20, -90, 90, 0)]) for elbow in (90, 145))
    assert_carried_out(Ideal(cell, bent), Command.rest(bent))
    assert_refused(Ideal(cell, bent), glide(bent, folded), "itself")


def test_an_obstacle_that_is_only_passed_through(cell):
    start, end = pointing_down(cell, (-0.25, 0.2, 0.1)), pointing_down(cell, (0.25, 0.2, 0.1))
    wall = {"box": (0.005, 0.4, 0.3), "at": (0, 0.2, 0.15)}
    walled = Cell.model_validate(cell.model_dump(exclude_none=True) | {"obstacles": {"wall": wall}})
    assert_carried_out(Ideal(cell, start), glide(start, end))
    assert_carried_out(Ideal(walled, end), Command.rest(end))
    assert_refused(Ideal(walled, start), glide(start, end), "an obstacle")


def test_a_reading_a_whole_turn_away_causes_no_motion(cell):
    robot = Ideal(cell, cell.home + np.array([0, 0, 0, 0, 0, 2 * np.pi]))
    assert_refused(robot, Command.rest(cell.home), "too fast")


def test_the_workspace(cell):
    box = {"low": (-0.2, -1, 0), "high": (1, 1, 1)}
    fenced = Cell.model_validate(cell.model_dump(exclude_none=True) | {"limits": {"workspace": box}})
    assert_carried_out(Ideal(fenced), glide(cell.home, pointing_down(cell, (-0.19, 0.2, 0.1))))
    assert_refused(Ideal(fenced), glide(cell.home, pointing_down(cell, (-0.21, 0.2, 0.1))), "workspace")
