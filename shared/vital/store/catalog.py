"""What Redis holds: episode metadata, the job queue and progress. All of it comes back from the workspace's files."""

from contextlib import suppress
from typing import Any

from redis import Redis, RedisError

from vital.episodes import log
from vital.store.index import Index, Row
from vital.store.jobs import UNFINISHED, read_job
from vital.store.workspace import Workspace, task_of

_PREFIX = "vital:1"  # raise the number when rows or labels change, and the index is built anew
_PROGRESS_LIFE_S = 10


class Catalog:
    """With no Redis, or while it is down, the answers are the same, only slower. No method fails because of it."""

    def __init__(self, workspace: Workspace, redis: Redis | None = None) -> None:
        self._workspace, self._redis, root = workspace, redis, workspace.root
        self._episodes = Index(redis, f"{_PREFIX}:episodes", root / "episodes", ".mcap", self.episode, _episode_labels)
        self._jobs = Index(redis, f"{_PREFIX}:jobs", root / "jobs", ".json", self._job, _job_labels)

    def note_episode(self, item: str) -> bool:
        """Index an episode that was just stored or relabelled. Gives whether Redis took it."""
        return self._episodes.note(item)

    def heal(self) -> bool:
        """Index what has changed, ahead of the next query. Gives whether Redis answered."""
        return self._jobs.heal() and self._episodes.heal()

    def episode(self, item: str) -> Row:
        header = log.read_header(self._workspace.path("episodes", item))
        return header.model_dump(mode="json") | {"duration": round(header.duration, 1)}

    def episodes(
        self, task: str | None = None, origin: str | None = None, outcome: str | None = None, parent: str | None = None
    ) -> list[Row]:
        """Oldest first. An outcome is `success`, `failure`, or one cause of failure."""
        wanted = {"task": task, "origin": origin, "outcome": outcome, "parent": parent}
        return self._episodes.query(f"{name}={value}" for name, value in wanted.items() if value is not None)

    def jobs(self) -> list[Row]:
        """In the order of their turns, a running one with its latest progress."""
        rows = _by_turn(self._jobs.query())
        with suppress(RedisError):
            for row in rows:
                if self._redis and row.get("state") == "running":
                    row["progress"] = self._redis.get(f"{_PREFIX}:progress:{row['id']}") or row["progress"]
        return rows

    def queue(self) -> list[str]:
        """The unfinished jobs, the next one first."""
        return [row["id"] for row in _by_turn(self._jobs.query(["queue"]))]

    def note_progress(self, item: str, words: str) -> None:
        with suppress(RedisError):
            if self._redis:
                self._redis.set(f"{_PREFIX}:progress:{item}", words, ex=_PROGRESS_LIFE_S)

    def _job(self, item: str) -> Row:
        return read_job(self._workspace, item).row()


def _episode_labels(row: Row) -> set[str]:
    labels = {f"task={task_of(row['id'])}"}
    if "unreadable" not in row:
        outcomes = ["failure", row["failure"]] if row["failure"] else ["success"]
        labels |= {f"origin={row['origin']}", *(f"outcome={outcome}" for outcome in outcomes)}
    return labels | ({f"parent={row['parent']}"} if row.get("parent") else set())


def _job_labels(row: Row) -> set[str]:
    return {"queue"} if row.get("state") in UNFINISHED else set()


def _by_turn(rows: list[Row]) -> list[dict[str, Any]]:
    return sorted(rows, key=lambda row: row.get("turn", 0))
