"""A folder of files, indexed in Redis. Every query checks the folder first, so a lost or stale index is never seen."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from redis import Redis, RedisError

from vital.errors import VitalError

Row = dict[str, Any]
Stamps = dict[str, str]


@dataclass(frozen=True)
class Index:
    redis: Redis | None  # without it, or while it is down, queries read the files
    prefix: str
    folder: Path
    suffix: str
    read: Callable[[str], Row]
    labels: Callable[[Row], set[str]]  # what a row can be found by, such as task=stacking

    def query(self, wanted: Iterable[str] = ()) -> list[Row]:
        """The rows that have every wanted label, the least recently written first."""
        stamps, wanted = self._stamps(), set(wanted)
        rows = self._indexed(stamps, wanted)
        if rows is None:
            rows = [self._row(item) for item in stamps]
        found = [row for row in rows if wanted <= self.labels(row)]
        return sorted(found, key=lambda row: (stamps[row["id"]].partition(" ")[0], row["id"]))

    def heal(self) -> bool:
        """Bring Redis into line with the folder. Gives whether it answered."""
        with suppress(RedisError):
            if self.redis:
                self._catch_up(self.redis, self._stamps())
                return True
        return False

    def note(self, item: str) -> bool:
        """Index one file that was just written. Gives whether that was done."""
        with suppress(RedisError, OSError):
            if self.redis:
                stamp = _stamp((self.folder / f"{item}{self.suffix}").stat())
                changes = self.redis.pipeline()
                self._replace(changes, item, self.redis.hget(self._key("rows"), item), stamp)
                changes.delete(self._key("seen"))
                changes.execute()
                return True
        return False

    def _indexed(self, stamps: Stamps, wanted: set[str]) -> list[Row] | None:
        with suppress(RedisError):
            if self.redis:
                digest, keys = self._catch_up(self.redis, stamps), [self._key(f"with:{label}") for label in wanted]
                reading: Any = self.redis.pipeline().get(self._key("seen"))
                seen, items = (reading.sinter(keys) if keys else reading.hkeys(self._key("rows"))).execute()
                items = [item for item in items if item in stamps]
                texts: Any = self.redis.hmget(self._key("rows"), items) if items else []
                if seen == digest and None not in texts:  # or else it was flushed or changed just now
                    return [json.loads(text) for text in texts]
        return None

    def _catch_up(self, redis: Redis, stamps: Stamps) -> str:
        digest = hashlib.sha256(json.dumps(stamps, sort_keys=True).encode()).hexdigest()

        def update(changes: Any) -> None:
            known = changes.hgetall(self._key("stamps"))
            stale = [item for item in known.keys() | stamps.keys() if known.get(item) != stamps.get(item)]
            before = changes.hmget(self._key("rows"), stale) if stale else []
            changes.multi()
            for item, text in zip(stale, before, strict=True):
                self._replace(changes, item, text, stamps.get(item))
            changes.set(self._key("seen"), digest)

        if redis.get(self._key("seen")) != digest:
            redis.transaction(update, self._key("stamps"))
        return digest

    def _replace(self, changes: Any, item: str, before: Any, stamp: str | None) -> None:
        for label in self.labels(json.loads(before)) if before else ():
            changes.srem(self._key(f"with:{label}"), item)
        if stamp is None:
            changes.hdel(self._key("rows"), item).hdel(self._key("stamps"), item)
            return
        row = self._row(item)
        changes.hset(self._key("rows"), item, json.dumps(row)).hset(self._key("stamps"), item, stamp)
        for label in self.labels(row):
            changes.sadd(self._key(f"with:{label}"), item)

    def _row(self, item: str) -> Row:
        """A damaged file is listed as such, so that it can be found and removed."""
        try:
            return {"id": item} | self.read(item)
        except VitalError as error:
            return {"id": item, "unreadable": str(error)}

    def _stamps(self) -> Stamps:
        stamps = {}
        with suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                name = entry.name
                if name.endswith(self.suffix) and "-" in name and name[0] != "." and not entry.is_dir():
                    with suppress(FileNotFoundError):
                        stamps[name.removesuffix(self.suffix)] = _stamp(entry.stat(follow_symlinks=False))
        return stamps

    def _key(self, name: str) -> str:
        return f"{self.prefix}:{name}"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns:020d} {status.st_ctime_ns} {status.st_size}"
