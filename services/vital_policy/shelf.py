"""The tasks and policies that requests name. Files decide at every request; only the work of loading them is kept."""

import os
import re
from functools import lru_cache

import numpy as np
from grpc import StatusCode

from vital.control.attempts import Queries
from vital.errors import VitalError, damaged_as
from vital.generate.dataset import Dataset
from vital.geometry.poses import IDENTITY
from vital.policy.policy import Policy
from vital.store.records import Current
from vital.store.workspace import Workspace, task_of
from vital.wire.checked import checked_task
from vital.wire.rpc import StatusError
from vital.wire.service import log
from vital.world import library
from vital.world.spec import read_spec
from vital.world.task import Task
from vital_policy.fields import not_found
from vital_policy.served import Served

KEPT = 32  # of each kind of thing that is loaded

_LONGEST_CELL = 200
_TRIAL = Queries(np.zeros(1, int), np.zeros(1, int), IDENTITY[None], IDENTITY[None])
_is_plain = re.compile(r"\w[\w-]{0,79}").fullmatch  # Nothing else that a client sends becomes part of a path.

Stamp = tuple[int, int, int]  # changes whenever its file is replaced


class Shelf:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._root = workspace, str(workspace.root)
        self._built_in = {name: read_spec(library.find("task", name), Task).text for name in library.names("task")}
        self._prepared: Stamp | None = None
        kept = lru_cache(KEPT)
        self._task, self._served, self._policy = kept(checked_task), kept(self._serve), kept(self._read_policy)
        self._taught, self._listed = kept(self._read_taught), kept(self._read_promoted)

    def served(self, task: str, policy: str = "", cell: str = "") -> Served:
        """For the fields of a request."""
        if policy and not (self._stored(policy) or self._promoted(policy)):
            policy = self._workspace.named(policy)
        text = self._built_in.get(task) or self._own_text(task, policy)
        item, stamp = self._choose(chosen := self._task(text), policy)
        if len(cell) > _LONGEST_CELL:
            raise VitalError(f"`cell` is a cell's identity, of up to {_LONGEST_CELL} characters")
        return self._served(item, stamp, text, cell or chosen.cell.identity)

    def policies(self) -> list[tuple[str, Current]]:
        """The id of each, and its task's defaults."""
        items = self._workspace.ids("policies")
        lists = {task: self._workspace.current(task, strict=False) for task in set(map(task_of, items))}
        return [(item, lists[task_of(item)]) for item in items]

    def task_names(self) -> list[str]:
        return sorted({*self._built_in, *map(task_of, self._workspace.ids("policies"))})

    def prepare_promoted(self) -> None:
        """If a promotion has happened, load and try each promoted policy, so that no request has to wait for that."""
        if (stamp := _stamp(f"{self._root}/current")) == self._prepared:
            return
        self._prepared = stamp
        for item in [item for item, current in self.policies() if current.policy == item][-KEPT // 2 :]:
            task = task_of(item)
            try:
                if not (served := self.served(task)).exercised:
                    served.exercise()
                    log.info("ready", task=task, policy=item)
            except VitalError as error:
                log.error("cannot serve", task=task, policy=item, cause=str(error))
            except Exception:  # Other policies are still served.
                log.exception("cannot serve", task=task, policy=item)

    def _own_text(self, task: str, policy: str) -> str:
        """The text that was sent, or the one that a stored policy of this name was trained on."""
        if task.lstrip().startswith("{"):
            return task
        if not task:
            raise VitalError(f"give `task`: a task's whole JSON text, or one of {', '.join(self.task_names())}")
        if _is_plain(task):
            if stored := (task_of(policy) == task and self._stored(policy)) or self._promoted(task):
                return self._taught(*stored)
            if (items := self._workspace.ids("policies", task)) and (stored := self._stored(items[-1])):
                return self._taught(*stored)
        raise not_found("task", task, self.task_names())

    def _choose(self, task: Task, name: str) -> tuple[str, Stamp]:
        """By the rule of `vital.workflows.stored.choose_policy`, without its search of the workspace."""
        if name and (stored := self._stored(name)):
            return stored
        owners = [name] if name else [task.name, *filter(None, [task.policy_from])]
        for owner in owners:
            if stored := self._promoted(owner):
                return stored
        if name and name not in self.task_names():
            raise not_found("policy", name, self._workspace.ids("policies"))
        raise _not_ready(
            f"there is no promoted policy of {' or '.join(owners)}; "
            "make one with `vital learn`, or choose one from `vital list policies` with `vital promote`"
        )

    def _stored(self, item: str) -> tuple[str, Stamp] | None:
        stamp = _stamp(f"{self._root}/policies/{item}.safetensors") if _is_plain(item) else None
        return (item, stamp) if stamp else None

    def _promoted(self, task: str) -> tuple[str, Stamp] | None:
        stamp = _stamp(f"{self._root}/current/{task}.json") if _is_plain(task) else None
        return self._stored(self._listed(task, stamp) or "") if stamp else None

    # The rest are kept by their arguments; a stamp is there to tell one state of a file from another.

    def _read_promoted(self, task: str, _: Stamp) -> str | None:
        try:
            return self._workspace.current(task).policy
        except VitalError as error:
            raise _not_ready(str(error)) from None

    def _read_policy(self, item: str, _: Stamp) -> Policy:
        path = self._workspace.path("policies", item)
        try:
            policy = Policy.read(path)
            with damaged_as("policy", path, RuntimeError, IndexError):
                policy.tracker()(_TRIAL)
        except VitalError as error:
            raise _not_ready(f"{error}; `vital promote` chooses another") from None
        return policy

    def _read_taught(self, item: str, stamp: Stamp) -> str:
        dataset = Dataset(self._workspace.path("datasets", self._policy(item, stamp).record.dataset))
        try:
            return dataset.job()[0].task_text
        except VitalError:
            raise _not_ready(
                f"the dataset that describes {task_of(item)} is gone or damaged; send the task's whole text as `task`"
            ) from None

    def _serve(self, item: str, stamp: Stamp, text: str, cell: str) -> Served:
        return Served(item, self._policy(item, stamp), self._task(text), cell)


def _stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116  (making a Path takes longer than the look)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _not_ready(message: str) -> StatusError:
    return StatusError(StatusCode.FAILED_PRECONDITION, message)
