"""The folder that holds a lab's episodes, datasets, policies and reports. Files are the truth; there is no index."""

import hashlib
import shutil
import tempfile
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


def make_id(task: str, kind: Kind, *sources: object) -> str:
    """An id such as stacking-p1a2b3c4d5, which is the same whenever the sources are."""
    return f"{task}-{kind[0]}{hashlib.sha256(repr(sources).encode()).hexdigest()[:9]}"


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
        paths = [path for path in (self.root / kind).glob(f"[!.]*-*{suffix}") if path.is_dir() == (kind == "datasets")]
        items = [path.name.removesuffix(suffix) for path in sorted(paths, key=lambda p: (p.lstat().st_mtime, p.name))]
        return [item for item in items if task in (None, task_of(item))]

    def tasks(self) -> set[str]:
        """The names of the tasks that something is stored for."""
        return {task_of(item) for kind in KINDS for item in self.ids(kind)}

    def find(self, item: str, kinds: tuple[Kind, ...] = KINDS) -> Kind:
        """The kind of a stored item. An id that a user typed is only ever compared, never made into a path."""
        known = {stored: kind for kind in kinds for stored in self.ids(kind)}
        if item not in known:
            what = SINGULAR[kinds[0]] if len(kinds) == 1 else "id"
            raise VitalError(f"{self.root}: {unknown_name(what, item, known)}")
        return known[item]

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

    def make_current(self, task: str, **items: str | None) -> None:
        path = self._current_path(task)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            write_record(path, self.current(task, strict=False).model_copy(update=items))

    def remove(self, item: str) -> None:
        """What was made from the item stays usable. A removed policy leaves its task with none promoted."""
        kind, task = self.find(item), task_of(item)
        path = self.path(kind, item)
        if kind == "datasets":
            with held(path):
                shutil.rmtree(path)
        else:
            path.unlink()
        if getattr(self.current(task, strict=False), SINGULAR[kind], None) == item:
            self.make_current(task, **{SINGULAR[kind]: None})

    def _current_path(self, task: str) -> Path:
        return self.root / "current" / f"{task}.json"
