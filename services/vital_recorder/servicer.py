"""The recorder's gRPC methods: each request is checked here, before anything is written."""

import math
from collections.abc import Callable
from dataclasses import asdict
from typing import TypeVar

from pydantic import ValidationError

from vital.episodes.convert import scene_from_text
from vital.episodes.episode import Header
from vital.episodes.labels import checked_failure
from vital.errors import VitalError
from vital.wire.recorder_client import Recording
from vital.wire.v1 import recorder_pb2 as pb
from vital.world.task import task_from_text
from vital_recorder.recorder import Recorder
from vital_recorder.session import Ending

T = TypeVar("T")


class RecorderServicer:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def Start(self, request: pb.StartRequest, _: object) -> pb.Recording:
        header = _parsed("header", Header.model_validate_json, request.header)
        task, scene = _parsed("task", task_from_text, request.task), _parsed("scene", scene_from_text, request.scene)
        if header.task != task.name:
            raise VitalError(f"the header is of the task {header.task!r}, but the task is {task.name!r}")
        if set(scene.poses) != set(task.objects) or len(scene.joints) != len(task.cell.arms):
            raise VitalError(f"the scene must place {', '.join(task.objects)} and {len(task.cell.arms)} arms")
        if not 0 <= request.patience < math.inf:
            raise VitalError(f"patience is {request.patience}, not a number of seconds")
        return _reply(self._recorder.start(header, task, scene, request.patience))

    def Stop(self, request: pb.StopRequest, _: object) -> pb.Recording:
        ending = Ending(checked_failure(request.failure), corrected=request.corrected)
        return _reply(self._recorder.end(request.episode, ending))

    def Discard(self, request: pb.DiscardRequest, _: object) -> pb.Recording:
        return _reply(self._recorder.end(request.episode, Ending(discarded=True)))

    def Relabel(self, request: pb.RelabelRequest, _: object) -> pb.Recording:
        return _reply(self._recorder.relabel(request.episode, checked_failure(request.failure)))

    def Status(self, request: pb.RecorderStatusRequest, _: object) -> pb.Recording:
        return _reply(self._recorder.status(request.episode))


def _reply(recording: Recording) -> pb.Recording:
    return pb.Recording(**asdict(recording))


def _parsed(name: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValidationError as error:
        first = error.errors()[0]
        raise VitalError(f"the {name} is not valid: {' '.join([*map(str, first['loc']), first['msg']])}") from None
    except (ValueError, RecursionError) as error:
        raise VitalError(f"the {name} is not valid: {error}") from None
