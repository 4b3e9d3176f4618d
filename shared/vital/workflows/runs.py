"""Whole runs that end in a report: evaluating a stored policy, and learning one from start to finish."""

from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from vital.errors import VitalError
from vital.generate.cluster import Cluster
from vital.policy.policy import Policy
from vital.store.files import write_atomically
from vital.store.workspace import Workspace, make_id
from vital.twin.script import Script, load_script
from vital.workflows import generate, record
from vital.workflows.evaluate import Outcome, Trials, evaluate, failures
from vital.workflows.progress import say, timed
from vital.workflows.report.gather import gather
from vital.workflows.report.interval import wilson_interval
from vital.workflows.report.page import render
from vital.workflows.site import Site
from vital.world.task import Task

DEMONSTRATIONS = 5


def evaluate_stored(site: Site, task: Task, item: str, count: int, trials: Trials) -> dict[str, Any]:
    policy = Policy.read(site.workspace.path("policies", item))
    if policy.record.cells and task.cell.gap and task.cell.identity not in policy.record.cells:
        say(f"{item} has corrections for {', '.join(policy.record.cells)}, which do not apply in {task.cell.identity}.")
    with site.cluster() as ray:
        return _judge(site.workspace, ray, task, item, policy, count, trials, {})


def learn(
    site: Site,
    task: Task,
    *,
    demos: int | None,
    episodes: int,
    trials: int,
    seed: int,
    model: str,
    script: Script | None,
) -> dict[str, Any]:
    seconds: dict[str, float] = {}
    workspace = site.workspace
    own = site.chosen("demonstrations", lambda: record.own_demonstrations(workspace, task.name)[-(demos or 0) :])
    if own and script:
        raise VitalError(
            f"{task.name} has demonstrations of yours, so --script would go unused; record with it instead"
        )
    operator = script or load_script(task, None)
    prepared = generate.prepare(workspace, task, own, episodes, seed) if own else None
    if own:
        say(f"Learning from your {len(own)} demonstration{'s' * (len(own) > 1)} of {task.name}.")
    else:
        say(f"You have no demonstrations of {task.name}, so the scripted operator makes {demos or DEMONSTRATIONS}.")
    with site.cluster() as ray:
        if prepared is None:
            with timed(seconds, "demonstrate"):
                made = record.record(workspace, ray, task, operator, demos or DEMONSTRATIONS, seed, automatic=True)
                prepared = generate.prepare(workspace, task, made, episodes, seed)
        with timed(seconds, "generate"):
            dataset, manifest = generate.generate(workspace, lambda: nullcontext(ray), *prepared)
        with timed(seconds, "train"):
            from vital.workflows.train import train

            item, policy = train(workspace, dataset, model, seed)
        result = _judge(workspace, ray, task, item, policy, trials, Trials(seed), seconds)
    made_from = {"demonstrations": prepared[0].demonstrations, "dataset": dataset}
    return result | made_from | manifest.model_dump(exclude={"chunks", "digest"})


def write_report(
    workspace: Workspace,
    task: Task,
    item: str,
    policy: Policy,
    outcomes: list[Outcome],
    trials: Trials,
    seconds: dict[str, float],
) -> Path:
    path = workspace.path("reports", make_id(task.name, "reports", task.digest, item, len(outcomes), trials))
    write_atomically(path, render(gather(task, item, policy, outcomes, trials, seconds)).encode())
    return path


def _judge(
    workspace: Workspace,
    ray: Cluster,
    task: Task,
    item: str,
    policy: Policy,
    count: int,
    trials: Trials,
    seconds: dict[str, float],
) -> dict[str, Any]:
    with timed(seconds, "evaluate"):
        outcomes = evaluate(ray, task, policy, count, trials)
    successes, arms = sum(outcome.failure is None for outcome in outcomes), list(task.cell.arms)
    return {
        "policy": item,
        "cell": task.cell.identity,
        "open_loop": trials.open_loop,
        "disturbed": sum(outcome.disturbed for outcome in outcomes),
        "successes": successes,
        "trials": count,
        "interval": wilson_interval(successes, count),
        "failures": failures(outcomes),
        "already_done": sum(outcome.failure is None and not outcome.picks for outcome in outcomes),
        "picks": dict.fromkeys(arms, 0) | Counter(arms[arm] for outcome in outcomes for arm in outcome.picks),
        "report": str(write_report(workspace, task, item, policy, outcomes, trials, seconds)),
        "seconds": seconds,
    }
