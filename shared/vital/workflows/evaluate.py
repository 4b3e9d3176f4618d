"""Evaluation: a policy's executor in the full twin, on scenes that nothing was learned from. Every trial counts."""

from collections import Counter
from dataclasses import dataclass

from vital.arm.timing import TICK
from vital.control.memory import Memory
from vital.control.rollout import Clock
from vital.generate.cluster import Cluster
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.workflows.progress import bar
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Command, Observation
from vital.world.task import Task, task_from_text

FILM_PERIOD = 4 * TICK

_BATCH = 4


@dataclass(frozen=True)
class Outcome:
    failure: str | None
    positions: dict[str, tuple[float, float]]  # where each object began
    picks: list[int]  # the arm of each grasp that caught something
    film: list[Observation]  # of the first trial only


def evaluate(cluster: Cluster, task: Task, policy: Policy, trials: int, seed: int) -> list[Outcome]:
    task_ref, policy_ref = cluster.put(task.text), cluster.put(policy)
    batches = [range(begin, min(begin + _BATCH, trials)) for begin in range(0, trials, _BATCH)]
    refs = [cluster.submit("validate", _run_batch, task_ref, policy_ref, seed, batch) for batch in batches]
    outcomes: list[Outcome] = []
    with bar("evaluate", trials, "trial") as advance:
        for ref, batch in zip(refs, batches, strict=True):
            outcomes += cluster.get(ref)
            advance(len(batch))
    return outcomes


def failures(outcomes: list[Outcome]) -> dict[str, int]:
    return dict(Counter(outcome.failure for outcome in outcomes if outcome.failure).most_common())


def run_policy(twin: Twin, executor: Executor, clock: Clock = lambda: None) -> tuple[str | None, list[int]]:
    """One trial: its cause of failure, if any, and the arm of each pick."""
    memory, holding = Memory(), [False] * len(twin.arms)
    picks: list[int] = []

    def controller(observation: Observation) -> Command | None:
        nonlocal memory, holding
        picks.extend(arm for arm, holds in enumerate(observation.holding) if holds and not holding[arm])
        holding = observation.holding.tolist()
        command, memory = executor.step(observation, memory)
        return command

    failure = run_trial(twin, controller, clock)
    # With nothing knocked over or hit, the executor's own reason says more than the unmet goal.
    return (memory.gave_up or failure) if failure not in (None, "toppled", "robot_collision") else failure, picks


def _run_batch(task_text: str, policy: Policy, seed: int, indices: range) -> list[Outcome]:
    task = task_from_text(task_text)
    executor = Executor(policy, task)
    return [_run_one(task, executor, seed, index) for index in indices]


def _run_one(task: Task, executor: Executor, seed: int, index: int) -> Outcome:
    scene = draw_scene(task, stream(Purpose.EVALUATION, seed, index))
    film: list[Observation] = []
    with Twin(task, scene) as twin:

        def camera() -> None:
            if index == 0 and twin.time >= len(film) * FILM_PERIOD:
                film.append(twin.observe())

        failure, picks = run_policy(twin, executor, camera)
    positions = {role: (float(pose[0, 3]), float(pose[1, 3])) for role, pose in scene.poses.items()}
    return Outcome(failure, positions, picks, film)
