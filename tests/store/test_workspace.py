import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from vital.errors import VitalError
from vital.store.files import write_atomically
from vital.store.records import Current
from vital.store.workspace import KINDS, Workspace, make_id, task_of


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "home")


def store(workspace, kind, task, *sources):
    item = make_id(task, kind, *sources)
    path = workspace.path(kind, item)
    write_atomically(path / "job.json" if kind == "datasets" else path, b"content")
    return item


def test_an_id_follows_its_sources_and_names_its_task():
    item = make_id("pick-up", "policies", "a", 1)
    assert item == make_id("pick-up", "policies", "a", 1) != make_id("pick-up", "policies", "a", 2)
    assert task_of(item) == "pick-up"


@pytest.mark.parametrize("kind", KINDS)
def test_items_are_listed_by_task_oldest_first_and_removed(workspace, kind):
    assert workspace.ids(kind) == []
    items = [store(workspace, kind, task, i) for i, task in enumerate(["pick", "pick-up", "pick", "pick"])]
    for age, item in enumerate(items):
        os.utime(workspace.path(kind, item), (1000 - age, 1000 - age))
    (workspace.root / kind / ".half-written.partial").touch()
    assert workspace.ids(kind) == items[::-1]
    assert workspace.find(items[2]) == kind
    workspace.remove(items[2])
    assert workspace.ids(kind, "pick") == [items[3], items[0]]


def test_a_mistyped_id_is_met_with_the_right_one(workspace):
    oldest = store(workspace, "episodes", "stacking")
    for i in range(20):
        store(workspace, "reports", "stacking", i)
    with pytest.raises(VitalError, match=f"did you mean '{oldest}'"):
        workspace.find(oldest[:-1])


@pytest.mark.parametrize("typed", ["", "..", "*", "../kept-d1"])
def test_what_is_not_an_id_removes_nothing(workspace, typed):
    store(workspace, "datasets", "stacking")
    (workspace.root / "kept-d1").mkdir()
    before = set(workspace.root.rglob("*"))
    with pytest.raises(VitalError, match="unknown id"):
        workspace.remove(typed)
    assert set(workspace.root.rglob("*")) == before


def test_removing_an_item_clears_only_the_default_that_named_it(workspace):
    dataset, old, new = (store(workspace, kind, "pick", i) for i, kind in enumerate(["datasets", *["policies"] * 2]))
    workspace.make_current("pick", dataset=dataset, policy=new)
    workspace.remove(old)
    assert workspace.current("pick") == Current(dataset=dataset, policy=new)
    workspace.remove(new)
    assert workspace.current("pick") == Current(dataset=dataset)


def test_defaults_set_at_once_are_both_kept(workspace):
    with ThreadPoolExecutor(2) as pool:
        for i in map(str, range(20)):
            for change in [pool.submit(workspace.make_current, "pick", **{key: i}) for key in ("dataset", "policy")]:
                change.result()
            assert (workspace.current("pick").dataset, workspace.current("pick").policy) == (i, i)


def test_listing_passes_over_a_file_that_is_removed_meanwhile(tmp_path, monkeypatch):
    workspace, items = Workspace(tmp_path), ["stacking-p000000001", "stacking-p000000002"]
    (tmp_path / "policies").mkdir()
    paths = [workspace.path("policies", item) for item in items]
    paths[1].touch()
    monkeypatch.setattr(type(tmp_path), "glob", lambda *_: paths)
    assert workspace.ids("policies") == items[1:]
