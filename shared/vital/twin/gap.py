"""The gap cell: the full twin with a misplaced camera, late commands, and objects that are not quite as described."""

from collections import deque
from typing import Any, TypeVar

import numpy as np

from vital.arm.timing import TICK
from vital.geometry.poses import UP, Array, apply, transform
from vital.twin.engine import bullet
from vital.twin.full import Twin
from vital.world.gap import Gap
from vital.world.spec import Spec
from vital.world.state import Command, Observation, Scene
from vital.world.task import Task

_CAMERA = np.array([0.85, 0.0, 1.0])  # from the middle of the regions
_SIGHTED = np.array([[-0.7], [0.0], [0.7]])  # points along an object's longest side, in half lengths

S = TypeVar("S", bound=Spec)


def as_it_is(task: Task, scene: Scene) -> Task:
    """The task with the sizes, masses and frictions that its objects have in this trial."""
    if (gap := task.cell.gap) is None:
        return task
    rng, roles = np.random.default_rng([gap.seed, scene.seed]), {}
    for name, role in task.objects.items():
        thing = role.object
        size, mass, friction = (rng.uniform(min(span), max(span)) for span in (gap.size, gap.mass, gap.friction))
        drawn = _unchecked(
            thing, scale=size * (thing.scale or 1), mass=mass * thing.mass, friction=friction * thing.friction
        )
        roles[name] = _unchecked(role, object=drawn)
    return _unchecked(task, objects=roles)


def _unchecked(spec: S, **changes: Any) -> S:
    """A changed copy. A drawn mass may pass a limit that holds for described ones."""
    return spec.model_construct(**{name: getattr(spec, name) for name in type(spec).model_fields} | changes)


class GapTwin(Twin):
    """`task` is the true one, by which the trial is judged; `observe` is all that a controller learns of it."""

    def __init__(self, task: Task, scene: Scene, gap: Gap) -> None:
        self._gap, self._errors, self._seed = gap, gap.errors(), scene.seed
        true = as_it_is(task, scene)
        standing = {
            role: transform(UP * (true.shapes[role].depth_below(up) - task.shapes[role].depth_below(up))) @ pose
            for role, pose in scene.poses.items()
            for up in [pose[2, :3]]
        }
        super().__init__(true, Scene(standing, scene.joints), self._errors.tool_offsets)
        middle = np.r_[np.mean([role.region.center for role in task.objects.values()], axis=0), 0.0]
        self._camera = middle + _CAMERA
        self._seen_from_true = transform(middle + self._errors.camera_shift, self._errors.camera_turn) @ transform(
            -middle
        )
        rest = Command.rest(scene.joints)
        self._sent = deque([(scene.joints, rest.widths[0], rest.forces)] * 30, maxlen=30)

    def observe(self) -> Observation:
        true = super().observe()
        # The noise goes by the tick, so that a trial repeats however often anyone looks.
        rng = np.random.default_rng([self._gap.seed, self._seed, round(self.time / TICK)])
        noise = transform(rng.normal(0, self._gap.noise, (len(true.poses), 3)))
        poses = {
            role: error @ self._seen_from_true @ pose
            for (role, pose), error in zip(true.poses.items(), noise, strict=True)
            if not self._hidden(role, pose)
        }
        return Observation(true.time, true.joints, true.widths, true.holding, poses)

    def drive(self, joints: Array, widths: Array, forces: Array) -> None:
        self._sent.appendleft((joints, widths, forces))
        whole, part = divmod(self._errors.command_delay / TICK, 1)
        late = (1 - part) * self._sent[int(whole)][0] + part * self._sent[int(whole) + 1][0]
        super().drive(late, *self._sent[round((self._errors.command_delay + self._gap.gripper_delay) / TICK)][1:])

    def _hidden(self, role: str, pose: Array) -> bool:
        """Whether an arm stands between the camera and the object, all along its length."""
        half = self.task.shapes[role].half
        points = apply(pose, _SIGHTED * half * (np.arange(3) == half.argmax()))
        return all(
            bullet.rayTest(self._camera, point, physicsClientId=self.client)[0][0] in self.arms for point in points
        )
