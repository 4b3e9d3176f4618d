"""The methods of trainer.proto."""

import json
import threading
import time
from collections.abc import Iterator

from grpc import ServicerContext, StatusCode

from vital.errors import VitalError, in_one_line
from vital.store.jobs import UNFINISHED
from vital.wire.rpc import StatusError
from vital.wire.v1 import trainer_pb2 as pb
from vital.workflows.progress import Listener, heard_by
from vital.workflows.request import LongRequest
from vital.workflows.requests import parse, perform
from vital.workflows.site import Site
from vital_trainer.board import Board
from vital_trainer.head import Head

MOST_WATCHERS = 48  # Each holds a thread, and some must stay free to cancel a job.

_WATCH_PERIOD_S = {"running": 0.1, "queued": 0.3}


class _Messages(Listener):
    def __init__(self) -> None:
        self.said: list[str] = []

    def say(self, text: str) -> None:
        self.said.append(text)


class Trainer:
    def __init__(self, site: Site, board: Board, head: Head) -> None:
        self._site, self._board, self._head = site, board, head
        self._seats = threading.Semaphore(MOST_WATCHERS)

    def Ask(self, request: pb.WorkspaceRequest, _: ServicerContext) -> pb.WorkspaceReply:
        if isinstance(parsed := parse(request.command, request.arguments), LongRequest):
            raise VitalError(f"{request.command} runs as a job; send it to Submit")
        try:
            with heard_by(messages := _Messages()):
                return pb.WorkspaceReply(result=json.dumps(perform(parsed, self._site)), messages=messages.said)
        except OSError as error:
            raise StatusError(StatusCode.FAILED_PRECONDITION, in_one_line(error)) from error

    def Submit(self, request: pb.WorkspaceRequest, _: ServicerContext) -> pb.Job:
        if not isinstance(parsed := parse(request.command, request.arguments), LongRequest):
            raise VitalError(f"{request.command} is not a job; send it to Ask")
        return self._job(self._board.submit(request.command, parsed.task_name, request.arguments))

    def ListJobs(self, _: pb.ListJobsRequest, __: ServicerContext) -> pb.JobList:
        jobs = pb.JobList()
        for row in self._board.rows():
            if "unreadable" in row:
                jobs.jobs.add(id=row["id"], state="unreadable", error=row["unreadable"])
            else:
                jobs.jobs.add(**{key: value for key, value in row.items() if key != "turn"})
        return jobs

    def WatchJob(self, request: pb.JobId, context: ServicerContext) -> Iterator[pb.Job]:
        if not self._seats.acquire(blocking=False):
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, f"{MOST_WATCHERS} are watching jobs already; try later")
        if not context.add_callback(self._seats.release):
            self._seats.release()
        sent = None
        while context.is_active():
            if (job := self._job(request.id)) != sent:
                yield (sent := job)
            if job.state not in UNFINISHED:
                return
            time.sleep(_WATCH_PERIOD_S[job.state])

    def CancelJob(self, request: pb.JobId, _: ServicerContext) -> pb.Job:
        self._board.cancel(request.id)
        return self._job(request.id)

    def ResumeJob(self, request: pb.JobId, _: ServicerContext) -> pb.Job:
        self._board.resume(request.id)
        return self._job(request.id)

    def RemoveJob(self, request: pb.JobId, _: ServicerContext) -> pb.JobId:
        self._board.remove(request.id)
        return request

    def ListWorkers(self, _: pb.ListWorkersRequest, __: ServicerContext) -> pb.WorkerList:
        return pb.WorkerList(workers=[pb.Worker(**worker) for worker in self._head.workers])

    def FetchReport(self, request: pb.ReportId, _: ServicerContext) -> pb.Report:
        try:
            kind = self._site.workspace.find(request.id[:256], ("reports",))
        except VitalError as error:
            raise StatusError(StatusCode.NOT_FOUND, str(error)) from None
        return pb.Report(html=self._site.workspace.path(kind, request.id).read_bytes())

    def _job(self, item: str) -> pb.Job:
        job = self._board.get(item)
        return pb.Job(
            id=item,
            **{key: value for key, value in job.row().items() if key != "turn"},
            steps=[pb.JobStep(**step.model_dump()) for step in job.steps],
            result=json.dumps(job.result) if job.state == "done" else "",
            ahead=self._board.ahead_of(item) if job.state == "queued" else 0,
        )
