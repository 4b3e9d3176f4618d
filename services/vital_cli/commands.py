"""One function for each command. Each imports what it needs, since PyBullet, Ray and torch are slow to load."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vital.errors import VitalError, unknown_name
from vital.home import workspace_root
from vital.world import library

if TYPE_CHECKING:
    from vital.store.workspace import Workspace
    from vital.world.task import Task

Result = dict[str, Any]


def _workspace(*, writing: bool = False) -> "Workspace":
    from vital.store.workspace import Workspace

    workspace = Workspace(workspace_root())
    if writing or workspace.root.is_file():
        workspace.require_writable()
    return workspace


def _task(args: Namespace) -> "Task":
    from vital.workflows.tasks import open_task

    return open_task(args.task, args.cell)


def _stored_task(workspace: "Workspace", task: str) -> "tuple[str, Task | None]":
    """A task's name, and the task itself if it has a file. What is stored under a name outlives the file."""
    from vital.world.spec import read_spec
    from vital.world.task import Task

    if task not in library.names("task") and Path(task).stem == task and not Path(task).is_file():
        if task not in workspace.tasks():
            raise VitalError(unknown_name("task", task, {*library.names("task"), *workspace.tasks()}))
        return task, None
    found = read_spec(library.find("task", task), Task)
    return found.name, found


def _learn(args: Namespace) -> Result:
    from vital.workflows.runs import Compute, learn

    options = {key: getattr(args, key) for key in ("demos", "episodes", "trials", "seed", "model", "script")}
    task = _task(args)
    return learn(_workspace(writing=True), Compute(args.workers, args.address), task, **options)


def _record(args: Namespace) -> Result:
    from vital.generate.cluster import cluster
    from vital.twin.script import load_script
    from vital.workflows.record import record, unused_seed

    if args.operator != "scripted":
        raise VitalError(f"the {args.operator} operator does not exist in this version; use --operator scripted")
    task, workspace = _task(args), _workspace(writing=True)
    script = load_script(task, args.script)
    seed = unused_seed(workspace, task.name) if args.seed is None else args.seed
    with cluster(args.workers, args.address) as ray:
        return {"episodes": record(workspace, ray, task, script, args.count, seed), "seed": seed}


def _generate(args: Namespace) -> Result:
    from vital.generate.cluster import cluster
    from vital.workflows.generate import default_demonstrations, generate_on_demand, prepare

    task, workspace = _task(args), _workspace(writing=True)
    recipe, lessons = prepare(workspace, task, default_demonstrations(workspace, task), args.episodes, args.seed)
    connect = partial(cluster, args.workers, args.address)
    item, manifest = generate_on_demand(workspace, connect, recipe, lessons, args.audit)
    return {"dataset": item} | manifest.model_dump(exclude={"chunks"})


def _train(args: Namespace) -> Result:
    from vital.workflows.stored import choose_dataset

    workspace = _workspace(writing=True)
    name, task = _stored_task(workspace, args.task)
    dataset = choose_dataset(workspace, name, args.dataset, task)

    from vital.workflows.train import train

    item, policy = train(workspace, dataset, args.model, args.seed, args.epochs)
    training = policy.record.training
    summary = training.model_dump(exclude={"train_loss", "validation_loss"}) | {"epochs": len(training.train_loss)}
    return {"policy": item, "model": args.model, "dataset": dataset} | summary


def _eval(args: Namespace) -> Result:
    from vital.workflows.runs import Compute, evaluate_stored
    from vital.workflows.stored import choose_policy

    task, workspace = _task(args), _workspace(writing=True)
    policy = choose_policy(workspace, task, args.policy)
    return evaluate_stored(workspace, Compute(args.workers, args.address), task, policy, args.trials, args.seed)


def _tasks_list(_: Namespace) -> Result:
    from vital.world.spec import read_spec
    from vital.world.task import Task

    return {"tasks": {name: read_spec(library.find("task", name), Task).description for name in library.names("task")}}


def _tasks_show(args: Namespace) -> Result:
    from vital.workflows.tasks import describe

    return describe(_task(args))


def _tasks_check(args: Namespace) -> Result:
    from vital.workflows.tasks import check

    return check(_task(args), args.script)


def _tasks_new(args: Namespace) -> Result:
    from vital.workflows.tasks import new

    return {"path": str(new(args.name, args.like))}


def _list(args: Namespace) -> Result:
    from vital.store.workspace import KINDS
    from vital.workflows.stored import listing

    workspace = _workspace()
    task = _stored_task(workspace, args.task)[0] if args.task else None
    return {kind: listing(workspace, kind, task) for kind in ([args.kind] if args.kind else KINDS)}


def _show(args: Namespace) -> Result:
    from vital.workflows.stored import details

    return details(_workspace(), args.id)


def _remove(args: Namespace) -> Result:
    workspace, items = _workspace(), list(dict.fromkeys(args.ids))
    # One mistyped id stops the command before anything is gone.
    for item in items:
        workspace.find(item)
    for item in items:
        workspace.remove(item)
    return {"removed": items}


def _promote(args: Namespace) -> Result:
    from vital.policy.policy import Policy

    workspace = _workspace()
    task = Policy.read(workspace.path(workspace.find(args.id, ("policies",)), args.id)).record.task
    workspace.make_current(task, policy=args.id)
    return {"task": task, "promoted": args.id}


COMMANDS: dict[str, Callable[[Namespace], Result]] = {
    "learn": _learn,
    "record": _record,
    "generate": _generate,
    "train": _train,
    "eval": _eval,
    "tasks_list": _tasks_list,
    "tasks_show": _tasks_show,
    "tasks_check": _tasks_check,
    "tasks_new": _tasks_new,
    "list": _list,
    "show": _show,
    "remove": _remove,
    "promote": _promote,
}
