from dataclasses import replace

import numpy as np
import pytest

from making import task_named
from vital.control.belief import Grip
from vital.control.lift import lift
from vital.control.supervisor import Supervisor
from vital.geometry.poses import IDENTITY, transform
from vital.world.state import Command, Observation


def test_a_lift_goes_straight_up_within_the_limits_unless_something_is_above():
    task = task_named("stacking")
    joints = task.cell.home.copy()
    joints[0, 2] += 0.3
    tool = task.cell.tcp(0, joints[0])
    poses = {"can_a": tool, "can_b": transform((0.2, -0.2, 0.115))}
    seen = Observation(0.0, joints, np.array([0.075, 0.14]), np.array([True, False]), poses)
    standing = Command(joints[None], np.array([[0.0, 0.14]]), np.array([50.0, 10.0]))
    grip = Grip("can_a", IDENTITY, 1.0, tool[:3, 3])

    command = lift(task, seen, 0, grip, standing)
    Supervisor(task.cell).check_path(np.array([joints, joints]), command.joints, command.widths, seen, 0)
    assert task.cell.tcp(0, command.joints[-1, 0]) == pytest.approx(transform((0, 0, 0.12)) @ tool, abs=1e-6)
    assert (command.joints[:, 1] == joints[1]).all()
    assert (command.widths == standing.widths).all()

    roofed = replace(seen, poses=poses | {"can_b": transform(tool[:3, 3] + (0, 0, 0.3))})
    assert lift(task, roofed, 0, grip, standing) is None
