"""The trainer's client: a stack's workspace, jobs and workers."""

import json
from collections.abc import Iterator
from typing import Any, Self

from vital.wire.rpc import Connection
from vital.wire.stack import Stack
from vital.wire.v1 import trainer_pb2 as pb
from vital.wire.v1.trainer_pb2_grpc import TrainerStub

_SLOW_S = 300.0  # indexing every episode anew, or deleting a large dataset


class TrainerClient(Connection):
    def __init__(self, stack: Stack) -> None:
        super().__init__(stack, "trainer")
        self._stub: Any = TrainerStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def ask(self, command: str, arguments: str) -> tuple[dict[str, Any], list[str]]:
        """The result of a quick request, and what it had to tell the user."""
        reply = self.call(self._stub.Ask, pb.WorkspaceRequest(command=command, arguments=arguments), _SLOW_S)
        return json.loads(reply.result), list(reply.messages)

    def submit(self, command: str, arguments: str) -> str:
        """Queue a long request. Gives the job's id."""
        return str(self.call(self._stub.Submit, pb.WorkspaceRequest(command=command, arguments=arguments), _SLOW_S).id)

    def jobs(self, timeout: float = 30.0) -> list[dict[str, Any]]:
        """Each with `id`, `command`, `task`, `state`, `created`, `progress` and `error`, in the order of the queue."""
        keys = ("id", "command", "task", "state", "created", "progress", "error")
        jobs = self.call(self._stub.ListJobs, pb.ListJobsRequest(), timeout).jobs
        return [{key: getattr(job, key) or None for key in keys} for job in jobs]

    def workers(self, timeout: float = 10.0) -> list[dict[str, Any]]:
        """Those that have joined, each with `id`, `kind`, `cpus` and `address`."""
        workers = self.call(self._stub.ListWorkers, pb.ListWorkersRequest(), timeout).workers
        return [{key: getattr(worker, key) for key in ("id", "kind", "cpus", "address")} for worker in workers]

    def watch(self, job: str) -> Iterator[pb.Job]:
        return self.stream(self._stub.WatchJob, pb.JobId(id=job))

    def cancel(self, job: str) -> None:
        self.call(self._stub.CancelJob, pb.JobId(id=job), 30.0)

    def resume(self, job: str) -> None:
        self.call(self._stub.ResumeJob, pb.JobId(id=job), 30.0)

    def remove(self, job: str) -> None:
        self.call(self._stub.RemoveJob, pb.JobId(id=job), 30.0)

    def report(self, item: str) -> bytes:
        return bytes(self.call(self._stub.FetchReport, pb.ReportId(id=item), _SLOW_S).html)
