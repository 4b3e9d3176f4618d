"""The Runner service's methods."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from vital.episodes.episode import Header
from vital.errors import VitalError
from vital.twin.operator import ScriptedOperator
from vital.twin.script import Script
from vital.wire.bus import Publisher, no_bus
from vital.wire.checked import checked_task, invalid_as
from vital.wire.policy_client import PolicyClient
from vital.wire.recorder_client import RecorderClient
from vital.wire.robot_client import RobotClient
from vital.wire.rpc import StatusError
from vital.wire.stack import Stack
from vital.wire.v1 import runner_pb2 as pb
from vital.workflows import limits
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.task import Task
from vital_runner.controllers import HandsController, PolicyController
from vital_runner.takes import CutShortError, Stage

_TAKES = 10  # scenes tried for one demonstration
_SCRIPT_FORESIGHT = 18  # ticks; a script does not react to what it sees while the arms are fast
_CONNECTING_S = 5.0
_HANDOVER_S = 2.0  # in which a run that has just been cancelled is saved


class RunnerServicer:
    def __init__(self, stack: Stack, publisher: Publisher) -> None:
        self._stack, self._publisher = stack, publisher
        self._busy = threading.Lock()
        self._stage: Stage | None = None

    def Run(self, request: pb.RunRequest, context: grpc.ServicerContext) -> Iterator[pb.RunOutcome]:
        task, open_loop = _task(request), request.open_loop
        with self._staged(f"the runner, running {task.name}", context) as stage, PolicyClient(self._stack) as client:
            policy = client.describe(task.text, policy=request.policy).policy
            header = _header(task, request.seed, origin="policy", policy=policy, open_loop=open_loop)
            for index in range(request.count):
                scene = draw_scene(task, stream(Purpose.EVALUATION, request.seed, index))
                with stage.take(header, task, scene, keep_failure=True) as take:
                    controller = PolicyController(client, take.cell, policy, open_loop=open_loop)
                    failure = take.run(controller)
                    # With nothing knocked over or hit, the policy's own reason says more than the unmet goal.
                    telling = failure in (None, "toppled", "robot_collision")
                    take.failure = failure if telling else controller.gave_up or failure
                yield pb.RunOutcome(
                    episode=take.episode,
                    failure=take.failure or "",
                    detail=take.cell.refusal or "",
                    policy=policy,
                    missed=take.missed,
                )

    def Demonstrate(self, request: pb.DemonstrateRequest, context: grpc.ServicerContext) -> Iterator[pb.RunOutcome]:
        task = _task(request)
        with invalid_as("script"):
            script = Script.model_validate_json(request.script or "{}")
        with self._staged(f"the runner, demonstrating {task.name}", context) as stage:
            if not self._publisher.ready(_CONNECTING_S):
                raise StatusError(grpc.StatusCode.ABORTED, str(no_bus(self._stack)))
            for turn in range(request.count):
                yield self._demonstration(stage, task, script, request.seed, turn)

    def shut_down(self) -> None:
        """Returns once the run under way has been stopped and saved."""
        while not self._busy.acquire(timeout=0.05):
            if stage := self._stage:
                stage.cancel(CutShortError("interrupted", "the runner is shutting down"))

    def _demonstration(self, stage: Stage, task: Task, script: Script, seed: int, turn: int) -> pb.RunOutcome:
        rng, header = stream(Purpose.DEMONSTRATION, seed, turn), _header(task, seed, origin="scripted")
        causes: Counter[str] = Counter()
        for _ in range(_TAKES):
            operator, scene = ScriptedOperator(task, script, turn, rng), draw_scene(task, rng)
            with stage.take(header, task, scene, keep_failure=False, foresight=_SCRIPT_FORESIGHT) as take:
                hands = HandsController(operator, take.cell, self._publisher)
                take.failure = take.run(hands, hands.clock) or (None if hands.has_gripped else "already_done")
            if not take.failure:
                return pb.RunOutcome(episode=take.episode, missed=take.missed)
            causes[operator.gave_up or take.failure] += 1
        found = ", ".join(f"{cause.replace('_', ' ')}: {number}" for cause, number in causes.most_common())
        raise StatusError(
            grpc.StatusCode.ABORTED,
            f"the scripted operator failed {task.name} {_TAKES} times in a row ({found}); "
            "see `vital tasks check`, or show it another grasp with --script",
        )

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


def _header(task: Task, seed: int, **fields: object) -> Header:
    return Header.model_validate({"task": task.name, "seed": seed, "cell": task.cell.identity, **fields})
