"""A stack's jobs, as files: what was asked, how far it has come, and how it ended."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from vital.store.files import read_record, write_record
from vital.store.records import now
from vital.store.workspace import Workspace

State = Literal["queued", "running", "done", "failed", "cancelled"]
UNFINISHED = ("queued", "running")


class Step(BaseModel):
    """A message for the user or, with a unit, a progress bar."""

    text: str
    unit: str = ""
    done: int = 0
    total: int = 0
    closed: bool = False


class JobRecord(BaseModel):
    command: str
    task: str
    arguments: str  # the request, as JSON
    state: State = "queued"
    turn: int  # the queue is in this order
    runs: int = 0  # since it was last queued by a user
    created: str = Field(default_factory=now)
    choices: dict[str, Any] = Field(default_factory=dict)  # the defaults of its first run, kept for a later one
    steps: list[Step] = Field(default_factory=list)
    waiting: str = ""  # what a running job lacks
    result: dict[str, Any] | None = None
    error: str = ""

    def progress(self) -> str:
        """In a few words."""
        bars = [f"{step.text} {step.done}/{step.total}" for step in self.steps if step.unit]
        return self.waiting or (bars[-1] if bars else "")

    def row(self) -> dict[str, Any]:
        summary = self.model_dump(include={"command", "task", "state", "turn", "created", "error"})
        return summary | {"progress": self.progress()}


def job_path(workspace: Workspace, item: str) -> Path:
    return workspace.root / "jobs" / f"{item}.json"


def read_job(workspace: Workspace, item: str) -> JobRecord:
    return read_record("job", job_path(workspace, item), JobRecord)


def write_job(workspace: Workspace, item: str, job: JobRecord) -> None:
    write_record(job_path(workspace, item), job)
