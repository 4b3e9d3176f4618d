"""Whether a new policy is significantly worse than the old one, on the same scenes."""

from dataclasses import dataclass, replace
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


@dataclass(frozen=True)
class _Setting:
    name: str
    task: Task
    trials: Trials
    scenes: int = 0


def _settings(task: Task, scenes: int, seed: int, *, open_loop: bool) -> list[_Setting]:
    """Half the scenes are in the cell, run as the corrections were. The rest check what should not have changed."""
    closed, opened = (Trials(seed, mode, purpose=Purpose.REGRESSION) for mode in (False, True))
    settings = [_Setting(f"{task.cell.name}, open loop", task, opened)] if open_loop else []
    settings.append(_Setting(f"{task.cell.name}, closed loop", task, closed))
    if task.cell.gap:
        settings.append(_Setting("the twin", task.changed(cell=task.cell.changed(name="twin", gap=None)), closed))
    first, *others = settings
    each = scenes // 2 // len(others) if others else 0
    return [replace(first, scenes=scenes - each * len(others)), *(replace(s, scenes=each) for s in others if each)]


class Regression:
    """The old policy starts at once in the first setting, since the workers are idle while the new one trains."""

    def __init__(self, cluster: Cluster, task: Task, old: Policy, scenes: int, seed: int, *, open_loop: bool) -> None:
        self._cluster, self._old = cluster, old
        self._settings = _settings(task, scenes, seed, open_loop=open_loop)
        self._old_runs = {self._settings[0].name: self._start(old, self._settings[0])}

    def compare(self, new: Policy) -> list[Comparison]:
        runs = [self._start(new, setting) for setting in self._settings]
        return [self._compared(setting, run) for setting, run in zip(self._settings, runs, strict=True)]

    def _start(self, policy: Policy, setting: _Setting) -> list[Any]:
        return start(self._cluster, setting.task, policy, range(setting.scenes), setting.trials)

    def _compared(self, setting: _Setting, run: list[Any]) -> Comparison:
        after = outcomes_of(self._cluster, run, setting.scenes)
        old_run = self._old_runs.get(setting.name)
        if old_run is None and not any(outcome.failure for outcome in after):
            return Comparison(setting.name, setting.trials, after, 0, 0, None)  # The old policy cannot be better.
        before = outcomes_of(self._cluster, old_run or self._start(self._old, setting), setting.scenes)
        passed = [(not old.failure, not new.failure) for old, new in zip(before, after, strict=True)]
        lost, won = passed.count((True, False)), passed.count((False, True))
        return Comparison(setting.name, setting.trials, after, lost, won, sum(old for old, _ in passed))
