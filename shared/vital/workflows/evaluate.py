"""Evaluation: a policy's executor in a simulated cell, on scenes that nothing was learned from. Every trial counts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vital.arm.timing import TICK
from vital.generate.cluster import Cluster
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.policy.run import Run
from vital.twin.cells import open_cell
from vital.twin.disturb import Disturber
from vital.twin.trial import run_trial
from vital.workflows.progress import bar
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Observation, Scene
from vital.world.task import Task, task_from_text

FILM_PERIOD = 4 * TICK

_BATCH = 2


@dataclass(frozen=True)
class Trials:
    """Which scenes are drawn, and how the policy meets them."""

    seed: int
    open_loop: bool = False
    disturb: bool = False
    purpose: Purpose = Purpose.EVALUATION

    def scene(self, task: Task, index: int) -> tuple[Scene, np.random.Generator]:
        rng = stream(self.purpose, self.seed, index)
        return draw_scene(task, rng), rng


@dataclass(frozen=True)
class Outcome:
    failure: str | None
    positions: dict[str, tuple[float, float]]  # where each object began
    picks: list[int]  # the arm of each grasp that caught something
    film: list[Observation]  # of the first trial only
    disturbed: bool = False


def evaluate(cluster: Cluster, task: Task, policy: Policy, count: int, trials: Trials) -> list[Outcome]:
    return outcomes_of(cluster, start(cluster, task, policy, range(count), trials), count)


def start(cluster: Cluster, task: Task, policy: Policy, indices: Sequence[int], trials: Trials) -> list[Any]:
    """Queue these trials, for `outcomes_of`."""
    task_ref, policy_ref = cluster.put(task.text), cluster.put(policy)
    batches = [indices[begin : begin + _BATCH] for begin in range(0, len(indices), _BATCH)]
    return [cluster.submit("validate", _run_batch, task_ref, policy_ref, trials, batch) for batch in batches]


def outcomes_of(cluster: Cluster, started: list[Any], count: int) -> list[Outcome]:
    outcomes: list[Outcome] = []
    with bar("evaluate", count, "trial") as advance:
        for ref in started:
            outcomes += (batch := cluster.get(ref))
            advance(len(batch))
    return outcomes


def failures(outcomes: list[Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.failure for outcome in outcomes if outcome.failure).most_common())


def run_one(task: Task, executor: Executor, trials: Trials, index: int) -> Outcome:
    scene, rng = trials.scene(task, index)
    film: list[Observation] = []
    run = Run(executor)
    with open_cell(task, scene) as twin:
        disturber = Disturber(twin, rng)

        def clock() -> None:
            if trials.disturb:
                disturber.watch(run.memory.intent)
            if index == 0 and twin.time >= len(film) * FILM_PERIOD:
                film.append(twin.truth())

        failure = run.cause(run_trial(twin, run, clock))
    positions = {role: (float(pose[0, 3]), float(pose[1, 3])) for role, pose in scene.poses.items()}
    return Outcome(failure, positions, run.picks, film, disturber.done)


def _run_batch(task_text: str, policy: Policy, trials: Trials, indices: Sequence[int]) -> list[Outcome]:
    task = task_from_text(task_text)
    executor = Executor(policy, task, open_loop=trials.open_loop)
    return [run_one(task, executor, trials, index) for index in indices]
