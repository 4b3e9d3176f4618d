"""A PyBullet world with the table, the cell's obstacles and a task's objects. Only a fresh one repeats exactly."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np

from vital.arm.timing import TICK
from vital.geometry.poses import Array, invert, to_pose, transform
from vital.twin import urdf
from vital.twin.engine import bullet
from vital.world.objects import Object
from vital.world.parts import Solid
from vital.world.state import Touch
from vital.world.task import Task

GRAVITY = 9.81
STEPS_PER_TICK = 4
STEP = TICK / STEPS_PER_TICK

_AT_REST = (0.02, 0.3)  # m/s and rad/s
_LOAD = bullet.URDF_USE_INERTIA_FROM_FILE | bullet.URDF_USE_IMPLICIT_CYLINDER | bullet.URDF_IGNORE_VISUAL_SHAPES


class World:
    def __init__(self, task: Task, iterations: int) -> None:
        self.task = task
        self.client: int = bullet.connect(bullet.DIRECT)
        self.time = 0.0
        self._iterations = iterations
        self.touches: dict[tuple[str, str], Touch] = {}
        self._folder = tempfile.TemporaryDirectory(prefix="vital-twin-")
        bullet.setGravity(0, 0, -GRAVITY, self.client)
        bullet.setPhysicsEngineParameter(
            fixedTimeStep=STEP,
            numSolverIterations=iterations,
            enableConeFriction=1,
            # Overlap is undone without adding speed; otherwise wedged objects, such as nested cups, crawl about.
            useSplitImpulse=1,
            splitImpulsePenetrationThreshold=0,
            enableFileCaching=0,
            deterministicOverlappingPairs=1,
            physicsClientId=self.client,
        )
        x, y = np.mean([role.region.center for role in task.objects.values()], axis=0)
        self.table = self._fixed([Solid("box", transform((x, y, -0.1)), np.array([2.0, 2.0, 0.1]))])
        self.obstacles = [self._fixed(part.solids()) for part in task.cell.obstacles.values()]
        self._object_from_body: dict[str, Array] = {}
        self._body_from_object: dict[str, Array] = {}
        self.bodies = {role: self._free(role, entry.object) for role, entry in task.objects.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        bullet.disconnect(self.client)
        self._folder.cleanup()

    def set_iterations(self, iterations: int) -> None:
        if iterations != self._iterations:
            self._iterations = iterations
            bullet.setPhysicsEngineParameter(numSolverIterations=iterations, physicsClientId=self.client)

    def load(self, text: str, flags: int = 0, **options: object) -> int:
        # PyBullet remembers a file's content by its name.
        file = Path(self._folder.name) / f"body{bullet.getNumBodies(self.client)}.urdf"
        file.write_text(text)
        body: int = bullet.loadURDF(str(file), flags=_LOAD | flags, physicsClientId=self.client, **options)
        return body

    def place(self, poses: dict[str, Array]) -> None:
        """Put objects at rest. This sets a scene up; nothing is placed during a trial."""
        frames = np.array([pose @ self._object_from_body[role] for role, pose in poses.items()])
        # Rounded, so that a scene read back from a log starts bit for bit the same; contacts magnify any difference.
        for role, pose in zip(poses, to_pose(frames).round(10).tolist(), strict=True):
            bullet.resetBasePositionAndOrientation(self.bodies[role], pose[:3], pose[3:], self.client)

    def pose(self, role: str) -> Array:
        pose: Array = self.frame(self.bodies[role]) @ self._body_from_object[role]
        return pose

    def frame(self, body: int) -> Array:
        (x, y, z), quaternion = bullet.getBasePositionAndOrientation(body, self.client)
        r = bullet.getMatrixFromQuaternion(quaternion)
        return np.array((*r[:3], x, *r[3:6], y, *r[6:], z, 0, 0, 0, 1)).reshape(4, 4)

    def poses(self) -> dict[str, Array]:
        return {role: self.pose(role) for role in self.bodies}

    def moving(self, roles: Iterable[str], share: float = 1.0) -> frozenset[str]:
        """Those that move faster than this share of what counts as rest."""
        found = []
        for role in roles:
            (x, y, z), (a, b, c) = bullet.getBaseVelocity(self.bodies[role], self.client)
            if x * x + y * y + z * z > (share * _AT_REST[0]) ** 2 or a * a + b * b + c * c > (share * _AT_REST[1]) ** 2:
                found.append(role)
        return frozenset(found)

    def step(self) -> None:
        """One physics step, noting the first touch of each tool on its target."""
        watched = [
            (pair, bullet.getBaseVelocity(self.bodies[pair[0]], self.client))
            for pair in self.task.strikes
            if pair not in self.touches
        ]
        bullet.stepSimulation(self.client)
        self.time += STEP
        for (tool, target), (velocity, spin) in watched:
            points = bullet.getContactPoints(self.bodies[tool], self.bodies[target], physicsClientId=self.client)
            if pressing := [point for point in points if point[9] > 0]:
                pose = self.pose(tool)
                at_origin = velocity + np.cross(spin, -pose[:3, :3] @ self._object_from_body[tool][:3, 3])
                point = np.array(min(pressing, key=lambda point: point[8])[5])
                self.touches[tool, target] = Touch(self.time, point, pose, self.pose(target), np.r_[at_origin, spin])

    def _fixed(self, solids: list[Solid]) -> int:
        text = urdf.rigid_body(solids, 0.0, np.zeros(3), Path(self._folder.name))
        body = self.load(text, useMaximalCoordinates=True, useFixedBase=True)
        bullet.changeDynamics(body, -1, lateralFriction=1.0, physicsClientId=self.client)
        return body

    def _free(self, role: str, thing: Object) -> int:
        centre, inertia = thing.shape.mass_distribution
        moments, axes = np.linalg.eigh(inertia)
        if np.allclose(inertia, np.diag(inertia.diagonal()), atol=1e-3 * moments[0]):
            moments, axes = inertia.diagonal(), np.eye(3)
        self._object_from_body[role] = transform(centre.round(9), axes * np.linalg.det(axes))
        self._body_from_object[role] = invert(self._object_from_body[role])
        solids = [solid.moved(self._body_from_object[role]) for solid in thing.shape.solids]
        text = urdf.rigid_body(solids, thing.mass, thing.mass * moments, Path(self._folder.name))
        body = self.load(text, useMaximalCoordinates=True)
        # With no rolling resistance a ball would never come to rest.
        rolling = 0.001 * any(solid.kind == "sphere" for solid in solids)
        bullet.changeDynamics(
            body,
            -1,
            lateralFriction=thing.friction,
            rollingFriction=rolling,
            spinningFriction=rolling,
            physicsClientId=self.client,
        )
        return body
