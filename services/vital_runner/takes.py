"""One recorded run on the live cell: the lease, a fresh scene, the recorder, and the verdict."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from grpc import StatusCode

from vital.control.rollout import Clock, Controller
from vital.episodes.episode import HOLE, Header, has_hole
from vital.errors import VitalError
from vital.twin.trial import judged_run
from vital.wire import topics
from vital.wire.recorder_client import RecorderClient
from vital.wire.remote_cell import RemoteCell
from vital.wire.robot_client import Lease, RobotClient
from vital.wire.rpc import StatusError
from vital.wire.service import log
from vital.world.state import LEAD, Scene
from vital.world.task import Task

_WATCH_S = 0.25  # between questions to the recorder
_ANSWER_S = 3.0
_BRAKING_S = _CONNECTING_S = 10.0  # at the very most


class CutShortError(StatusError):
    """A run was ended from outside. The cause is what its episode is marked with."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(StatusCode.ABORTED, message)
        self.cause = cause


@dataclass
class Take:
    """Whoever runs it sets `failure` and `corrected`."""

    cell: RemoteCell
    episode: str
    failure: str | None = "interrupted"
    corrected: bool = False
    missed: int = 0  # by the recorder

    def run(self, controller: Controller, clock: Clock = lambda: None) -> str | None:
        return judged_run(self.cell, self.cell, controller, clock)


class Stage:
    """The takes of one request, one after another, until any thread cancels them."""

    def __init__(self, robot: RobotClient, recorder: RecorderClient, holder: str) -> None:
        self._robot, self._recorder, self._holder = robot, recorder, holder
        self._lease: Lease | None = None
        self._cancelled: CutShortError | None = None

    def cancel(self, why: CutShortError) -> None:
        """The arms stop at once, whatever the run is waiting for."""
        self._cancelled = self._cancelled or why
        if lease := self._lease:
            lease.abort(self._cancelled)

    @contextmanager
    def take(
        self, header: Header, task: Task, scene: Scene, *, keep_failure: bool, foresight: int = LEAD
    ) -> Iterator[Take]:
        """Nothing moves until the recorder records, and nothing goes on moving once it has stopped."""
        self._require_recorder()
        with self._robot.lease(self._holder) as self._lease:
            if self._cancelled:
                raise self._cancelled
            cell = RemoteCell(self._lease, task, scene, foresight)
            take = Take(cell, self._recorder.start(header, task, scene))
            try:
                self._await_recording()
                with self._watching(take.episode):
                    yield take
            except VitalError as error:
                raise self._cut_short(take, error, keep=keep_failure) from None
            except Exception:
                self._cut_short(take, VitalError("the runner failed"), keep=keep_failure)
                raise
            if cell.refusal:
                self._await_rest()
            if not (keep_failure or take.failure) and has_hole(self._recorder.status().missed):
                take.failure = HOLE
            self._close(take, keep=keep_failure or not take.failure)

    def _require_recorder(self) -> None:
        """Before the scene is replaced, which would spoil another's episode."""
        if episode := self._recorder.status().episode:
            raise StatusError(StatusCode.FAILED_PRECONDITION, f"the recorder is busy with {episode}; try again soon")

    def _await_recording(self) -> None:
        """The robot may still be finding a bus that has only just come up."""
        deadline = time.monotonic() + _CONNECTING_S
        while not self._recorder.status().messages.get(topics.STATE.name):
            if time.monotonic() > deadline:
                raise VitalError("the recorder hears nothing from the robot on the bus; see `vital status`")
            time.sleep(0.02)

    @contextmanager
    def _watching(self, episode: str) -> Iterator[None]:
        ended = threading.Event()

        def watch() -> None:
            while not ended.wait(_WATCH_S):
                try:
                    status = self._recorder.status(_ANSWER_S)
                    problem = None if status.episode == episode else status.problem or "the episode was closed"
                except VitalError as error:
                    problem = str(error)
                if problem and not ended.is_set():
                    self.cancel(CutShortError("recording_stopped", f"recording has stopped: {problem}"))
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    def _cut_short(self, take: Take, error: VitalError, *, keep: bool) -> CutShortError:
        assert self._lease
        self._lease.abort(error)
        why = self._lease.ended
        if isinstance(why, CutShortError):
            take.failure = why.cause
        elif isinstance(why, StatusError) and why.code == StatusCode.ABORTED:
            take.failure = "stopped"
        else:
            take.failure = "interrupted"
        self._await_rest()
        try:
            self._close(take, keep=keep)
        except VitalError as trouble:
            log.warning("episode not closed", episode=take.episode, cause=str(trouble))
            return CutShortError(take.failure, f"{why}; the recorder keeps what it has of {take.episode}")
        return CutShortError(take.failure, f"{why}; the run is saved as {take.episode}" if keep else str(why))

    def _await_rest(self) -> None:
        """So that the braking is recorded too."""
        deadline = time.monotonic() + _BRAKING_S
        with suppress(VitalError):
            while time.monotonic() < deadline:
                if not (status := self._robot.status(_ANSWER_S)).moving and status.holder != self._holder:
                    return
                time.sleep(0.02)

    def _close(self, take: Take, *, keep: bool) -> None:
        if keep:
            stored = self._recorder.stop(take.episode, take.failure, corrected=take.corrected)
            take.missed = sum(stored.missed.values())
        else:
            self._recorder.discard(take.episode)
        details = {"failure": take.failure, "refusal": take.cell.refusal, "rejoins": take.cell.rejoins}
        log.info("run kept" if keep else "run discarded", episode=take.episode, **details)
