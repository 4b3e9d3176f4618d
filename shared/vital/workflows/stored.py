"""Looking at what a workspace holds."""

from typing import Any, get_args

from vital.episodes import labels, log
from vital.episodes.episode import Episode, Header
from vital.errors import VitalError, unknown_name
from vital.generate.dataset import Dataset
from vital.generate.hindsight import routines_in
from vital.policy.policy import Policy
from vital.store.records import edition
from vital.store.workspace import Kind, Workspace, task_of
from vital.workflows.progress import say
from vital.workflows.site import Site
from vital.world.task import Task, task_from_text


def listing(site: Site, kind: Kind, task: str | None) -> list[dict[str, Any]]:
    """A short row for each item. A damaged one is listed as such, so that it can be found and removed."""
    if kind == "episodes":
        return site.catalog.episodes(task)
    rows = []
    for item in site.workspace.ids(kind, task):
        try:
            rows.append({"id": item} | _summary(site, kind, item))
        except VitalError as error:
            rows.append({"id": item, "unreadable": str(error)})
    return rows


def matching_episodes(
    site: Site, task: str | None, origin: str | None, outcome: str | None, parent: str | None
) -> list[dict[str, Any]]:
    if origin is not None and origin not in (origins := get_args(Header.model_fields["origin"].annotation)):
        raise VitalError(unknown_name("origin", origin, origins))
    rows = site.catalog.episodes(task, origin, outcome, parent)
    if not rows and outcome not in (None, "success", "failure"):
        causes = {row["failure"] for row in site.catalog.episodes(outcome="failure")}
        if outcome not in causes:
            say(
                f"No episode has that outcome: {unknown_name('outcome', str(outcome), {'success', 'failure', *causes})}"
            )
    return rows


def relabel(site: Site, item: str, failure: str | None) -> dict[str, Any]:
    path = site.workspace.path(site.workspace.find(item, ("episodes",)), item)
    before = log.read_header(path).failure
    labels.relabel(path, failure)
    return {"id": item, "outcome": failure or "success", "was": before or "success"}


def details(site: Site, item: str) -> dict[str, Any]:
    kind = site.workspace.find(item)
    path = site.workspace.path(kind, item)
    shown = {"id": item, "path": str(path)} | _summary(site, kind, item)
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
        shown |= {"subtasks": record.skills.subtasks, "epochs": len(record.training.train_loss)} | training
        return shown | record.model_dump(include={"mix", "cells", "rounds"})
    return shown


def choose_dataset(workspace: Workspace, task: str, name: str | None, as_now: Task | None = None) -> str:
    """The dataset named, or else the one that was last generated for the task: for `as_now`, if that is given."""

    def fits(item: str) -> bool:
        job = Dataset(workspace.path("datasets", item)).job()[0]
        return as_now is None or edition(task_from_text(job.task_text)) == edition(as_now)

    if name:
        workspace.find(name, ("datasets",))
        if task_of(name) != task:
            raise VitalError(f"{name} is a dataset of {task_of(name)}, not of {task}")
        if cell := Dataset(workspace.path("datasets", name)).job()[0].cell:
            raise VitalError(f"{name} is made from episodes in {cell}; it is used by `vital finetune` or `--mix`")
        if not fits(name):
            say(f"{name} was generated when {task} had other objects, regions or another goal.")
        return name
    finished = [item for item in workspace.ids("datasets", task) if Dataset(workspace.path("datasets", item)).finished]
    finished = [item for item in finished if not Dataset(workspace.path("datasets", item)).job()[0].cell]
    if not finished:
        raise VitalError(f"{workspace.root} has no finished dataset of {task}; make one with `vital generate`")
    current = workspace.current(task, strict=False).dataset
    newest_first = sorted(finished, key=lambda item: item == current)[::-1]
    if chosen := next(filter(fits, newest_first), None):
        return chosen
    raise VitalError(
        f"{workspace.path('datasets', newest_first[0])} was generated when {task} had other objects, regions or "
        "another goal; run `vital generate` again, or name it with --dataset"
    )


def choose_policy(workspace: Workspace, task: Task, name: str | None) -> str:
    """A policy by id or name, or the promoted one of a task: the one named, this one, or one that it borrows from."""
    owners = [name] if name else [task.name, *filter(None, [task.policy_from])]
    if not (item := next(filter(None, (_promoted(workspace, owner) for owner in owners)), None)):
        if not name or name in workspace.tasks():
            raise VitalError(
                f"{workspace.root} has no promoted policy of {' or '.join(owners)}; "
                "make one with `vital learn`, or choose one from `vital list policies` with `vital promote`"
            )
        workspace.find(item := workspace.named(name), ("policies",))
    record = Policy.read(workspace.path("policies", item)).record
    if record.task != task.name and not name:
        say(f"{task.name} has no policy of its own; using the {record.task} policy {item}.")
    if record.task == task.name and record.generation.task_edition not in (None, edition(task)):
        say(f"{item} was trained when {task.name} had other objects, regions or another goal.")
    return item


def _promoted(workspace: Workspace, task: str) -> str | None:
    stored = workspace.ids("policies", task)
    return item if stored and (item := workspace.current(task).policy) in stored else None


def _summary(site: Site, kind: Kind, item: str) -> dict[str, Any]:
    path = site.workspace.path(kind, item)
    if kind == "episodes":
        return site.catalog.episode(item)
    if kind == "datasets":
        dataset = Dataset(path)
        summary = dataset.job()[0].model_dump(include={"task", "episodes", "seed", "cell", "created"})
        return summary | {"finished": dataset.finished and bool(dataset.manifest())}
    if kind == "policies":
        summary = Policy.read(path).record.model_dump(include={"task", "model", "dataset", "parent", "created"})
        current = site.workspace.current(task_of(item), strict=False)
        return summary | {"promoted": current.policy == item, "name": current.names.get(item)}
    return {"task": task_of(item), "path": str(path)}


def _segments(episode: Episode) -> dict[str, Any]:
    try:
        parts = [part for routine in routines_in(episode, episode.task) for part in routine]
    except VitalError as error:
        return {"frames": len(episode.frames), "unusable": str(error)}
    arms, times = list(episode.task.cell.arms), [round(frame.observation.time, 2) for frame in episode.frames]
    rows = [
        {"event": p.event, "at": times[p.at], "arm": arms[p.arm], "object": p.role, "anchor": p.anchor or "table"}
        for p in parts
    ]
    return {"frames": len(episode.frames), "segments": rows}
