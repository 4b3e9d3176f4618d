"""Fine-tuning on a cell's corrections (paper §3.4), and promotion unless the result is worse."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any

from vital.control.agenda import most_actions
from vital.episodes import log
from vital.episodes.episode import Header
from vital.errors import VitalError, tally
from vital.generate.lessons import Lessons
from vital.policy.policy import Policy
from vital.store.records import Mix, Round, edition
from vital.store.workspace import Workspace
from vital.workflows import cell_data, stored
from vital.workflows.generate import generate
from vital.workflows.progress import say, timed
from vital.workflows.record import headers
from vital.workflows.regression import Comparison, Regression, verdict
from vital.workflows.runs import write_report
from vital.workflows.site import Site
from vital.world.task import Task

# For a goal of one action. A longer one gets fewer, since each of its episodes and trials shows that much more.
_EPISODES, _AUDITED, _REGRESSION_SCENES = 300, 9, 40
_CORRECTIONS_SHARE = 0.5


def finetune(site: Site, task: Task, cell: str | None, trials: int | None, seed: int) -> dict[str, Any]:
    workspace, seconds = site.workspace, dict[str, float]()
    found = _corrections(workspace, task.name)
    old_id = site.chosen("policy", lambda: stored.choose_policy(workspace, task, None))
    old = Policy.read(workspace.path("policies", old_id))
    items = site.chosen("corrections", lambda: cell_data.of_one_cell(found, "corrections", cell))
    task = cell_data.in_its_cell(workspace, task, items[-1])
    _new_to(old_id, old, task, items)
    cell_data.twin_dataset(workspace, old.record.dataset).manifest()
    actions, known = most_actions(task), Lessons(old.record.skills, old.traces)
    recipe, lessons = cell_data.prepare(workspace, task, known, items, max(100, _EPISODES // actions), seed)
    items = [item for item in items if item in recipe.demonstrations]
    new = _new_to(old_id, old, task, items)
    open_loop = log.read_header(workspace.path("episodes", items[-1])).open_loop
    with site.cluster() as ray:
        with timed(seconds, "generate"):
            corrected, _ = generate(workspace, lambda: nullcontext(ray), recipe, lessons, max(3, _AUDITED // actions))
        scenes = trials or max(12, _REGRESSION_SCENES // actions)
        regression = Regression(ray, task, old, scenes, seed, open_loop=open_loop)
        with timed(seconds, "train"):
            from vital.workflows.train import fitted, store

            mix = Mix(dataset=corrected, share=_CORRECTIONS_SHARE)
            policy = fitted(workspace, old.record.dataset, old.record.model, seed, None, mix, old)
        with timed(seconds, "evaluate"):
            comparisons = regression.compare(policy)
    rounds = [*old.record.rounds, _round(workspace, task, new, comparisons[0], open_loop=open_loop)]
    policy = _adopted(policy, task, old_id, rounds)
    item, refusal = store(workspace, policy), verdict(comparisons)
    report = write_report(workspace, task, item, policy, comparisons[0].outcomes, comparisons[0].trials, seconds)
    refusal = refusal or _promote(workspace, task, item, old_id)
    if refusal:
        say(f"{item} is stored but not promoted: {refusal}.")
    return {
        "policy": item,
        "promoted": refusal is None,
        "reason": refusal,
        "parent": old_id,
        "cell": task.cell.identity,
        "corrections": items,
        "dataset": corrected,
        "regression": {
            c.name: {"trials": len(c.outcomes), "before": c.old_successes, "after": c.successes} for c in comparisons
        },
        "rounds": [done.model_dump() for done in rounds],
        "report": str(report),
        "seconds": seconds,
    }


def _corrections(workspace: Workspace, task: str) -> dict[str, Header]:
    """Only a correction that succeeded enters D′."""
    made = {item: header for item, header in headers(workspace, task).items() if header.origin == "corrected"}
    if successful := {item: header for item, header in made.items() if header.failure is None}:
        return successful
    causes = Counter(header.failure or "" for header in made.values())
    why = f"every correction of {task} failed ({tally(causes)})" if made else f"there is no correction of {task}"
    raise VitalError(f"{why}, so there is nothing to fine-tune on; make some with `vital correct`")


def _new_to(item: str, policy: Policy, task: Task, corrections: list[str]) -> list[str]:
    learned = {episode for done in policy.record.rounds for episode in done.episodes}
    if new := [episode for episode in corrections if episode not in learned]:
        return new
    raise VitalError(
        f"{item} has learned from every usable correction made in {task.cell.identity}; make more with `vital correct`"
    )


def _adopted(policy: Policy, task: Task, parent: str, rounds: list[Round]) -> Policy:
    """A policy that the task only borrowed becomes its own."""
    record = policy.record.model_copy(update={"task": task.name, "parent": parent, "rounds": rounds})
    if policy.record.task != task.name:
        record.generation = record.generation.model_copy(update={"task_edition": edition(task)})
    return replace(policy, record=record)


def _round(workspace: Workspace, task: Task, new: list[str], comparison: Comparison, *, open_loop: bool) -> Round:
    sources = [[frame.source for frame in log.read(workspace.path("episodes", item)).frames] for item in new]
    return Round(
        cell=task.cell.identity,
        open_loop=open_loop,
        episodes=new,
        interventions=sum(
            before != now != "policy" for frames in sources for before, now in pairwise(["policy", *frames])
        ),
        human_share=sum(source != "policy" for frames in sources for source in frames) / sum(map(len, sources)),
        trials=len(comparison.outcomes),
        before=comparison.old_successes or 0,
        after=comparison.successes,
    )


def _promote(workspace: Workspace, task: Task, item: str, old: str) -> str | None:
    """Why not, if someone has promoted another policy in the meantime."""
    if (now := workspace.current(task.name, strict=False).policy) not in (None, old, item):
        return f"{now} was promoted while it was being trained, and it has not been compared with that"
    workspace.make_current(task.name, policy=item)
    return None
