"""From arguments to a request, which then runs here or in the connected stack."""

from argparse import Namespace
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from vital.errors import VitalError
from vital.generate.cluster import cluster
from vital.home import workspace_root
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace
from vital.twin.script import load_script
from vital.wire.connected import connected_stack, stray
from vital.workflows.progress import say
from vital.workflows.request import Request, Result, StoredTask
from vital.workflows.requests import REQUESTS, parse, perform
from vital.workflows.site import Site
from vital.workflows.tasks import open_task
from vital.world import library
from vital.world.spec import read_spec
from vital.world.task import Task


def run(args: Namespace) -> Result:
    request = _request(args)
    if stack := connected_stack():
        from vital_cli import remote

        require_no_local_compute(args)
        return remote.send(stack, args.command, request, detach=getattr(args, "detach", False))
    if getattr(args, "detach", False):
        raise VitalError("--detach leaves a job with a stack, and none is running; start one with `vital up`")
    return perform(request, local_site(args))


def local_site(args: Namespace) -> Site:
    workspace = Workspace(workspace_root())
    if stray():
        say(f"A stack seems to be running, but this command works on {workspace.root}. `vital connect` changes that.")
    connect = partial(cluster, getattr(args, "workers", None), getattr(args, "address", None))
    return Site(workspace, Catalog(workspace), connect)


def require_no_local_compute(args: Namespace) -> None:
    if getattr(args, "address", None):
        raise VitalError("--address cannot be used with a stack, which has workers of its own")
    if getattr(args, "workers", None):
        say("--workers has no effect on a stack, which uses all of its own workers.")


def _request(args: Namespace) -> Request:
    """Every file that the arguments name is read here, on the user's machine."""
    fields: dict[str, Any] = {name: getattr(args, name) for name in REQUESTS[args.command].model_fields}
    if "cell" in args:
        fields |= _in_cell(args, REQUESTS[args.command].model_fields.keys())
    elif fields.get("task"):
        fields["task"] = _stored_task(args.task)
    return parse(args.command, fields)


def _in_cell(args: Namespace, wanted: Collection[str]) -> dict[str, Any]:
    """The task, and the cell's identity if the user named a cell. `train` needs no task file until they do."""
    named, by_name = args.cell is not None or args.cell_seed is not None, args.command == "train"
    if by_name and not named:
        return {"task": _stored_task(args.task)}
    task = open_task(args.task, args.cell, args.cell_seed)
    fields: dict[str, Any] = {"task": _stored_task(args.task) if by_name else task.text}
    if "cell" in wanted and named:
        fields["cell"] = task.cell.identity
    if "script" in wanted and args.script:
        fields["script"] = load_script(task, args.script)
    return fields


def _stored_task(task: str) -> StoredTask | dict[str, str]:
    if task not in library.names("task") and Path(task).stem == task and not Path(task).is_file():
        return {"name": task}
    found = read_spec(library.find("task", task), Task)
    return StoredTask(name=found.name, text=found.text)
