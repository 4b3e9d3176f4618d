"""Commands for the live cell. Each imports what it needs, so that `--help` stays quick."""

import secrets
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from vital.errors import VitalError

if TYPE_CHECKING:
    from vital.twin.script import Script
    from vital.wire.stack import Stack
    from vital.wire.v1.runner_pb2 import RunOutcome
    from vital.world.task import Task

Result = dict[str, Any]


def add(command: Callable[..., ArgumentParser], *run_options: ArgumentParser) -> None:
    """Each parser sets the default `run`, and may set `in_words`."""
    run = command("run", "run a policy on the stack's live cell, and record each run", *run_options)
    run.add_argument("--correct", action="store_true", help="let a person nudge the arms, or take them over")
    run.add_argument("--episode", metavar="E", help="play this recorded failure again, in place of new scenes")
    run.set_defaults(run=_run, in_words=_run_in_words)

    stop = command("stop", "stop the live cell's arms, and keep them stopped")
    how = stop.add_mutually_exclusive_group()
    how.add_argument("--reason", default="by `vital stop`", metavar="TEXT", help="shown to whoever wants to move them")
    how.add_argument("--clear", action="store_true", help="allow motion again; this itself moves nothing")
    stop.set_defaults(run=_stop, in_words=_stop_in_words)


def record_live(stack: "Stack", task: "Task", script: "Script", count: int, seed: int | None) -> Result:
    """Have the scripted operator give this many successful demonstrations on the live cell."""
    from vital.wire.runner_client import RunnerClient

    # Drawn, since only the trainer knows which seeds are used, and recording must not need it.
    seed = secrets.randbelow(2**31) if seed is None else seed
    with RunnerClient(stack) as runner:
        takes = runner.demonstrate(task.text, script.model_dump_json(), count, seed)
        episodes = [outcome.episode for outcome in _watched(takes, "demonstrate", count, "demo")]
    return {"episodes": episodes, "seed": seed}


def _run(args: Namespace) -> Result:
    stack = _stack()
    from vital.wire.runner_client import RunnerClient
    from vital.workflows.tasks import open_task

    task = open_task(args.task, args.cell, args.cell_seed)
    if args.episode == "":
        raise VitalError("--episode is empty; see `vital list --outcome failure`")
    options = {"open_loop": args.open_loop, "correct": args.correct, "episode": _text(args.episode or "")}
    same_cell = args.cell is not None or args.cell_seed is not None
    with RunnerClient(stack) as runner:
        runs = runner.run(task.text, _text(args.policy or ""), args.count, args.seed, same_cell=same_cell, **options)
        outcomes = list(_watched(runs, "run", args.count, "run"))
    failures = Counter(outcome.failure for outcome in outcomes if outcome.failure)
    return {
        "task": task.name,
        "policy": outcomes[0].policy,
        "successes": len(outcomes) - failures.total(),
        "trials": len(outcomes),
        "failures": dict(failures.most_common()),
        "episodes": [outcome.episode for outcome in outcomes],
        "corrected": [outcome.episode for outcome in outcomes if outcome.corrected and not outcome.failure],
    }


def _watched(outcomes: "Iterator[RunOutcome]", label: str, count: int, unit: str) -> "Iterator[RunOutcome]":
    from vital.workflows.progress import bar, say

    with bar(label, count, unit) as advance:
        for outcome in outcomes:
            if outcome.detail:
                say(f"{outcome.episode}: the supervisor refused a command: {outcome.detail}")
            if outcome.missed:
                say(f"{outcome.episode}: the recorder missed {outcome.missed} messages")
            advance(1)
            yield outcome


def _stop(args: Namespace) -> Result:
    from vital.wire.robot_client import RobotClient

    with RobotClient(_stack()) as robot:
        status = robot.clear_stop() if args.clear else robot.stop(_text(args.reason))
    return {"stopped": bool(status.stopped), "reason": status.stopped}


def _text(argument: str) -> str:
    """A shell can pass bytes that are not text, and a stop's reason must not keep the arms moving."""
    return argument.encode(errors="replace").decode()


def _stack() -> "Stack":
    from vital.wire.connected import connected_stack

    if (stack := connected_stack()) is None:
        raise VitalError(
            "the live cell is part of a stack, and none is connected; start one with `vital up`, "
            "or with `docker compose up` and then `vital connect`"
        )
    return stack


def _run_in_words(result: Result) -> str:
    lines = [f"{result['policy']} did {result['task']} in {result['successes']} of {result['trials']} runs."]
    lines += [f"  {cause.replace('_', ' ')}: {number}" for cause, number in result["failures"].items()]
    lines.append(f"Recorded as {', '.join(result['episodes'])}.")
    if corrected := result["corrected"]:
        lines.append(f"{len(corrected)} of the successes had a person's help, which `vital finetune` learns from.")
    return "\n".join(lines)


def _stop_in_words(result: Result) -> str:
    if result["stopped"]:
        return f"The robot is stopped ({result['reason']}). When it is safe, run `vital stop --clear`."
    return "The stop is cleared. Nothing moves until it is commanded to."
