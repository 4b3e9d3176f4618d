import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cell_tools import assert_smooth_to_rest, command_of, swinging, turning
from making import task_named
from vital.arm import gripper, kinematics, timing
from vital.arm.timing import TICK
from vital.control import supervisor
from vital.control.follower import Follower, LateError
from vital.control.rollout import rollout
from vital.control.supervisor import RefusedError
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.cell import Cell
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Observation


class Tracing:
    """A robot that is always where it was sent, and remembers the way."""

    def __init__(self, cell):
        self.cell, self.path, self.grips = cell, [cell.home], []

    def observe(self):
        return Observation(0.0, self.path[-1], np.full(2, gripper.STROKE), np.zeros(2, bool), {})

    def drive(self, joints, widths, forces):
        self.path.append(joints)
        self.grips.append((*widths, *forces))


@pytest.fixture
def cell():
    return task_named("stacking").cell


def following(cell, joints, ticks, width=0.14):
    follower = Follower(robot := Tracing(cell))
    follower.submit(command_of(joints, width), 0)
    follower.wait(ticks, lambda: None)
    return follower, robot


def test_a_command_is_spliced_in_at_its_start_and_its_past_is_dropped(cell):
    first = swinging(cell.home, 1)
    second = first.copy()
    second[16:, 0, 5] += 0.1 * np.sin(np.linspace(0, np.pi / 2, len(first) - 16)) ** 2
    for now in (4, 10, 16):
        follower, robot = following(cell, first, now)
        follower.submit(command_of(second[10:]), 10)
        follower.wait(len(first) - now, lambda: None)
        assert_array_equal(robot.path[1:], second)


def test_a_late_command_changes_nothing(cell):
    first = swinging(cell.home, 1)
    follower, robot = following(cell, first, 25)
    with pytest.raises(LateError, match="no longer joins"):
        follower.submit(command_of(first[10] + 0 * first), 10)
    with pytest.raises(LateError, match="has passed"):
        follower.submit(command_of(first[10:20]), 10)
    with pytest.raises(RefusedError, match="after the end"):
        follower.submit(command_of(first[-2:]), len(first) + 1)
    follower.wait(len(first) - 25, lambda: None)
    assert_array_equal(robot.path[1:], first)


@pytest.mark.parametrize("cut_off", [False, True], ids=["ran out", "cut off"])
def test_it_brakes_keeps_the_grip_and_stops_the_path_clock(cell, cut_off):
    follower, robot = following(cell, swinging(cell.home, 1)[: None if cut_off else 20], 20, width=0.0)
    if cut_off:
        follower.halt()
    follower.wait(30, lambda: None)
    assert_smooth_to_rest(robot.path, cell)
    assert (robot.path[27] == robot.path[-1]).all()
    assert set(robot.grips) == {(0, 0, 50, 50)}
    assert follower.observe().time == 20 * TICK


def test_a_slow_arm_that_had_to_wait_makes_a_sharp_sequel_late_and_not_wrong(cell):
    path = turning(cell.home, [0.3, 0.3, 0.6, 0.3])
    follower, _ = following(cell, path[:2], 3)
    with pytest.raises(LateError):
        follower.submit(command_of(path[2:]), 2)


def fenced(cell, path):
    """The cell, with a workspace that ends 1 mm beyond where this path takes the right tool along x."""
    box = {"low": (-2, -2, 0), "high": (2, 2, 2)}
    xs = cell.tcp(1, path[:, 1])[:, 0, 3]
    box |= {"high": (xs.max() + 0.001, 2, 2)} if xs.max() > xs[0] + 0.01 else {"low": (xs.min() - 0.001, -2, 0)}
    return Cell.model_validate(cell.model_dump(exclude_none=True) | {"limits": {"workspace": box}})


def panning(cell, speeds):
    joints = np.tile(cell.home, (len(speeds), 1, 1))
    joints[:, 1, 0] -= np.cumsum(speeds) * TICK
    return joints


def test_a_command_must_leave_room_to_brake(cell):
    path = panning(cell, np.linspace(0, 2, 12))
    with pytest.raises(RefusedError, match="workspace"):
        following(fenced(cell, path), path, 0)
    spun = turning(cell.home, np.linspace(0, 2, 12))
    follower = Follower(robot := Tracing(cell))
    spun[:, 1, 5] += kinematics.JOINT_LIMITS[5] - 0.001 - spun[-1, 1, 5]
    robot.path.append(spun[0])
    follower.observe()
    with pytest.raises(RefusedError, match="could not stop"):
        follower.submit(command_of(spun), 0)


def test_where_straight_braking_is_not_clear_it_stays_on_the_path(cell):
    rising = np.arange(7) * 24.9 * TICK  # It slows harder than braking does.
    path = panning(cell, [*rising, *rising[::-1]])
    tight = fenced(cell, path)
    straight = timing.braking(path[6:8], cell.limits.joint_acceleration)
    assert supervisor.obstruction(tight, straight, np.full(2, gripper.STROKE))
    follower, robot = following(tight, path, 8)
    follower.come_to_rest(lambda: None)
    assert supervisor.obstruction(tight, np.array(robot.path), np.full(2, gripper.STROKE)) is None
    assert_smooth_to_rest(robot.path, cell)

    follower, command = Follower(robot := Tracing(tight)), command_of(path, 0.0)
    command.widths[8:] = gripper.STROKE
    follower.submit(command, 0)
    follower.wait(8, lambda: None)
    follower.come_to_rest(lambda: None)
    assert len(robot.grips) > 8
    assert set(robot.grips) == {robot.grips[0]}, "a stop opens no gripper"


def test_a_repeated_command_is_not_checked_for_clearance_again(cell, monkeypatch):
    checked, obstruction = [], supervisor.obstruction
    monkeypatch.setattr(supervisor, "obstruction", lambda *args: checked.append(len(args[1])) or obstruction(*args))
    path, looks, ticks = swinging(cell.home, 1), [], []

    def controller(seen):
        looks.append(tick := round(seen.time / TICK))
        return command_of(path[tick:], look_after=6) if tick < len(path) else None

    robot = Tracing(cell)
    assert rollout(robot, controller, lambda: ticks.append(0)) is None
    assert (looks, len(ticks), checked) == ([*range(0, 82, 6), 82], 82, [41])
    assert_array_equal(robot.path[1:], path)


def test_a_trial_settles_where_the_arms_were_last_sent():
    task = task_named("stacking")
    commands = iter([command_of(turning(task.cell.home, np.full(100, 0.3)), look_after=10)])
    with Twin(task, draw_scene(task, stream(Purpose.CHECK, 0, 0))) as twin:
        run_trial(twin, lambda _: next(commands, None))
        assert twin.observe().joints[1, 5] - task.cell.home[1, 5] == pytest.approx(10 * 0.3 * TICK, abs=1e-3)


@pytest.mark.parametrize("broke_at", [2, 10, 20, 40, 55])
def test_a_run_up_joins_a_path_where_it_broke_off(cell, broke_at):
    path = swinging(cell.home, 1)
    follower, robot = following(cell, path, broke_at)
    follower.come_to_rest(lambda: None)
    run_up = timing.run_up(robot.path[-1], path[broke_at - 2 : broke_at], 3.0, 25.0)
    follower.follow(command_of(np.concatenate([run_up, path[broke_at:]])), lambda: None)
    assert_smooth_to_rest(robot.path, cell)
    assert_array_equal(robot.path[broke_at - 2 - len(path) :], path[broke_at - 2 :])
