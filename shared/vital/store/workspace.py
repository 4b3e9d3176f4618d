"""The folder that holds a lab's episodes, datasets, policies and reports. Files are the truth."""

import hashlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from filelock import FileLock

from vital.errors import VitalError, unknown_name
from vital.store.files import held, read_record, write_record
from vital.store.records import Current

Kind = Literal["episodes", "datasets", "policies", "reports"]
KINDS: tuple[Kind, ...] = get_args(Kind)
SINGULAR = {"episodes": "episode", "datasets": "dataset", "policies": "policy", "reports": "report"}

_SUFFIXES = {"episodes": ".mcap", "datasets": "", "policies": ".safetensors", "reports": ".html"}


def make_id(task: str, kind: Kind | Literal["jobs"], *sources: object) -> str:
    """An id such as stacking-p1a2b3c4d5, which is the same whenever the sources are."""
    return f"{task}-{kind[0]}{hashlib.sha256(repr(sources).encode()).hexdigest()[:9]}"


def looks_like_id(text: str) -> bool:
    return bool(re.fullmatch(r".+-[a-z][0-9a-f]{9}", text))


def task_of(item: str) -> str:
    return item.rpartition("-")[0]


@dataclass(frozen=True)
class Workspace:
    root: Path

    def path(self, kind: Kind, item: str) -> Path:
        return self.root / kind / f"{item}{_SUFFIXES[kind]}"

    def require_writable(self) -> None:
        """Refuse before any work is spent on what could not be kept."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.root).close()
        except OSError as error:
            cause = "it is a file" if self.root.is_file() else error.strerror
            raise VitalError(
                f"{self.root}: cannot write to the workspace ({cause}); set VITAL_HOME to a folder of yours"
            ) from error

    def ids(self, kind: Kind, task: str | None = None) -> list[str]:
        """Oldest first."""
        suffix = _SUFFIXES[kind]
        dated = []
        for path in (self.root / kind).glob(f"[!.]*-*{suffix}"):
            with suppress(FileNotFoundError):  # Another process has just removed it.
                if path.is_dir() == (kind == "datasets"):
                    dated.append((path.lstat().st_mtime, path.name.removesuffix(suffix)))
        items = [item for _, item in sorted(dated)]
        return [item for item in items if task in (None, task_of(item))]

    def tasks(self) -> set[str]:
        """The names of the tasks that something is stored for."""
        return {task_of(item) for kind in KINDS for item in self.ids(kind)}

    def find(self, item: str, kinds: tuple[Kind, ...] = KINDS) -> Kind:
        """The kind of a stored item. An id that a user typed is only ever compared, never made into a path."""
        return self._kinds([item], kinds)[item]

    def named(self, name: str) -> str:
        """The id of the policy that the user gave this name, or else the name itself."""
        tasks = sorted(path.stem for path in (self.root / "current").glob("*.json"))
        given = (pair for task in tasks for pair in self.current(task, strict=False).names.items())
        return next((item for item, its_name in given if its_name == name), name)

    def current(self, task: str, *, strict: bool = True) -> Current:
        """The task's defaults. Unless `strict`, a damaged list counts as an empty one."""
        path = self._current_path(task)
        try:
            return read_record("list", path, Current) if path.exists() else Current()
        except VitalError as error:
            if not strict:
                return Current()
            raise VitalError(
                f"{path}: this list of a task's defaults is damaged; `vital promote ID` writes it again"
            ) from error

    @contextmanager
    def changing(self, task: str, *, strict: bool = False) -> Iterator[Current]:
        """The task's defaults, to be changed by one process at a time. They are written unless the block fails."""
        path = self._current_path(task)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            yield (current := self.current(task, strict=strict))
            write_record(path, current)

    def make_current(self, task: str, *, dataset: str | None = None, policy: str | None = None) -> None:
        with self.changing(task) as current:
            if policy and current.policy and policy != current.policy:
                current.earlier.append(current.policy)
            current.dataset, current.policy = dataset or current.dataset, policy or current.policy

    def remove(self, *items: str) -> None:
        """One unknown id stops this before anything is gone. What was made from an item stays usable.

        A removed policy leaves its task with none promoted.
        """
        for item, kind in self._kinds(list(items), KINDS).items():
            path, task = self.path(kind, item), task_of(item)
            if kind == "datasets":
                with held(path):
                    shutil.rmtree(path)
            else:
                path.unlink()
            if item in ((before := self.current(task, strict=False)).dataset, before.policy, *before.names):
                with self.changing(task) as current:
                    current.dataset = None if current.dataset == item else current.dataset
                    current.policy = None if current.policy == item else current.policy
                    current.names.pop(item, None)

    def _kinds(self, items: list[str], kinds: tuple[Kind, ...]) -> dict[str, Kind]:
        known = {stored: kind for kind in kinds for stored in self.ids(kind)}
        for item in items:
            if item not in known:
                what = SINGULAR[kinds[0]] if len(kinds) == 1 else "id"
                raise VitalError(f"{self.root}: {unknown_name(what, item, known)}")
        return {item: known[item] for item in items}

    def _current_path(self, task: str) -> Path:
        return self.root / "current" / f"{task}.json"
