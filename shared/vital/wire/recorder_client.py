"""Asking the recorder to start, keep, discard and relabel episodes."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from vital.episodes.convert import scene_text
from vital.episodes.episode import Header
from vital.errors import VitalError
from vital.wire.rpc import Connection
from vital.wire.stack import Stack
from vital.wire.v1 import recorder_pb2 as pb
from vital.wire.v1.recorder_pb2_grpc import RecorderStub
from vital.world.state import Scene
from vital.world.task import Task

_PATIENCE_S = 15.0
_SIGNS_OF_LIFE = 15  # in that time
_STORING_S = 120.0  # an episode with images can be gigabytes


@dataclass(frozen=True)
class Recording:
    episode: str | None
    messages: dict[str, int]  # by topic
    missed: dict[str, int]
    problem: str | None  # why the last episode ended by itself, or why none can start


class RecorderClient:
    """While its episode is open it shows the recorder that it is alive. Close it, or use it in a `with`."""

    def __init__(self, stack: Stack, patience: float = _PATIENCE_S) -> None:
        self._connection = Connection(stack, "recorder")
        self._stub = RecorderStub(self._connection.channel)
        self._patience = patience
        self._open: dict[str, tuple[threading.Event, threading.Thread]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """An episode that is still open is soon ended by the recorder, and kept as an interrupted one."""
        for episode in list(self._open):
            self._let_go(episode)
        self._connection.channel.close()

    def start(self, header: Header, task: Task, scene: Scene) -> str:
        """The new episode's id. Whatever is published from now on is recorded."""
        request = pb.StartRequest(
            header=header.model_dump_json(), task=task.text, scene=scene_text(scene), patience=self._patience
        )
        episode: str = self._connection.call(self._stub.Start, request, _STORING_S).episode
        ended = threading.Event()
        thread = threading.Thread(target=self._keep_alive, args=(episode, ended), daemon=True)
        self._open[episode] = ended, thread
        thread.start()
        return episode

    def stop(self, episode: str, failure: str | None = None, *, corrected: bool = False) -> Recording:
        request = pb.StopRequest(episode=episode, failure=failure or "", corrected=corrected)
        try:
            return self._call(self._stub.Stop, request)
        finally:
            self._let_go(episode)

    def discard(self, episode: str) -> Recording:
        try:
            return self._call(self._stub.Discard, pb.DiscardRequest(episode=episode))
        finally:
            self._let_go(episode)

    def relabel(self, episode: str, failure: str | None) -> Recording:
        return self._call(self._stub.Relabel, pb.RelabelRequest(episode=episode, failure=failure or ""))

    def status(self, timeout: float = 10.0) -> Recording:
        return self._call(self._stub.Status, pb.RecorderStatusRequest(), timeout)

    def _call(self, method: Any, request: Any, timeout: float = _STORING_S) -> Recording:
        reply = self._connection.call(method, request, timeout)
        return Recording(reply.episode or None, dict(reply.messages), dict(reply.missed), reply.problem or None)

    def _keep_alive(self, episode: str, ended: threading.Event) -> None:
        while not ended.wait(self._patience / _SIGNS_OF_LIFE):
            with suppress(VitalError):  # `stop` will say what became of the episode.
                if self._call(self._stub.Status, pb.RecorderStatusRequest(episode=episode), 2.0).episode != episode:
                    return

    def _let_go(self, episode: str) -> None:
        if episode in self._open:
            ended, thread = self._open.pop(episode)
            ended.set()
            thread.join()
