"""Looking at what a workspace holds."""

from typing import Any

from vital.episodes import log
from vital.episodes.episode import Episode
from vital.episodes.segments import segment
from vital.errors import VitalError
from vital.generate.dataset import Dataset
from vital.policy.policy import Policy
from vital.store.workspace import Kind, Workspace, task_of
from vital.workflows.progress import say
from vital.world.task import Task


def listing(workspace: Workspace, kind: Kind, task: str | None) -> list[dict[str, Any]]:
    """A short row for each item. A damaged one is listed as such, so that it can be found and removed."""
    rows = []
    for item in workspace.ids(kind, task):
        try:
            rows.append({"id": item} | _summary(workspace, kind, item))
        except VitalError as error:
            rows.append({"id": item, "unreadable": str(error)})
    return rows


def details(workspace: Workspace, item: str) -> dict[str, Any]:
    kind = workspace.find(item)
    path = workspace.path(kind, item)
    shown = {"id": item, "path": str(path)} | _summary(workspace, kind, item)
    if kind == "episodes":
        return shown | _segments(log.read(path))
    if kind == "datasets":
        dataset = Dataset(path)
        job = dataset.job()[0]
        shown |= {"demonstrations": job.demonstrations, "subtasks": job.skills.subtasks}
        return shown | (dataset.manifest().model_dump(exclude={"chunks"}) if dataset.finished else {})
    if kind == "policies":
        record = Policy.read(path).record
        training = record.training.model_dump(exclude={"train_loss", "validation_loss"})
        return shown | {"subtasks": record.skills.subtasks, "epochs": len(record.training.train_loss)} | training
    return shown


def choose_dataset(workspace: Workspace, task: str, name: str | None) -> str:
    """The dataset named, or else the one that was last generated for the task."""
    if name:
        workspace.find(name, ("datasets",))
        if task_of(name) != task:
            raise VitalError(f"{name} is a dataset of {task_of(name)}, not of {task}")
        return name
    finished = [item for item in workspace.ids("datasets", task) if Dataset(workspace.path("datasets", item)).finished]
    if not finished:
        raise VitalError(f"{workspace.root} has no finished dataset of {task}; make one with `vital generate`")
    current = workspace.current(task).dataset
    return current if current in finished else finished[-1]


def choose_policy(workspace: Workspace, task: Task, name: str | None) -> str:
    """A policy's id, or the promoted policy of a task: the one named, this one, or the one that it borrows from."""
    for owner in [name] if name else [task.name, task.policy_from]:
        if owner and workspace.ids("policies", owner) and (promoted := workspace.current(owner).policy):
            if not name and owner != task.name:
                say(f"{task.name} has no policy of its own; using the {owner} policy {promoted}.")
            return promoted
    if name:
        workspace.find(name, ("policies",))
        return name
    raise VitalError(
        f"{task.name} has no promoted policy; run `vital learn {task.policy_from or task.name}`, or give --policy"
    )


def _summary(workspace: Workspace, kind: Kind, item: str) -> dict[str, Any]:
    path = workspace.path(kind, item)
    if kind == "episodes":
        header = log.read_header(path)
        return header.model_dump() | {"duration": round(header.duration, 1)}
    if kind == "datasets":
        dataset = Dataset(path)
        return dataset.job()[0].model_dump(include={"task", "episodes", "seed", "created"}) | {
            "finished": dataset.finished
        }
    if kind == "policies":
        summary = Policy.read(path).record.model_dump(include={"task", "model", "dataset", "created"})
        return summary | {"promoted": workspace.current(task_of(item)).policy == item}
    return {"task": task_of(item), "path": str(path)}


def _segments(episode: Episode) -> dict[str, Any]:
    try:
        parts = [part for routine in segment(episode, episode.task) for part in routine]
    except VitalError as error:
        return {"frames": len(episode.frames), "unusable": str(error)}
    arms, times = list(episode.task.cell.arms), [round(frame.observation.time, 2) for frame in episode.frames]
    rows = [
        {"event": p.event, "at": times[p.at], "arm": arms[p.arm], "object": p.role, "anchor": p.anchor or "table"}
        for p in parts
    ]
    return {"frames": len(episode.frames), "segments": rows}
