"""The jobs and their states. Each change of state is in the job's file before anyone is told of it."""

import threading
import time
from contextlib import suppress
from typing import Any

from grpc import StatusCode

from vital.errors import VitalError, unknown_name
from vital.store.catalog import Catalog
from vital.store.index import Row
from vital.store.jobs import UNFINISHED, JobRecord, Step, job_path, read_job, write_job
from vital.store.workspace import Workspace, make_id
from vital.wire.rpc import StatusError
from vital.wire.service import log

MOST_QUEUED = 1000

_CANCEL_S = 20.0


class Board:
    def __init__(self, workspace: Workspace, catalog: Catalog) -> None:
        self._workspace, self._catalog = workspace, catalog
        self._changed = threading.Condition()
        self._unsaved: dict[str, JobRecord] = {}  # newer than their files: by progress, or because the disk is full
        self.running: str | None = None
        self.cancelling = False
        self.added = threading.Event()

    def submit(self, command: str, task: str, arguments: str) -> str:
        with self._changed:
            job = JobRecord(command=command, task=task, arguments=arguments, turn=self._last_turn())
            self._enqueue(item := make_id(task, "jobs", job.turn), job)
        return item

    def get(self, item: str) -> JobRecord:
        """An id that a client sent is only ever compared, never made into a path."""
        if job := self._unsaved.get(item):
            return job
        return read_job(self._workspace, self._known(item))

    def rows(self) -> list[Row]:
        rows, unsaved = self._catalog.jobs(), dict(self._unsaved)
        unsaved.pop(self.running or "", None)  # Its progress is in Redis.
        return [row | unsaved[row["id"]].row() if row["id"] in unsaved else row for row in rows]

    def ahead_of(self, item: str) -> int:
        return queue.index(item) if item in (queue := self._catalog.queue()) else 0

    def cancel(self, item: str) -> None:
        with self._changed:
            if item == self.running:
                self.cancelling = True
                self._changed.wait_for(lambda: item != self.running, _CANCEL_S)
            if (job := self.get(item)).state in UNFINISHED and item != self.running:
                self._keep(item, job := job.model_copy(update={"state": "cancelled"}))
            if job.state != "cancelled":
                raise _wrong_state(item, job, "cancelled")

    def resume(self, item: str) -> None:
        with self._changed:
            if (job := self.get(item)).state not in ("cancelled", "failed"):
                raise _wrong_state(item, job, "resumed")
            # A failed job chooses anew, since the remedy may have been to remove what it chose.
            choices = job.choices if job.state == "cancelled" else {}
            anew = {"state": "queued", "turn": self._last_turn(), "choices": choices, "steps": [], "error": ""}
            self._enqueue(item, job.model_copy(update=anew))

    def remove(self, item: str) -> None:
        with self._changed:
            job = None
            with suppress(VitalError):  # A damaged one can be removed too.
                job = self.get(item)
            if job and job.state in UNFINISHED:
                raise _wrong_state(item, job, "removed until it is cancelled")
            job_path(self._workspace, self._known(item)).unlink()
            self._unsaved.pop(item, None)

    def take(self) -> tuple[str, JobRecord] | None:
        """Mark the next job as running. One whose file says that it runs already was cut off, and goes on."""
        self.added.clear()
        with self._changed:
            for item, job in list(self._unsaved.items()):
                self._keep(item, job)
        for item in self._catalog.queue():
            with self._changed, suppress(VitalError):  # Its file has just been removed or damaged.
                if (job := self.get(item)).state in UNFINISHED:
                    steps = [step.model_copy(update={"closed": True}) for step in job.steps]
                    steps += [Step(text="The job was cut off, and goes on from its finished work.")] * bool(job.runs)
                    begun = {"state": "running", "steps": steps, "waiting": "", "runs": job.runs + 1}
                    self.running, self.cancelling = item, False
                    self._keep(item, job := job.model_copy(update=begun))
                    return item, job
        return None

    def update(self, item: str, changes: dict[str, Any]) -> None:
        """Progress of the running job. Advancing a bar is not worth a write to disk."""
        with self._changed:
            before = self._unsaved[item]
            job = self._unsaved[item] = JobRecord.model_validate(dict(before) | changes)
            if len(job.steps) != len(before.steps) or (job.choices, job.waiting) != (before.choices, before.waiting):
                self._keep(item, job)

    def publish_progress(self, item: str) -> None:
        self._catalog.note_progress(item, self._unsaved[item].progress())

    def finish(self, item: str, ending: dict[str, Any]) -> None:
        with self._changed:
            self.running = None
            self._keep(item, self._unsaved[item].model_copy(update=ending | {"waiting": ""}))
            self._changed.notify_all()

    def _known(self, item: str) -> str:
        if item not in (known := [path.stem for path in job_path(self._workspace, "").parent.glob("[!.]*.json")]):
            raise StatusError(StatusCode.NOT_FOUND, unknown_name("job", item[:255], known))
        return item

    def _last_turn(self) -> int:
        """After every job there is, even if the clock has been set back."""
        rows = self._catalog.jobs()
        if sum(row.get("state") in UNFINISHED for row in rows) >= MOST_QUEUED:
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, f"{MOST_QUEUED} jobs are queued already; cancel some")
        return max([time.time_ns() // 1000, *(row.get("turn", 0) + 1 for row in rows)])

    def _enqueue(self, item: str, job: JobRecord) -> None:
        write_job(self._workspace, item, job.model_copy(update={"runs": 0}))
        self._unsaved.pop(item, None)
        self.added.set()
        log.info("job queued", job=item, command=job.command)

    def _keep(self, item: str, job: JobRecord) -> None:
        """On a full disk the job stays in memory until it can be written, so that it is not run again meanwhile."""
        self._unsaved[item] = job
        try:
            write_job(self._workspace, item, job)
        except (VitalError, OSError) as error:
            log.error("cannot store a job", job=item, cause=str(error))
        else:
            if item != self.running:
                del self._unsaved[item]


def _wrong_state(item: str, job: JobRecord, verb: str) -> StatusError:
    state = "has failed" if job.state == "failed" else f"is {job.state}"
    return StatusError(StatusCode.FAILED_PRECONDITION, f"{item} {state}, so it cannot be {verb}")
