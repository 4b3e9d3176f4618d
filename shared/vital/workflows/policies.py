"""Promoting, rolling back and naming policies."""

from typing import Any

from vital.errors import VitalError
from vital.policy.policy import Policy
from vital.store.workspace import Workspace, looks_like_id, task_of
from vital.world import library


def promote(workspace: Workspace, name: str) -> dict[str, Any]:
    """`name` is a policy's id or given name, or a task's name, which stands for its newest policy."""
    item = (workspace.ids("policies", name) or [workspace.named(name)])[-1]
    task = _read(workspace, item).record.task
    workspace.make_current(task, policy=item)
    return {"task": task, "promoted": item}


def roll_back(workspace: Workspace, task: str) -> dict[str, Any]:
    """Promote the policy that was promoted before this one, passing over any that has been removed."""
    with workspace.changing(task, strict=True) as current:
        replaced, stored = current.policy, set(workspace.ids("policies", task)) - {current.policy}
        while current.earlier and current.earlier[-1] not in stored:
            current.earlier.pop()
        if not current.earlier:
            raise VitalError(
                f"{task} has no earlier promoted policy to roll back to; "
                "choose one from `vital list policies` with `vital promote`"
            )
        current.policy = current.earlier.pop()
        _read(workspace, current.policy)
    return {"task": task, "promoted": current.policy, "replaced": replaced}


def give_name(workspace: Workspace, policy: str, name: str) -> dict[str, Any]:
    """A policy has one name. Giving that name to another policy of the same task moves it."""
    workspace.find(item := workspace.named(policy), ("policies",))
    if name in {*library.names("task"), *workspace.tasks()} or looks_like_id(name):
        raise VitalError(f"{name!r} could be taken for a task or an id; choose another name")
    if (holder := workspace.named(name)) != name and task_of(holder) != task_of(item):
        raise VitalError(f"{name!r} is the name of {holder}, a policy of another task; choose another name")
    with workspace.changing(task_of(item), strict=True) as current:
        current.names = {other: given for other, given in current.names.items() if given != name} | {item: name}
    return {"policy": item, "name": name}


def _read(workspace: Workspace, item: str) -> Policy:
    """A damaged policy is refused here, before it can replace one that works."""
    return Policy.read(workspace.path(workspace.find(item, ("policies",)), item))
