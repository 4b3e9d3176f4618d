"""One job's process. It reads its order from standard input, and prints each change to the job as a line of JSON."""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TextIO

from vital.errors import VitalError, in_one_line
from vital.generate.cluster import stack_cluster
from vital.generate.nodes import Kind
from vital.home import workspace_root
from vital.store.catalog import Catalog
from vital.store.jobs import JobRecord, Step
from vital.store.workspace import Workspace
from vital.workflows.progress import Advance, Listener, heard_by
from vital.workflows.requests import parse, perform
from vital.workflows.site import Site


class Reporter(Listener):
    def __init__(self, pipe: TextIO, steps: list[Step]) -> None:
        self._pipe, self._steps, self._waiting = pipe, steps, ""

    def report(self, **changes: Any) -> None:
        print(json.dumps(changes), file=self._pipe, flush=True)

    def say(self, text: str) -> None:
        self._steps.append(Step(text=text))
        self._report_steps()

    @contextmanager
    def bar(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        def advance(count: int) -> None:
            step.done += int(count)
            self._report_steps()

        self._steps.append(step := Step(text=label, unit=unit, total=total))
        self._report_steps()
        try:
            yield advance
        finally:
            step.closed = True
            self._report_steps()

    def lacking(self, kinds: list[Kind]) -> None:
        waiting = f"waiting for {' and '.join(kinds)} workers" if kinds else ""
        if waiting != self._waiting:
            self._waiting = waiting
            self.report(waiting=waiting)
            if kinds:
                self.say(f"No {' or '.join(kinds)} worker has joined the trainer; the job waits. See `vital status`.")

    def _report_steps(self) -> None:
        self.report(steps=[step.model_dump() for step in self._steps])


def main() -> None:
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # Libraries print banners.
    order = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_trainer, daemon=True).start()
    job, workspace = JobRecord.model_validate(order["job"]), Workspace(workspace_root())
    reporter = Reporter(pipe, job.steps)
    connect = partial(stack_cluster, order["head"], order["token"], reporter.lacking)
    site = Site(workspace, Catalog(workspace), connect, job.choices, lambda made: reporter.report(choices=made))
    try:
        with heard_by(reporter):
            reporter.report(state="done", result=perform(parse(job.command, job.arguments), site))
    except (VitalError, OSError) as error:
        reporter.report(state="failed", error=in_one_line(error))


def _end_with_trainer() -> None:
    """The kernel closes the pipe however the trainer ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    main()
