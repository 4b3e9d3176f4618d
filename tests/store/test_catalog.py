"""The catalog in a real Redis: it always agrees with the files, and spares reading them."""

import os
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
from redis import RedisError

from making import store_empty_episode as store
from stack_tools import eventually, new_stack, running
from vital.episodes import labels, log
from vital.store.catalog import Catalog
from vital.store.jobs import JobRecord, job_path, write_job
from vital.store.workspace import Workspace
from vital.wire.catalog_client import open_catalog, open_redis

QUERIES = [
    ({}, "1234"),
    ({"task": "stacking"}, "123"),
    ({"task": "stack*"}, ""),
    ({"origin": "policy"}, "24"),
    ({"outcome": "success"}, "13"),
    ({"outcome": "failure"}, "24"),
    ({"outcome": "toppled"}, "2"),
    ({"parent": "stacking-e2"}, "3"),
    ({"task": "é-cups", "origin": "policy", "outcome": "failure"}, "4"),
    ({"task": "é-cups", "outcome": "success"}, ""),
]


def answers(redis):
    with suppress(RedisError):
        return redis.ping()


def found(catalog, **query):
    return "".join(row["id"][-1] for row in catalog.episodes(**query))


@pytest.fixture
def lab(tmp_path):
    stack, workspace = new_stack(), Workspace(tmp_path)
    store(workspace, "stacking-e1")
    store(workspace, "stacking-e2", origin="policy", failure="toppled")
    store(workspace, "stacking-e3", origin="corrected", parent="stacking-e2")
    store(workspace, "é-cups-e4", origin="policy", failure="not released")
    with running(stack, tmp_path, "redis") as server, open_redis(stack) as redis:
        eventually(lambda: answers(redis))
        catalog = open_catalog(stack, workspace)
        yield SimpleNamespace(stack=stack, workspace=workspace, server=server, redis=redis, catalog=catalog)


@pytest.fixture
def reads(monkeypatch):
    """The ids of the episodes whose files are opened."""
    opened, read = [], log.read_header
    monkeypatch.setattr(log, "read_header", lambda path: opened.append(path.stem) or read(path))
    return opened


def test_queries_give_the_same_with_and_without_redis(lab):
    for query, expected in QUERIES:
        assert found(lab.catalog, **query) == expected
        assert lab.catalog.episodes(**query) == Catalog(lab.workspace).episodes(**query)


def test_each_file_is_read_once(lab, reads):
    assert lab.catalog.heal()
    store(lab.workspace, "stacking-e5")
    assert lab.catalog.note_episode("stacking-e5")
    assert len(reads) == 5
    assert found(open_catalog(lab.stack, lab.workspace), outcome="success") == "135"
    assert len(reads) == 5


def test_changes_behind_its_back_are_noticed(lab):
    lab.catalog.heal()
    first, second, third = (lab.workspace.path("episodes", f"stacking-e{number}") for number in "123")
    shutil.copy(first, first.with_stem(os.fsdecode(b"stacking-\xffe5")))
    first.unlink()
    labels.relabel(second, None)
    third.write_bytes(third.read_bytes()[:100])
    assert found(lab.catalog, outcome="success") == "25"
    assert found(lab.catalog, outcome="toppled") == found(lab.catalog, parent="stacking-e2") == ""
    assert [row["id"] for row in lab.catalog.episodes("stacking") if "unreadable" in row] == [third.stem]
    assert lab.redis.smembers("vital:1:episodes:with:outcome=failure") == {"é-cups-e4"}


def test_it_comes_back_from_the_files_after_a_flush_or_a_restart(lab):
    for item, state, turn in (("a-j1", "queued", 3), ("a-j2", "done", 1), ("a-j3", "running", 2)):
        write_job(lab.workspace, item, JobRecord(command="eval", task="a", arguments="{}", state=state, turn=turn))
    job_path(lab.workspace, "a-j4").write_text('{"version": 2}')

    def check():
        assert found(lab.catalog, origin="policy") == "24"
        assert lab.catalog.queue() == ["a-j3", "a-j1"]
        assert "format version 2" in lab.catalog.jobs()[0]["unreadable"]

    check()
    keys = set(lab.redis.keys())
    lab.redis.flushall()
    check()
    assert set(lab.redis.keys()) == keys
    lab.server.kill()
    lab.server.wait()
    check()
    assert not lab.catalog.heal()
    assert not lab.catalog.note_episode("stacking-e1")
    with running(lab.stack, lab.workspace.root, "redis"):
        eventually(lab.catalog.heal)
        assert set(lab.redis.keys()) == keys
        lab.catalog.note_progress("a-j3", "evaluate 3/10")
        assert [row["progress"] for row in lab.catalog.jobs() if row["id"] == "a-j3"] == ["evaluate 3/10"]


def test_a_flush_while_files_are_being_indexed_loses_nothing(lab, monkeypatch):
    lab.catalog.heal()
    store(lab.workspace, "stacking-e5")
    flushes, read = [lab.redis.flushall], log.read_header
    monkeypatch.setattr(log, "read_header", lambda path: (flushes and flushes.pop()(), read(path))[1])
    assert found(lab.catalog) == found(lab.catalog) == "12345"
    assert not flushes
