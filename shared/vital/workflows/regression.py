"""Whether a new policy is significantly worse than the old one, on the same scenes."""

from dataclasses import dataclass
from math import comb
from typing import Any

from vital.generate.cluster import Cluster
from vital.policy.policy import Policy
from vital.workflows.evaluate import Outcome, Trials, outcomes_of, start
from vital.world.scenes import Purpose
from vital.world.task import Task

SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    """One setting: the scenes that only the old policy passed are lost, and those that only the new one did are won."""

    name: str
    trials: Trials
    outcomes: list[Outcome]  # the new policy's
    lost: int
    won: int
    old_successes: int | None  # None if there was no need to run it

    @property
    def successes(self) -> int:
        return sum(outcome.failure is None for outcome in self.outcomes)


def is_worse(lost: int, won: int) -> bool:
    """The one-sided exact sign test, on the scenes where two policies differ."""
    differing = lost + won
    return bool(sum(comb(differing, k) for k in range(lost, differing + 1)) / 2**differing < SIGNIFICANCE)


def verdict(comparisons: list[Comparison]) -> str | None:
    """Why the new policy is not promoted. A gain in one setting does not excuse a loss in another."""
    counts = [(c.name, c.lost, c.won) for c in comparisons]
    counts.append(("all settings together", sum(c.lost for c in comparisons), sum(c.won for c in comparisons)))
    for name, lost, won in counts:
        if is_worse(lost, won):
            return (
                f"it is significantly worse in {name}: it fails {lost} scenes that the old one passes, and gains {won}"
            )
    return None


class Regression:
    """Half the scenes are in the cell, run as the corrections were. The rest check what should not have changed."""

    def __init__(self, cluster: Cluster, task: Task, old: Policy, scenes: int, seed: int, *, open_loop: bool) -> None:
        self._cluster, self._old = cluster, old
        twin = task.changed(cell=task.cell.changed(name="twin", gap=None))
        closed, opened = (Trials(seed, mode, purpose=Purpose.REGRESSION) for mode in (False, True))
        others = [(f"{task.cell.name}, closed loop", task, closed)] if open_loop else []
        others += [("the twin", twin, closed)] if task.cell.gap else []
        each = scenes // 2 // len(others) if others else 0
        first = f"{task.cell.name}, {'open' if open_loop else 'closed'} loop", task, opened if open_loop else closed
        self._settings = [(*first, scenes - each * len(others)), *((*other, each) for other in others if each)]
        # The workers are idle while the new policy trains.
        self._started: list[Any] = start(cluster, task, old, range(self._settings[0][3]), first[2])

    def compare(self, new: Policy) -> list[Comparison]:
        cluster, comparisons = self._cluster, list[Comparison]()
        runs = [start(cluster, task, new, range(count), trials) for _, task, trials, count in self._settings]
        for (name, task, trials, count), started in zip(self._settings, runs, strict=True):
            after = outcomes_of(cluster, started, count)
            # Where the new policy passes every scene, the old one cannot be better.
            judged = not comparisons or any(outcome.failure for outcome in after)
            old_run = start(cluster, task, self._old, range(count), trials) if judged and comparisons else self._started
            before = outcomes_of(cluster, old_run, count) if judged else after
            pairs = [(not a.failure, not b.failure) for a, b in zip(before, after, strict=True)]
            successes = sum(passed for passed, _ in pairs) if judged else None
            comparisons.append(
                Comparison(name, trials, after, pairs.count((True, False)), pairs.count((False, True)), successes)
            )
        return comparisons
