import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from asking import act, plan, refusal
from making import task_named
from stack_tools import eventually
from vital.generate.dataset import Dataset
from vital.policy.policy import WEIGHTS, Policy
from vital.store.files import write_atomically
from vital_policy.shelf import KEPT, Shelf


def test_a_promotion_takes_effect_at_once_and_no_request_fails(server, client, trained):
    expected = {item: plan(client, policy=item).poses for item in (trained.replay, trained.spline)}
    stopping, answered = threading.Event(), []

    def load():
        while not stopping.is_set():
            path = plan(client)
            assert (path.poses == expected[path.policy]).all()
            answered.append(act(client).policy)

    with ThreadPoolExecutor(3) as pool:
        askers = [pool.submit(load) for _ in range(3)]
        try:
            for item in list(expected) * 6:
                server.workspace.make_current("stacking", policy=item)
                assert plan(client).policy == item
                eventually(lambda item=item: answered[-1:] == [item] or any(asker.done() for asker in askers))
        finally:
            stopping.set()
        assert [asker.result() for asker in askers] == [None] * 3
    assert set(answered) == set(expected)


def test_serving_spline_policies_needs_no_torch(server):
    act(server.client)
    libraries = " ".join(region.path for region in psutil.Process(server.process.pid).memory_maps())
    assert ("numpy" in libraries, "libtorch" in libraries) == (True, False)


def test_a_damaged_policy_is_refused_while_runs_and_other_policies_go_on(server, client, trained):
    first, good = act(client), server.workspace.path("policies", trained.spline)
    policy, item = Policy.read(good), "stacking-p000000bad"
    without_bias = {name: array for name, array in policy.arrays.items() if name != f"{WEIGHTS}network.first.bias"}
    for content in (b"", good.read_bytes()[:-1] + b"\xff", Policy(policy.record, without_bias).encode()):
        write_atomically(server.workspace.path("policies", item), content)
        server.workspace.make_current("stacking", policy=item)
        status, message = refusal(plan, client)
        assert (status, item in message, "vital promote" in message) == ("FAILED_PRECONDITION", True, True)
        assert act(client, memory=first.memory, time=0).policy == trained.spline
        assert plan(client, policy=trained.replay).policy == trained.replay
    write_atomically(server.workspace.path("policies", item), good.read_bytes())
    assert plan(client).policy == item
    write_atomically(server.workspace.root / "current/stacking.json", b"{")
    assert refusal(plan, client)[0] == "FAILED_PRECONDITION"


def test_a_removed_policy_is_no_longer_served(server, client, trained):
    memory = act(client).memory
    server.workspace.remove(trained.spline)
    assert refusal(act, client, memory=memory)[0] == "NOT_FOUND"
    status, message = refusal(act, client)
    assert (status, "no promoted policy of stacking" in message) == ("FAILED_PRECONDITION", True)


def test_policies_are_listed_and_chosen_by_id_name_or_task(server, client, trained):
    with server.workspace.changing("stacking") as current:
        current.names[trained.replay] = "base line"
    listed = client.policies()
    assert {(entry.id, entry.task, entry.promoted, entry.name) for entry in listed.policies} == {
        (trained.replay, "stacking", False, "base line"),
        (trained.spline, "stacking", True, ""),
    }
    assert {"stacking", "tray"} <= set(listed.tasks)
    chosen = [client.describe("bottles", policy=name).policy for name in ("base line", trained.replay, "stacking")]
    assert chosen == [trained.replay, trained.replay, trained.spline]


def test_a_task_of_ones_own_is_named_as_its_policy_was_trained(server, client, trained):
    workspace = server.workspace
    job, lessons = Dataset(workspace.path("datasets", trained.dataset)).job()
    text = task_named("stacking").text.replace('"stacking"', '"tâche"').replace("can_a", "tin")
    dataset = Dataset(workspace.path("datasets", "tâche-d111111111"))
    dataset.begin(job.model_copy(update={"task": "tâche", "task_text": text}), lessons)
    policy = Policy.read(workspace.path("policies", trained.spline))
    record = policy.record.model_copy(update={"task": "tâche", "dataset": dataset.folder.name})
    for item in ("tâche-p111111111", "tâche-p222222222"):
        write_atomically(workspace.path("policies", item), Policy(record, policy.arrays).encode())
    workspace.make_current("tâche", policy="tâche-p111111111")
    described = client.describe("tâche")
    assert (described.policy, [role.name for role in described.roles]) == ("tâche-p111111111", ["tin", "can_b"])
    shutil.rmtree(dataset.folder)
    status, message = refusal(client.describe, "tâche", policy="tâche-p222222222")
    assert (status, "whole text" in message) == ("FAILED_PRECONDITION", True)
    assert client.describe(text, policy="tâche-p222222222").task == "tâche"


def test_a_promoted_policy_is_prepared_before_it_is_asked_for(server, trained, monkeypatch):
    shelf = Shelf(server.workspace)
    shelf.prepare_promoted()
    server.workspace.make_current("stacking", policy=trained.replay)
    shelf.prepare_promoted()
    monkeypatch.setattr(Policy, "read", lambda _: pytest.fail("a request had to load its policy"))
    for task in ("stacking", task_named("stacking").text):
        assert (shelf.served(task).id, shelf.served(task).exercised) == (trained.replay, True)


def test_only_so_much_is_kept(server):
    shelf = Shelf(server.workspace)
    first = shelf.served("stacking")
    assert shelf.served("stacking") is first
    for number in range(KEPT):
        shelf.served("stacking", cell=f"cell {number}")
    assert shelf.served("stacking") is not first
