"""A gripper without an arm, for physics around grasps and releases only. It follows the tool's path exactly."""

from collections.abc import Iterable

import numpy as np

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.geometry.poses import Array, rotation_log, to_pose
from vital.twin import urdf
from vital.twin.engine import bullet
from vital.twin.fingers import Fingers
from vital.twin.world import GRAVITY, STEPS_PER_TICK, World
from vital.world.task import Task

QUICK_ITERATIONS, CAREFUL_ITERATIONS = 20, 100

_UNTURNED = (0.0, 0.0, 0.0, 1.0)
_BUOYANCY = (0.0, 0.0, GRAVITY * urdf.FLOATING_MASS)


class FloatingTwin(World):
    def __init__(self, task: Task) -> None:
        super().__init__(task, iterations=QUICK_ITERATIONS)
        self.gripper = self.load(urdf.floating_gripper())
        self.fingers = Fingers(self.client, self.gripper, (0, 1))
        bullet.changeDynamics(self.gripper, -1, linearDamping=0, angularDamping=0, physicsClientId=self.client)

    def put_away(self, roles: Iterable[str]) -> None:
        """Under the table an object falls freely, which costs next to nothing."""
        for role in roles:
            body = self.bodies[role]
            bullet.resetBasePositionAndOrientation(body, (3.0 * body, 50.0, -10.0), _UNTURNED, self.client)

    def put_gripper_away(self) -> None:
        bullet.resetBasePositionAndOrientation(self.gripper, (0.0, -50.0, -10.0), _UNTURNED, self.client)

    def follow(
        self, tips: Array, target: float, force: float, *, jump: bool = False, carried: str | None = None
    ) -> None:
        """Move the fingertips through frames (n, 4, 4), one a tick. With `jump` they appear at the first one."""
        client, body = self.client, self.gripper
        positions = tips[:, :3, 3].tolist()
        velocities = (np.diff(tips[:, :3, 3], axis=0) / TICK).tolist()
        spins = (rotation_log(tips[1:, :3, :3] @ tips[:-1, :3, :3].swapaxes(1, 2)) / TICK).tolist()
        if jump:
            bullet.resetBasePositionAndOrientation(body, positions[0], to_pose(tips[0])[3:].tolist(), client)
        if carried:
            arm = self.frame(self.bodies[carried])[:3, 3] - positions[0]
            bullet.resetBaseVelocity(self.bodies[carried], velocities[0] + np.cross(spins[0], arm), spins[0], client)
        for position, velocity, spin in zip(positions, velocities, spins, strict=False):
            self.fingers.drive(self.fingers.width, target, force)
            bullet.resetBaseVelocity(body, velocity, spin, client)
            for _ in range(STEPS_PER_TICK):
                bullet.applyExternalForce(body, -1, _BUOYANCY, position, bullet.WORLD_FRAME, client)
                self.step()


def tips_of(tcp: Array, width: float) -> Array:
    """The fingertips' frames (..., 4, 4) for tool frames, at this gap."""
    tips = tcp.copy()
    tips[..., :3, 3] += (gripper.tip_reach(width) - gripper.TOOL_LENGTH) * tcp[..., :3, 2]
    return tips
