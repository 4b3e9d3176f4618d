"""Whole runs that end in a report: evaluating a stored policy, and learning one from start to finish."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vital.errors import VitalError
from vital.generate.cluster import Cluster
from vital.policy.policy import Policy
from vital.store.files import write_atomically
from vital.store.workspace import Workspace, make_id
from vital.twin.script import Script, load_script
from vital.workflows import generate, record
from vital.workflows.evaluate import evaluate, failures
from vital.workflows.progress import say
from vital.workflows.report.gather import gather
from vital.workflows.report.interval import wilson_interval
from vital.workflows.report.page import render
from vital.workflows.site import Site
from vital.world.task import Task

DEMONSTRATIONS = 5


def evaluate_stored(site: Site, task: Task, item: str, trials: int, seed: int) -> dict[str, Any]:
    policy = Policy.read(site.workspace.path("policies", item))
    with site.cluster() as ray:
        return _judge(site.workspace, ray, task, item, policy, trials, seed, {})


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
            with _timed(seconds, "demonstrate"):
                made = record.record(workspace, ray, task, operator, demos or DEMONSTRATIONS, seed, automatic=True)
                prepared = generate.prepare(workspace, task, made, episodes, seed)
        with _timed(seconds, "generate"):
            dataset, manifest = generate.generate(workspace, ray, *prepared)
        with _timed(seconds, "train"):
            from vital.workflows.train import train

            item, policy = train(workspace, dataset, model, seed)
        result = _judge(workspace, ray, task, item, policy, trials, seed, seconds)
    made_from = {"demonstrations": prepared[0].demonstrations, "dataset": dataset}
    return result | made_from | manifest.model_dump(exclude={"chunks", "digest"})


def _judge(
    workspace: Workspace,
    ray: Cluster,
    task: Task,
    item: str,
    policy: Policy,
    trials: int,
    seed: int,
    seconds: dict[str, float],
) -> dict[str, Any]:
    with _timed(seconds, "evaluate"):
        outcomes = evaluate(ray, task, policy, trials, seed)
    report = workspace.path("reports", make_id(task.name, "reports", task.digest, item, trials, seed))
    write_atomically(report, render(gather(task, item, policy, outcomes, seed, seconds)).encode())
    successes, arms = sum(outcome.failure is None for outcome in outcomes), list(task.cell.arms)
    return {
        "policy": item,
        "successes": successes,
        "trials": trials,
        "interval": wilson_interval(successes, trials),
        "failures": failures(outcomes),
        "already_done": sum(outcome.failure is None and not outcome.picks for outcome in outcomes),
        "picks": dict.fromkeys(arms, 0) | Counter(arms[arm] for outcome in outcomes for arm in outcome.picks),
        "report": str(report),
        "seconds": seconds,
    }


@contextmanager
def _timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - began, 2)
