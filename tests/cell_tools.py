"""Commands for tests of the follower and the live cell, and the check that targets kept to the limits."""

import numpy as np

from stack_tools import eventually
from vital.arm.timing import TICK
from vital.wire.rpc import Connection
from vital.world.state import Command


def command_of(joints, width=0.14, look_after=None):
    return Command(joints, np.full((len(joints), 2), width), np.full(2, 50.0), look_after)


def turning(start, speeds):
    """Joints that turn the right arm's last joint at these speeds, one a tick."""
    joints = np.tile(start, (len(speeds), 1, 1))
    joints[:, 1, 5] += np.cumsum(speeds) * TICK
    return joints


def swinging(start, swings):
    """To and fro at up to 2.5 rad/s, 80 ticks a swing, ending at rest where it began."""
    return turning(start, [*2.5 * np.sin(np.arange(80 * swings) * np.pi / 40), 0, 0])


def assert_smooth_to_rest(targets, cell):
    path = np.array([*targets, targets[-1]])
    assert np.abs(np.diff(path, axis=0)).max() <= cell.limits.joint_speed * TICK
    assert np.abs(np.diff(path, 2, axis=0)).max() <= cell.limits.joint_acceleration * TICK**2


def await_services(stack, *names):
    for name in names:
        with Connection(stack, name) as connection:
            eventually(lambda: connection.require_healthy() or True)
