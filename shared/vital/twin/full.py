"""The full twin, and the reference for every verdict: both arms on torque-limited motors, and friction grasps."""

from itertools import combinations

import numpy as np

from vital.arm import body, gripper
from vital.arm.timing import TICK
from vital.geometry.poses import Array, to_pose
from vital.twin import urdf
from vital.twin.engine import bullet
from vital.twin.fingers import Fingers
from vital.twin.world import STEPS_PER_TICK, World
from vital.world.cell import Cell
from vital.world.state import Facts, Observation, Scene
from vital.world.task import Task

_ITERATIONS = 50
# A hard grip takes the solver longer. At 125 N and 50 iterations a hammer creeps 7° in the hand; at 150, under 1°.
_ITERATIONS_PER_NEWTON = 1.2
_MOTORS = tuple(range(7))  # six joints, and the fingertips' advance
_ALL_JOINTS = tuple(range(9))
_EXACT_TOOLS = np.zeros((2, 3))
_FORCES = (*body.TORQUES, 500.0)


class Twin(World):
    def __init__(self, task: Task, scene: Scene, tool_offsets: Array = _EXACT_TOOLS) -> None:
        super().__init__(task, iterations=_ITERATIONS)
        self.place(scene.poses)
        self.arms = [self._arm(*arm) for arm in zip(task.cell.bases, scene.joints, tool_offsets, strict=False)]
        self._fingers = [Fingers(self.client, arm, (7, 8)) for arm in self.arms]
        for fingers in self._fingers:
            fingers.reset(gripper.STROKE)
        self._forbidden = [(arm, other) for arm in self.arms for other in (self.table, arm, *self.obstacles)]
        self._forbidden += combinations(self.arms, 2)
        self.collided = False  # with the table, an obstacle, itself or the other arm

    @property
    def cell(self) -> Cell:
        return self.task.cell

    def observe(self) -> Observation:
        return self.truth()

    def truth(self) -> Observation:
        """What a person who stands by the cell sees."""
        states = np.array([self._positions(arm) for arm in self.arms])
        holding = [fingers.closing and bool(fingers.squeezed()) for fingers in self._fingers]
        return Observation(self.time, states[:, :6], states[:, 7:].sum(axis=1), np.array(holding), self.poses())

    def facts(self) -> Facts:
        squeezed = set().union(*(fingers.squeezed() for fingers in self._fingers))
        gripped = frozenset(role for role, thing in self.bodies.items() if thing in squeezed)
        touched = frozenset(role for role, thing in self.bodies.items() for arm in self.arms if self._meet(arm, thing))
        return Facts(self.poses(), gripped, touched, self.moving(self.bodies), dict(self.touches))

    def drive(self, joints: Array, widths: Array, forces: Array) -> None:
        for i, (targets, wanted, force) in enumerate(
            zip(joints.tolist(), widths.tolist(), forces.tolist(), strict=True)
        ):
            positions = self._positions(self.arms[i])
            width = min(positions[7] + positions[8], gripper.STROKE)
            self._fingers[i].drive(width, wanted, force)
            targets.append(gripper.tip_reach(width))
            bullet.setJointMotorControlArray(
                self.arms[i],
                _MOTORS,
                bullet.VELOCITY_CONTROL,
                targetVelocities=[(target - now) / TICK for target, now in zip(targets, positions, strict=False)],
                forces=_FORCES,
                physicsClientId=self.client,
            )
        squeeze = max(
            (force for force, fingers in zip(forces, self._fingers, strict=True) if fingers.closing), default=0
        )
        self.set_iterations(max(_ITERATIONS, round(_ITERATIONS_PER_NEWTON * squeeze)))
        for _ in range(STEPS_PER_TICK):
            self.step()
        self.collided = self.collided or any(self._meet(a, b) for a, b in self._forbidden)

    def _positions(self, arm: int) -> list[float]:
        return [state[0] for state in bullet.getJointStates(arm, _ALL_JOINTS, self.client)]

    def _meet(self, a: int, b: int) -> bool:
        points = bullet.getContactPoints(a, b, physicsClientId=self.client)
        return bool(points) and any(point[8] < 0 or point[9] > 0 for point in points)

    def _arm(self, world_from_base: Array, joints: Array, tool_offset: Array) -> int:
        pose = to_pose(world_from_base)
        arm = self.load(
            urdf.arm(tuple(tool_offset.tolist())),
            bullet.URDF_USE_SELF_COLLISION,
            basePosition=pose[:3],
            baseOrientation=pose[3:],
            useFixedBase=True,
        )
        for joint, position in enumerate([*joints, gripper.tip_reach(gripper.STROKE)]):
            bullet.resetJointState(arm, joint, position, 0, self.client)
        # PyBullet numbers the base -1, so link n of `vital.arm.body` is its n - 1.
        folds = {(capsule.link - 1, outer) for capsule, first in body.FOLDS for outer in range(first - 1, 9)}
        for a, b in combinations(range(-1, 9), 2):
            bullet.setCollisionFilterPair(arm, arm, a, b, (a, b) in folds, self.client)
        for fixed in (self.table, *self.obstacles):
            bullet.setCollisionFilterPair(arm, fixed, -1, -1, False, self.client)
        bullet.changeDynamics(arm, -1, linearDamping=0, angularDamping=0, physicsClientId=self.client)
        return arm
