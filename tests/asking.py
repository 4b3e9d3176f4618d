"""Good requests to the policy server, for tests to vary."""

import numpy as np
import pytest

from making import task_named
from vital.geometry.poses import to_pose
from vital.wire.rpc import StatusError
from vital.world.state import Command

CELL = task_named("stacking").cell
START = to_pose(CELL.tcp(0, CELL.home[0]))
ANCHOR = np.array([0, 0.1, 0.15, 0, 0, -(0.5**0.5), 0.5**0.5])  # faced from the left arm
CANS = {"can_a": [0.1, 0.1, 0.115, 0, 0, 0, 1], "can_b": [-0.1, 0, 0.115, 0, 0, 0, 1]}


def plan(client, **changes):
    return client.plan(**{"task": "stacking", "subtask": "can: grasp", "start": START, "anchor": ANCHOR} | changes)


def act(client, **changes):
    state = {"joints": CELL.home, "widths": [0.14, 0.14], "holding": [False, False], "objects": CANS}
    return client.act(**{"task": "stacking"} | state | changes)


def refusal(ask, *args, **changes):
    """The status's name and the message."""
    with pytest.raises(StatusError) as refused:
        ask(*args, **changes)
    return refused.value.code.name, str(refused.value)


class Driver:
    """A controller that plays each reply to its end. `between` is called after each."""

    def __init__(self, client, task, between=lambda: None):
        self.client, self.task, self.between, self.steps = client, task, between, []

    def __call__(self, seen):
        objects = {role: to_pose(pose) for role, pose in seen.poses.items()}
        memory = self.steps[-1].memory if self.steps else b""
        self.steps.append(step := self.client.act(self.task, seen.joints, seen.widths, seen.holding, objects, memory))
        self.between()
        return Command(step.joints, step.widths, step.forces) if step.running else None
