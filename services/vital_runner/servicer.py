"""The Runner service's methods."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import grpc

from vital.episodes.episode import Header
from vital.errors import VitalError
from vital.policy.run import telling_cause
from vital.twin.demonstrate import Operator
from vital.twin.retakes import NoGoodTakeError, first_good_take
from vital.twin.script import Script
from vital.wire import topics
from vital.wire.bus import Publisher, Subscriber, no_bus
from vital.wire.checked import checked_task, invalid_as
from vital.wire.policy_client import PolicyClient
from vital.wire.recorder_client import RecorderClient
from vital.wire.robot_client import RobotClient
from vital.wire.rpc import StatusError
from vital.wire.stack import Stack
from vital.wire.v1 import runner_pb2 as pb
from vital.workflows import limits
from vital.world.state import Scene
from vital.world.task import Task
from vital_runner.controllers import CorrectedController, HandsController, PolicyController
from vital_runner.person import Person
from vital_runner.program import program_of
from vital_runner.takes import CutShortError, Stage, Take

_SCRIPT_FORESIGHT = 18  # ticks; a script does not react to what it sees while the arms are fast
_CONNECTING_S = 5.0
_HANDOVER_S = 2.0  # in which a run that has just been cancelled is saved


class RunnerServicer:
    def __init__(self, stack: Stack, publisher: Publisher) -> None:
        self._stack, self._publisher = stack, publisher
        self._busy = threading.Lock()
        self._stage: Stage | None = None

    def Run(self, request: pb.RunRequest, context: grpc.ServicerContext) -> Iterator[pb.RunOutcome]:
        task = _task(request)
        with self._staged(f"the runner, running {task.name}", context) as stage, PolicyClient(self._stack) as client:
            program = program_of(request, task, self._stack)
            policy = client.describe(program.task.text, policy=program.policy).policy
            parent = request.episode if request.episode and request.correct else None
            fields = {"origin": "policy", "policy": policy, "open_loop": program.open_loop, "parent": parent}
            header = _header(program.task, request.seed, **fields)
            for scene in program.scenes:
                yield self._run(stage, client, header, program.task, scene, correct=request.correct)

    def Demonstrate(self, request: pb.DemonstrateRequest, context: grpc.ServicerContext) -> Iterator[pb.RunOutcome]:
        task = _task(request)
        with invalid_as("script"):
            script = Script.model_validate_json(request.script or "{}")
        with self._staged(f"the runner, demonstrating {task.name}", context) as stage:
            self._require_bus()
            perform = partial(self._demonstration, stage, _header(task, request.seed, origin="scripted"), task)
            for turn in range(request.count):
                try:
                    yield first_good_take(task, script, request.seed, turn, perform)
                except NoGoodTakeError as error:
                    raise StatusError(grpc.StatusCode.ABORTED, str(error)) from None

    def shut_down(self) -> None:
        """Returns once the run under way has been stopped and saved."""
        while not self._busy.acquire(timeout=0.05):
            if stage := self._stage:
                stage.cancel(CutShortError("interrupted", "the runner is shutting down"))

    def _run(
        self, stage: Stage, client: PolicyClient, header: Header, task: Task, scene: Scene, *, correct: bool
    ) -> pb.RunOutcome:
        with (
            self._person(task) if correct else nullcontext() as person,
            stage.take(header, task, scene, keep_failure=True) as take,
        ):
            pilot = PolicyController(client, take.cell, task, header.policy or "", open_loop=header.open_loop)
            if person:
                blend = CorrectedController(task, pilot, person, take, self._publisher)
                failure = take.run(blend, blend.feed.clock)
            else:
                failure = take.run(pilot)
            take.failure = telling_cause(failure, pilot.gave_up)
        return _outcome(take, header)

    def _demonstration(
        self, stage: Stage, header: Header, task: Task, scene: Scene, operator: Operator
    ) -> tuple[pb.RunOutcome, str | None]:
        with stage.take(header, task, scene, keep_failure=False, foresight=_SCRIPT_FORESIGHT) as take:
            hands = HandsController(task, operator, take.cell, self._publisher)
            take.failure = take.run(hands, hands.feed.clock) or (None if hands.has_gripped else "already_done")
        return _outcome(take, header), take.failure

    @contextmanager
    def _person(self, task: Task) -> Iterator[Person]:
        self._require_bus()
        with Subscriber(self._stack, [topics.INPUT]) as bus:
            person = Person(len(task.cell.arms), lambda timeout: [message for _, message in bus.receive(timeout)])
            if not person.arrives(_CONNECTING_S):
                words = (
                    f"nobody's hands are on {topics.INPUT.name}, with a pose for each of {len(task.cell.arms)} arms; "
                    "start an operator's device, and keep a hand in its view"
                )
                raise StatusError(grpc.StatusCode.FAILED_PRECONDITION, words)
            yield person

    def _require_bus(self) -> None:
        if not self._publisher.ready(_CONNECTING_S):
            raise StatusError(grpc.StatusCode.ABORTED, str(no_bus(self._stack)))

    @contextmanager
    def _staged(self, holder: str, context: grpc.ServicerContext) -> Iterator[Stage]:
        if not self._busy.acquire(timeout=_HANDOVER_S):
            words = "another run is under way; wait for it to finish, or run `vital stop`"
            raise StatusError(grpc.StatusCode.FAILED_PRECONDITION, words)
        try:
            with RobotClient(self._stack) as robot, RecorderClient(self._stack) as recorder:
                self._stage = stage = Stage(robot, recorder, holder.encode("ascii", "backslashreplace").decode())
                cancelled = CutShortError("cancelled", "the run was cancelled")
                if not context.add_callback(lambda: stage.cancel(cancelled)):
                    raise cancelled
                yield stage
        except StatusError as error:
            # Passed on as they are, these would tell the client that it is the runner that cannot be reached.
            if error.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise StatusError(grpc.StatusCode.ABORTED, str(error)) from None
            raise
        finally:
            self._busy.release()


def _task(request: pb.RunRequest | pb.DemonstrateRequest) -> Task:
    if request.count not in limits.DEMOS:
        raise VitalError(f"count is {request.count}, not from 1 to {limits.DEMOS[-1]}")
    return checked_task(request.task)


def _outcome(take: Take, header: Header) -> pb.RunOutcome:
    return pb.RunOutcome(
        episode=take.episode,
        failure=take.failure or "",
        detail=take.cell.refusal or "",
        policy=header.policy or "",
        missed=take.missed,
        corrected=take.corrected,
    )


def _header(task: Task, seed: int, **fields: object) -> Header:
    return Header.model_validate({"task": task.name, "seed": seed, "cell": task.cell.identity, **fields})
