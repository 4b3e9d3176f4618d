"""Tasks, scripts and scenes that a client has sent as text, read or refused in words."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from grpc import StatusCode
from pydantic import ValidationError

from vital.arm import gripper, kinematics
from vital.control.supervisor import obstruction
from vital.control.workable import require_workable
from vital.episodes.convert import scene_from_text
from vital.errors import VitalError
from vital.wire.rpc import StatusError
from vital.world.sent import first_mistake, whole_task
from vital.world.spec import MAX_BYTES
from vital.world.state import Scene
from vital.world.task import Task

_FARTHEST = 10.0  # m


@contextmanager
def invalid_as(name: str) -> Iterator[None]:
    """Report a spec that does not validate as a mistake in the request's field of this name."""
    try:
        yield
    except ValidationError as error:
        raise VitalError(first_mistake(error, name)) from None


def checked_task(text: str) -> Task:
    if len(text.encode()) > MAX_BYTES:
        raise StatusError(StatusCode.RESOURCE_EXHAUSTED, f"the task's text is past the limit of {MAX_BYTES / 1e6:g} MB")
    try:
        task = whole_task(text, "task")
    except ValueError as error:
        raise VitalError(str(error)) from None
    require_workable(task)
    return task


def checked_scene(text: str, task: Task) -> Scene:
    try:
        scene = scene_from_text(text)
    except ValueError as error:
        raise VitalError(f"scene: {error}") from None
    if set(scene.poses) != set(task.objects):
        raise VitalError(f"scene: give a pose for each of {', '.join(task.objects)}, and no other")
    for role, pose in scene.poses.items():
        turn = pose[:3, :3]
        rigid = np.allclose(turn @ turn.T, np.eye(3), atol=1e-4) and np.linalg.det(turn) > 0
        if not (rigid and np.allclose(pose[3], (0, 0, 0, 1)) and np.abs(pose).max() <= _FARTHEST):
            raise VitalError(f"scene: the pose of {role} is not a rotation and a position within {_FARTHEST:g} m")
    if scene.joints.shape != task.cell.home.shape or (np.abs(scene.joints) > kinematics.JOINT_LIMITS).any():
        raise VitalError("scene: give six joints within their limits for each arm")
    if what := obstruction(task.cell, scene.joints[None], np.full(len(scene.joints), gripper.STROKE)):
        raise VitalError(f"scene: at these joints an arm would hit {what}")
    return scene
