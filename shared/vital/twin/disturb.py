"""Someone moves a target while the robot is on its way there."""

import numpy as np

from vital.control.intent import Intent
from vital.geometry.poses import Array, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin

DISTANCE = 0.05

_WHEN = (0.15, 0.30)  # m that the tool still has to go
_ROOM = 0.01  # m between the moved object and anything else
_SUNK = 0.002  # m


class Disturber:
    """Moves the target of the first grasp or of the subtask after it, once, in a direction in which there is room."""

    def __init__(self, twin: Twin, rng: np.random.Generator) -> None:
        self._twin, self._on_grasp, self._within = twin, rng.random() < 0.5, rng.uniform(*_WHEN)
        angles = rng.uniform(0, 2 * np.pi) + rng.permutation(12) * np.pi / 6
        self._shifts = transform(DISTANCE * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]))
        self._on_grasp |= not any(condition.anchor for condition in twin.task.goal.conditions)
        self.done = False

    def watch(self, intent: Intent | None) -> None:
        if self.done or not (intent and intent.target) or (intent.event == "grasp") != self._on_grasp:
            return
        tool = self._twin.cell.tcp(intent.arm, self._twin.truth().joints[intent.arm])
        if np.linalg.norm((tool - intent.tool)[:3, 3]) < self._within:
            self.done = self._move(intent.target, self._twin.pose(intent.target))

    def _move(self, role: str, pose: Array) -> bool:
        twin = self._twin
        others = [*twin.arms, *(body for other, body in twin.bodies.items() if other != role)]
        # It may stand on an obstacle, but not in one.
        rooms = dict.fromkeys(others, _ROOM) | dict.fromkeys(twin.obstacles, -_SUNK)
        for shift in self._shifts:
            twin.place({role: shift @ pose})
            if not any(
                bullet.getClosestPoints(twin.bodies[role], other, room, physicsClientId=twin.client)
                for other, room in rooms.items()
            ):
                return True
        twin.place({role: pose})
        return False
