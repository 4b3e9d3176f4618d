"""Promoting, rolling back and naming policies, and finding and relabelling episodes, with no stack."""

import shutil

import pytest

from making import store_empty_episode


@pytest.fixture
def policies(user, made):
    """Three policies of stacking, promoted in this order."""
    items = [made.train["policy"], "stacking-p000000001", "stacking-p000000002"]
    for item in items[1:]:
        shutil.copy(user.workspace.path("policies", items[0]), user.workspace.path("policies", item))
        user.json("promote", item)
    return items


def test_rollback_goes_back_one_promotion_at_a_time(user, policies):
    first, second, third = policies
    user.json("promote", third)
    assert user.json("rollback", "stacking") == {"task": "stacking", "promoted": second, "replaced": third}
    assert user.json("rollback", user.task_file())["promoted"] == first
    assert "no earlier promoted policy" in user.refused("rollback", "stacking")
    assert user.json("promote", "stacking")["promoted"] == third
    assert user.json("rollback", "stacking")["promoted"] == first == user.workspace.current("stacking").policy


def test_rollback_passes_over_a_removed_policy_and_refuses_a_damaged_one(user, policies):
    first, second, third = policies
    whole = (path := user.workspace.path("policies", first)).read_bytes()
    path.write_bytes(whole[:-1])
    user.json("remove", second)
    assert "damaged" in user.refused("rollback", "stacking")
    path.write_bytes(whole)
    user.json("remove", third)
    assert user.json("rollback", "stacking") == {"task": "stacking", "promoted": first, "replaced": None}


def test_a_name_stands_for_one_policy(user, policies):
    first, second, _ = policies
    user.json("name", first, "best")
    assert user.json("promote", "best")["promoted"] == user.json("show", "best")["id"] == first
    user.json("name", second, "best")
    assert [row["name"] for row in user.json("list", "policies")["policies"]] == [None, "best", None]
    assert user.json("eval", "stacking", "--policy", "best", "--trials", 1)["policy"] == second
    for name in ("tray", first):
        assert "could be taken for a task or an id" in user.refused("name", second, name)
    assert "cannot be a name" in user.refused("name", second, "../best")
    shutil.copy(user.workspace.path("policies", first), user.workspace.path("policies", "cups-p000000003"))
    assert "a policy of another task" in user.refused("name", "cups-p000000003", "best")
    user.json("remove", second)
    assert "unknown policy 'best'" in user.refused("promote", "best")


def test_episodes_are_found_and_relabelled(user, made):
    def found(*options):
        return [row["id"] for row in user.json("list", "episodes", *options)["episodes"]]

    shown = made.record["episodes"]
    store_empty_episode(user.workspace, "stacking-e1", origin="policy", failure="toppled")
    store_empty_episode(user.workspace, "stacking-e2", origin="corrected", parent="stacking-e1")
    assert found("--parent", "stacking-e1") == ["stacking-e2"]
    assert found("--origin", "scripted", "--outcome", "success", "--task", "stacking") == shown
    assert user.json("relabel", shown[0], "--outcome", "clumsy") == {
        "id": shown[0],
        "outcome": "clumsy",
        "was": "success",
    }
    assert found("--outcome", "failure") == [shown[0], "stacking-e1"]
    assert found("--outcome", "topled") == []
    assert "did you mean 'toppled'" in user.said
    assert "did you mean 'policy'" in user.refused("list", "--origin", "polcy")
    assert "among episodes, not policies" in user.refused("list", "policies", "--outcome", "success")
    assert "unknown episode" in user.refused("relabel", made.train["policy"], "--outcome", "success")
    assert "outcome" in user.refused("relabel", "stacking-e1", "--outcome", "")


@pytest.mark.parametrize("command", ["jobs", "jobs cancel stacking-j1", "train stacking --detach"])
def test_jobs_need_a_stack(user, command):
    assert "none is running" in user.refused(*command.split())
