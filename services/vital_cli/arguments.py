"""The command line's options. This module imports nothing heavy."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NoReturn, get_args

from vital.workflows import limits
from vital_cli import cell_commands, stack_commands

MODELS = get_args(limits.Model)
KINDS = ("episodes", "datasets", "policies", "reports")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _whole(allowed: range) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isascii() and text.isdecimal() and len(text) < 20 and int(text) in allowed):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {allowed[0]} to {allowed[-1]}")
        return int(text)

    return number


def _cell_share(text: str) -> float:
    parts = re.fullmatch(r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*:\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*", text)
    if not parts or not (total := float(parts[1]) + float(parts[2])):
        raise argparse.ArgumentTypeError(f"{text!r} is not a ratio of twin to cell, such as 70:30")
    return float(parts[2]) / total


def _operator(text: str) -> str:
    if text != "scripted":
        known = text in ("camera", "browser")
        what = f"the {text} operator does not exist in this version" if known else f"unknown operator {text!r}"
        raise argparse.ArgumentTypeError(f"{what}; use --operator scripted")
    return text


def _shared(*options: tuple[str, dict[str, Any]]) -> _Parser:
    group = _Parser(add_help=False)
    for name, settings in options:
        group.add_argument(name, **settings)
    return group


def parser() -> argparse.ArgumentParser:
    seed_range = _whole(limits.SEED)
    output = _shared(
        ("--json", {"action": "store_true", "default": argparse.SUPPRESS, "help": "print one JSON object"})
    )
    task = _shared(
        ("task", {"metavar": "TASK", "help": "a built-in task's name, or a YAML file"}),
        ("--cell", {"help": "twin, gap, or a YAML file (default: the task's own cell)"}),
        ("--cell-seed", {"type": seed_range, "metavar": "K", "help": "draws the gap cell's errors (default: 0)"}),
    )
    open_loop = _shared(
        ("--open-loop", {"action": "store_true", "help": "look once before each subtask, and never try again"})
    )
    policy = _shared(
        (
            "--policy",
            {"metavar": "P", "help": "an id, a policy's name or a task's (default: this task's promoted policy)"},
        )
    )
    operator = _shared(("--operator", {"type": _operator, "required": True, "help": "only scripted in this version"}))
    compute = _shared(
        (
            "--workers",
            {"type": _whole(limits.WORKERS), "metavar": "N", "help": "worker processes (default: one a core)"},
        ),
        ("--address", {"metavar": "HOST:PORT", "help": "a Ray cluster to use in place of a local one"}),
    )
    detach = _shared(("--detach", {"action": "store_true", "help": "queue the job in the stack, and return at once"}))
    seed = _shared(("--seed", {"type": seed_range, "default": 0, "metavar": "S", "help": "(default: 0)"}))
    script = _shared(("--script", {"metavar": "FILE", "help": "the scripted operator's grasps"}))
    model = _shared(("--model", {"choices": MODELS, "default": "spline", "help": "(default: spline)"}))
    trials = _shared(
        ("--trials", {"type": _whole(limits.TRIALS), "default": 100, "metavar": "N", "help": "(default: 100)"})
    )

    top = _Parser(
        prog="vital",
        description="Teach two UR5e arms a task from a handful of demonstrations.",
        epilog="Start with `vital learn stacking`. VITAL_HOME names the workspace (default: ~/.local/share/vital).",
    )
    top.add_argument("--json", action="store_true", help="print one JSON object")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, *groups: _Parser) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, parents=[*groups, output])

    learn = command(
        "learn", "demonstrate, generate, train, evaluate and report", task, trials, seed, model, script, compute, detach
    )
    learn.add_argument(
        "--demos", type=_whole(limits.DEMOS), metavar="N", help="your newest N (default: all, or 5 scripted)"
    )
    learn.add_argument(
        "--episodes", type=_whole(limits.EPISODES_TO_LEARN), default=2000, metavar="N", help="(default: 2000)"
    )

    record = command("record", "record demonstrations", task, operator, script, compute)
    record.add_argument("--count", type=_whole(limits.DEMOS), default=5, metavar="N", help="(default: 5)")
    record.add_argument("--seed", type=seed_range, metavar="S", help="(default: one not used yet)")

    generate = command("generate", "multiply demonstrations into validated episodes", task, seed, compute, detach)
    generate.add_argument("--episodes", type=_whole(limits.EPISODES), required=True, metavar="N", help="to accept")
    generate.add_argument(
        "--audit", type=_whole(limits.AUDITS), default=30, metavar="N", help="to rerun in the full twin (default: 30)"
    )

    train = command("train", "train a policy and promote it", task, model, seed, compute, detach)
    train.add_argument("--mix", type=_cell_share, metavar="T:C", help="twin to cell demonstrations, such as 70:30")
    train.add_argument("--dataset", metavar="ID", help="(default: the task's newest)")
    train.add_argument("--epochs", type=_whole(limits.EPOCHS), metavar="N", help="at most (default: the model's own)")

    evaluate = command(
        "eval", "evaluate a policy in a simulated cell", task, policy, trials, seed, open_loop, compute, detach
    )
    evaluate.add_argument("--disturb", action="store_true", help="move a target 5 cm during the approach, once a trial")

    correct = command(
        "correct",
        "find a policy's failures and correct them",
        task,
        operator,
        policy,
        open_loop,
        script,
        compute,
        detach,
    )
    correct.add_argument(
        "--count", type=_whole(limits.DEMOS), default=5, metavar="N", help="failures to find (default: 5)"
    )
    correct.add_argument("--episode", metavar="E", help="play this recorded failure again, and correct it instead")
    correct.add_argument("--seed", type=seed_range, metavar="S", help="(default: one not used yet)")

    finetune = command(
        "finetune", "learn from the corrections, and promote the result unless it is worse", task, seed, compute, detach
    )
    finetune.add_argument(
        "--trials",
        type=_whole(limits.TRIALS),
        metavar="N",
        help="regression scenes (default: 40, fewer for a long task)",
    )

    actions = command("tasks", "list, show, start and check task files").add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="the built-in tasks", parents=[output])
    actions.add_parser("show", help="a task's cell, objects and goal", parents=[task, output])
    actions.add_parser("check", help="validate a task, and plan 100 of its scenes", parents=[task, script, output])
    new = actions.add_parser("new", help="write a task file to start from", parents=[output])
    new.add_argument("name", metavar="NAME", help="the task's name, or the file to write")
    new.add_argument("--like", metavar="TASK", help="copy this built-in task")

    listing = command("list", "list what the workspace holds")
    listing.add_argument("kind", nargs="?", choices=KINDS)
    listing.add_argument("--task", metavar="TASK", help="only this task's")
    listing.add_argument("--origin", help="only episodes of this origin, such as scripted or policy")
    listing.add_argument("--outcome", help="only episodes that ended in success, in failure, or with this cause")
    listing.add_argument("--parent", metavar="ID", help="only episodes that correct this one")
    command("show", "show an episode, a dataset, a policy or a report").add_argument("id", metavar="ID")
    command("remove", "delete episodes, datasets, policies or reports").add_argument("ids", nargs="+", metavar="ID")
    relabel = command("relabel", "change an episode's outcome")
    relabel.add_argument("id", metavar="ID")
    relabel.add_argument("--outcome", required=True, help="success, or the cause of failure")
    promote = command("promote", "make a policy its task's default")
    promote.add_argument("policy", metavar="P", help="an id, a policy's name, or a task's name for its newest policy")
    command("rollback", "go back to the policy that was promoted before").add_argument("task", metavar="TASK")
    name = command("name", "give a policy a name of your own")
    name.add_argument("policy", metavar="ID")
    name.add_argument("name", metavar="NAME")

    job = _shared(("id", {"metavar": "JOB"}))
    actions = command("jobs", "list and manage a stack's jobs").add_subparsers(dest="action", metavar="ACTION")
    actions.add_parser("list", help="every job, in the order of the queue", parents=[output])
    actions.add_parser("watch", help="follow a job, and print its result", parents=[job, output])
    actions.add_parser("cancel", help="stop a job, keeping its finished work", parents=[job, output])
    actions.add_parser("resume", help="go on with a cancelled or failed job", parents=[job, detach, output])
    actions.add_parser("remove", help="forget a job that has ended", parents=[job, output])
    runs = _shared(("--count", {"type": _whole(limits.DEMOS), "default": 1, "metavar": "N", "help": "(default: 1)"}))
    cell_commands.add(command, task, policy, runs, seed, open_loop)
    stack_commands.add(command)
    return top
