"""`vital status`: everything is asked at once, so that a stack that is down costs one time-out in all."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

import grpc

from vital.errors import VitalError
from vital.home import workspace_root
from vital.wire import connected
from vital.wire.bus import topic_rates
from vital.wire.health import GRPC_SERVICES, require_healthy
from vital.wire.recorder_client import RecorderClient
from vital.wire.robot_client import RobotClient
from vital.wire.rpc import StatusError
from vital.wire.stack import Stack
from vital.wire.topics import TOPICS
from vital.wire.trainer_client import TrainerClient

_TIMEOUT_S = 2.0
_LISTEN_S = 1.0
_START = "start one with `vital up`, or with `docker compose up` and then `vital connect`"
_LOGS = "`docker compose logs NAME`, or the terminal of `vital up`, says why"

Json = dict[str, Any]


def status() -> Json:
    stack, chooser = connected.find_stack()
    if not stack:
        remedy = "a stack seems to be running here: use it with `vital connect`" if connected.stray() else _START
        return {"connected": False, "healthy": False, "workspace": str(workspace_root()), "remedy": remedy}
    questions: dict[str, Callable[[], Any]] = {
        **{name: partial(require_healthy, stack, name, _TIMEOUT_S) for name in GRPC_SERVICES},
        "bus": partial(topic_rates, stack, _LISTEN_S, _TIMEOUT_S),
        **{ask.__name__.strip("_"): partial(ask, stack) for ask in (_redis, _cell, _recording, _jobs, _workers)},
    }
    with ThreadPoolExecutor(len(questions)) as pool:
        outcomes = dict(zip(questions, pool.map(_attempt, questions.values()), strict=True))
    answers = {name: None if isinstance(outcome, VitalError) else outcome for name, outcome in outcomes.items()}

    services = {name: _service(outcomes[name]) for name in (*GRPC_SERVICES, "bus")}
    services["redis"] = _service(outcomes["redis"]) if services["trainer"]["healthy"] else _UNKNOWN
    for kind in ("augment", "validate"):
        joined = any(worker["kind"] == kind for worker in answers["workers"] or [])
        state = {"healthy": joined, "state": "up" if joined else "none has joined"}
        services[kind] = _UNKNOWN if answers["workers"] is None else state
    return {
        "connected": True,
        "healthy": all(service["healthy"] for service in services.values()),
        "host": stack.host,
        "port": stack.first_port,
        "chosen_by": chooser,
        "services": services,
        "topics": {name: heard | {"nominal": TOPICS[name].rate} for name, heard in (answers["bus"] or {}).items()},
        **{name: answers[name] for name in ("cell", "recording", "workers", "jobs")},
        "remedy": _remedy(services, answers["cell"]),
    }


_UNKNOWN = {"healthy": False, "state": "unknown without the trainer"}
_REFUSED = "refuses the secret"


def _attempt(question: Callable[[], Any]) -> Any:
    try:
        return question()
    except VitalError as error:
        return error


def _service(outcome: object) -> Json:
    if not isinstance(outcome, VitalError):
        return {"healthy": True, "state": "up"}
    states = {grpc.StatusCode.UNAUTHENTICATED: _REFUSED, grpc.StatusCode.DEADLINE_EXCEEDED: "does not answer"}
    return {"healthy": False, "state": states.get(outcome.code, "down") if isinstance(outcome, StatusError) else "down"}


def _remedy(services: dict[str, Json], cell: Json | None) -> str | None:
    failing = [name for name, service in services.items() if not service["healthy"] and service != _UNKNOWN]
    if any(service["state"] == _REFUSED for service in services.values()):
        return "this is another stack than the one that you connected to, or its secret is new: run `vital connect`"
    if not any(service["healthy"] for service in services.values()):
        return "start the stack with `docker compose up` or `vital up`, or work locally after `vital disconnect`"
    if failing:
        return f"not working: {', '.join(failing)}; {_LOGS}"
    return "clear the stop with `vital stop --clear`" if cell and cell["stopped"] else None


def _redis(stack: Stack) -> None:
    """Compose does not publish Redis, so the trainer is asked."""
    with TrainerClient(stack) as trainer:
        trainer.require_healthy(_TIMEOUT_S, "redis")


def _cell(stack: Stack) -> Json:
    with RobotClient(stack) as robot:
        return asdict(robot.status(_TIMEOUT_S))


def _recording(stack: Stack) -> Json:
    with RecorderClient(stack) as recorder:
        return asdict(recorder.status(_TIMEOUT_S))


def _jobs(stack: Stack) -> list[Json]:
    with TrainerClient(stack) as trainer:
        return trainer.jobs(_TIMEOUT_S)


def _workers(stack: Stack) -> list[Json]:
    with TrainerClient(stack) as trainer:
        return trainer.workers(_TIMEOUT_S)
