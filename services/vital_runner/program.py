"""What a request asks to be run: new scenes, or a stored failure again."""

import json
from collections.abc import Iterable
from dataclasses import dataclass

from vital.episodes.convert import scene_from_text
from vital.wire.checked import checked_task
from vital.wire.stack import Stack
from vital.wire.trainer_client import TrainerClient
from vital.wire.v1.runner_pb2 import RunRequest
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Scene
from vital.world.task import Task


@dataclass(frozen=True)
class Program:
    task: Task
    policy: str  # as in `ActRequest`
    open_loop: bool
    scenes: Iterable[Scene]


def program_of(request: RunRequest, task: Task, stack: Stack) -> Program:
    if not request.episode:
        scenes = (draw_scene(task, stream(Purpose.EVALUATION, request.seed, i)) for i in range(request.count))
        return Program(task, request.policy, request.open_loop, scenes)
    cell = task.cell.identity if request.same_cell else None
    asked = {"task": task.text, "cell": cell, "policy": request.policy or None, "episode": request.episode}
    with TrainerClient(stack) as trainer:
        failed, _ = trainer.ask("failure", json.dumps(asked))
    open_loop, scene = request.open_loop or failed["open_loop"], scene_from_text(failed["scene"])
    return Program(checked_task(failed["task"]), failed["policy"], open_loop, [scene] * request.count)
