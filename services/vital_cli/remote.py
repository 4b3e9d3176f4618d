"""Requests and `vital jobs` against a stack, shown as if they ran here."""

import json
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path, PurePosixPath

from grpc import StatusCode

from vital.errors import VitalError
from vital.generate.interrupts import interrupts_deferred
from vital.home import workspace_root
from vital.store.files import write_atomically
from vital.store.workspace import Workspace
from vital.wire.connected import connected_stack
from vital.wire.rpc import MAX_REQUEST_BYTES, StatusError
from vital.wire.stack import Stack
from vital.wire.trainer_client import TrainerClient
from vital.wire.v1.trainer_pb2 import Job
from vital.workflows.progress import Advance, bar, say
from vital.workflows.request import LongRequest, Request, Result

PATIENCE_S = 120.0  # for a trainer that restarts while its job is watched

_GONE = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED)


def send(stack: Stack, command: str, request: Request, *, detach: bool) -> Result:
    arguments = request.model_dump_json()
    if len(arguments.encode()) > MAX_REQUEST_BYTES - 100:
        raise VitalError(
            f"this request is over the stack's limit of {MAX_REQUEST_BYTES >> 20} MiB; simplify its meshes"
        )
    with TrainerClient(stack) as client:
        if not isinstance(request, LongRequest):
            result, messages = client.ask(command, arguments)
            for message in messages:
                say(message)
            return _with_report(client, result)
        job = None
        try:
            with interrupts_deferred():  # or a job could be left running that the user never heard of
                job = client.submit(command, arguments)
            return {"job": job} if detach else _follow(client, job)[1]
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_cancelled(client, job) if job else "nothing was queued") from None


def jobs(args: Namespace) -> Result:
    """Sets `args.shown_as` to the command whose result this is."""
    action = args.action or "list"
    if not (stack := connected_stack()):
        raise VitalError(
            "jobs belong to a stack, and none is running; start one with `vital up` or `docker compose up`"
        )
    with TrainerClient(stack) as client:
        if action == "list":
            return {"jobs": client.jobs()}
        args.id = args.id.encode(errors="replace").decode()  # A shell can pass bytes that are not text.
        if action == "cancel":
            client.cancel(args.id)
            return {"cancelled": args.id}
        if action == "remove":
            client.remove(args.id)
            return {"removed": [args.id]}
        try:
            if action == "resume":
                client.resume(args.id)
                if args.detach:
                    return {"job": args.id}
            args.shown_as, result = _follow(client, args.id)
        except KeyboardInterrupt:
            goes_on = f"{args.id} goes on; `vital jobs cancel {args.id}` stops it"
            raise KeyboardInterrupt(goes_on if action == "watch" else _cancelled(client, args.id)) from None
        return result


def _cancelled(client: TrainerClient, job: str) -> str:
    """Ctrl-C stops the command that began a job, as it does with no stack. Gives what became of the job."""
    try:
        client.cancel(job)
    except (VitalError, KeyboardInterrupt) as error:
        return f"{job} was not cancelled ({str(error) or 'interrupted again'}); see `vital jobs`"
    return f"{job} is cancelled; finished work is kept, and `vital jobs resume {job}` goes on from there"


def _follow(client: TrainerClient, item: str) -> tuple[str, Result]:
    """The job's command and result, once it is done."""
    with closing(_Display()) as display:
        for job in _updates(client, item):
            display.show(job)
    if job.state == "done":
        return job.command, _with_report(client, json.loads(job.result))
    raise VitalError(job.error or f"{item} was cancelled; `vital jobs resume {item}` goes on from its finished work")


def _updates(client: TrainerClient, item: str) -> Iterator[Job]:
    seen, deadline = False, None
    while True:
        try:
            for job in client.watch(item):
                seen, deadline = True, None
                yield job
        except StatusError as error:
            if error.code not in _GONE or not seen:
                raise
            if deadline is None:
                say(f"Lost the trainer. {item} goes on once it is back; waiting for that.")
                deadline = time.monotonic() + PATIENCE_S
            if time.monotonic() > deadline:
                raise VitalError(f"{error}; {item} then goes on, and `vital jobs watch {item}` shows it") from None
            time.sleep(0.3)
        else:
            return


class _Display:
    """Says each of a job's messages once, and keeps its bars up to date."""

    def __init__(self) -> None:
        self._shown, self._ahead, self._named = 0, 0, False
        self._bars: dict[int, tuple[ExitStack, Advance, int]] = {}

    def show(self, job: Job) -> None:
        if job.ahead and job.ahead != self._ahead:
            say(f"{job.id} waits for {job.ahead} earlier job{'s' * (job.ahead > 1)}; see `vital jobs`.")
        self._ahead = job.ahead
        if len(job.steps) < self._shown:  # It was cancelled and resumed between two looks.
            self.close()
            self._shown, self._bars = 0, {}
        for number, step in enumerate(job.steps):
            if number >= self._shown:
                self._shown = number + 1
                if not step.unit:
                    say(step.text)
                    continue
                if not self._named:
                    say(f"Job {job.id} in the stack:")
                self._named, life = True, ExitStack()
                self._bars[number] = life, life.enter_context(bar(step.text, step.total, step.unit)), 0
            if number in self._bars:
                life, advance, done = self._bars.pop(number)
                advance(max(step.done - done, 0))
                if step.closed:
                    life.close()
                else:
                    self._bars[number] = life, advance, max(step.done, done)

    def close(self) -> None:
        for life, _, _ in self._bars.values():
            life.close()


def _with_report(client: TrainerClient, result: Result) -> Result:
    """With the path of a report in the stack replaced by that of a copy here."""
    for key in ("report", "path"):
        if (remote := PurePosixPath(result.get(key) or "")).suffix == ".html":
            result[key] = str(_fetched(client, remote.stem))
    return result


def _fetched(client: TrainerClient, item: str) -> Path:
    page, shared = client.report(item), Workspace(workspace_root()).path("reports", item)
    if shared.is_file() and shared.read_bytes() == page:  # The stack runs on this workspace.
        return shared
    write_atomically(copy := workspace_root() / "fetched" / shared.name, page)
    return copy
