"""The commands that are not requests. Each imports what it needs, since PyBullet and Ray are slow to load."""

from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vital.world import library

if TYPE_CHECKING:
    from vital.world.task import Task

Result = dict[str, Any]


def run(name: str, args: Namespace) -> Result:
    if name in _COMMANDS:
        return _COMMANDS[name](args)
    from vital_cli import requesting

    return requesting.run(args)


def _task(args: Namespace) -> "Task":
    from vital.workflows.tasks import open_task

    return open_task(args.task, args.cell, args.cell_seed)


def _record(args: Namespace) -> Result:
    from vital.twin.script import load_script
    from vital.wire.connected import connected_stack
    from vital.workflows.record import record, unused_seed
    from vital_cli.requesting import local_site, require_no_local_compute

    script = load_script(task := _task(args), args.script)
    if stack := connected_stack():
        from vital_cli.cell_commands import record_live

        require_no_local_compute(args)
        return record_live(stack, task, script, args.count, args.seed)
    site = local_site(args)
    site.workspace.require_writable()
    seed = unused_seed(site.workspace, task.name) if args.seed is None else args.seed
    with site.cluster() as ray:
        return {"episodes": record(site.workspace, ray, task, script, args.count, seed), "seed": seed}


def _jobs(args: Namespace) -> Result:
    from vital_cli.remote import jobs

    return jobs(args)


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


_COMMANDS: dict[str, Callable[[Namespace], Result]] = {
    "record": _record,
    "jobs": _jobs,
    "tasks_list": _tasks_list,
    "tasks_show": _tasks_show,
    "tasks_check": _tasks_check,
    "tasks_new": _tasks_new,
}
