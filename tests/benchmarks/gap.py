"""The closed loop, corrections and fine-tuning, in the gap cell and the twin, through the `vital` command.

Results are kept in `--keep` as they come, so an interrupted run goes on from where it was.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import Counter
from itertools import cycle
from pathlib import Path

from cli_runner import run_vital
from vital.workflows.regression import is_worse
from vital.workflows.report.interval import wilson_interval

CELL_SEEDS = (1, 2, 3)
TASKS = ("stacking", "hammering", "bottles")
CLOSED_BEFORE = {"bottles": 0.92, "stacking": 0.85, "hammering": 0.8}
CLOSED_AFTER = {"bottles": 0.97, "stacking": 0.95, "hammering": 0.95}
DISTURBED = {"bottles": 0.95, "stacking": 0.95, "hammering": 0.9}
LEAST_REMOVED, MOST_SECONDS = 0.7, 60


class Study:
    """One task, with one policy from the twin. Each cell and mode corrects it in a workspace of its own."""

    def __init__(self, folder, task, trials):
        self.folder, self.task, self.trials = folder, task, trials
        self.base = self.kept("learn", "base", "learn", "--trials", 1, "--seed", 1)["policy"]

    def kept(self, name, home, command, *arguments):
        path, root = self.folder / f"{self.task}-{name}.json", self.folder / f"{self.task}-{home}"
        if not path.exists():
            if home != "base" and not root.exists():
                shutil.copytree(self.folder / f"{self.task}-base", root)
            run = run_vital(root, command, self.task, *arguments)
            path.write_text(json.dumps(run.json | {"wall_s": run.wall_s, "cpu_s": run.cpu_s}))
        return json.loads(path.read_text())

    def evaluated(self, name, seed, *options, home="base"):
        return self.kept(f"{name}-{seed}", home, "eval", "--trials", self.trials, "--seed", seed, *options)

    def in_gap(self, mode, seed):
        return ["--cell", "gap", "--cell-seed", seed, *["--open-loop"] * (mode == "open")]

    def before(self, mode):
        return [self.evaluated(f"{mode}-before", seed, *self.in_gap(mode, seed)) for seed in CELL_SEEDS]

    def tuned(self, mode, seed):
        """The fine-tuning's result; None if the policy never failed, so that there was nothing to correct."""
        if not self.evaluated(f"{mode}-before", seed, *self.in_gap(mode, seed))["failures"]:
            return None
        name, options = f"{mode}-{seed}", ["--operator", "scripted", "--count", 5, "--seed", seed]
        if self.kept(f"correct-{name}", name, "correct", *options, *self.in_gap(mode, seed))["episodes"]:
            return self.kept(f"finetune-{name}", name, "finetune")
        return None

    def after(self, mode):
        return [
            self.evaluated(f"{mode}-after", seed, *self.in_gap(mode, seed), home=f"{mode}-{seed}")
            if self.tuned(mode, seed)
            else before
            for seed, before in zip(CELL_SEEDS, self.before(mode), strict=True)
        ]

    def corrections(self, mode):
        return [len(tuned["corrections"]) if (tuned := self.tuned(mode, seed)) else 0 for seed in CELL_SEEDS]

    def shown(self, what, runs, target=None):
        won, tried = (sum(run[key] for run in runs) for key in ("successes", "trials"))
        low, high = wilson_interval(won, tried)
        failures = dict(sum((Counter(run["failures"]) for run in runs), Counter()))
        wanted = f", target {target:.0%}" if target else ""
        self.say(f"{what}: {won}/{tried} = {won / tried:.1%} ({low:.1%} to {high:.1%}){wanted}; failures {failures}")
        return won / tried

    def say(self, text):
        print(f"{self.task:<10} {text}", flush=True)


def closed(study):
    first, second = CLOSED_BEFORE[study.task], CLOSED_AFTER[study.task]
    before = study.shown("gap, closed loop, twin data only", study.before("closed"), first)
    after = study.shown(
        f"gap, closed loop, after {study.corrections('closed')} corrections", study.after("closed"), second
    )
    return before >= first and after >= second


def opened(study):
    before = study.shown("gap, open loop, twin data only", study.before("open"))
    after = study.shown(f"gap, open loop, after {study.corrections('open')} corrections", study.after("open"))
    removed = (after - before) / (1 - before) if before < 1 else 1.0
    study.say(f"corrections remove {removed:.0%} of the open loop's failures, target {LEAST_REMOVED:.0%}")
    return removed >= LEAST_REMOVED


def disturbed(study):
    runs = [study.evaluated("disturbed", seed, "--disturb") for seed in CELL_SEEDS]
    rate = study.shown(f"twin, {sum(run['disturbed'] for run in runs)} disturbed", runs, DISTURBED[study.task])
    study.shown(
        "the same, open loop", [study.evaluated("disturbed-open", s, "--disturb", "--open-loop") for s in CELL_SEEDS]
    )
    return rate >= DISTURBED[study.task]


def twin(study):
    """The tuned policies take turns. The first policy runs the scenes only if a drop could be significant."""
    homes = [f"{mode}-{seed}" for mode in ("open", "closed") for seed in CELL_SEEDS if study.tuned(mode, seed)]
    if not homes:
        study.say("no policy was fine-tuned")
        return True
    runs = [study.evaluated("twin-after", seed, home=home) for seed, home in zip(CELL_SEEDS, cycle(homes))]
    study.shown("twin, after fine-tuning", runs)
    failed = sum(run["trials"] - run["successes"] for run in runs)
    if not is_worse(failed, 0):
        study.say("no drop could be significant, even from a policy that passed every scene")
        return True
    first = [study.evaluated("twin-before", seed) for seed in CELL_SEEDS]
    study.shown("twin, before", first)
    return not is_worse(max(0, failed - sum(run["trials"] - run["successes"] for run in first)), 0)


def seconds(study):
    runs = [tuned for mode in ("closed", "open") for seed in CELL_SEEDS if (tuned := study.tuned(mode, seed))]
    times = ", ".join(f"{run['wall_s']:.0f}" for run in runs)
    study.say(
        f"fine-tuning took {times} s, target {MOST_SECONDS}; promoted {sum(r['promoted'] for r in runs)} of {len(runs)}"
    )
    return all(run["wall_s"] <= MOST_SECONDS for run in runs)


def main():
    parts = {"closed": closed, "open": opened, "disturb": disturbed, "twin": twin, "seconds": seconds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--trials", type=int, default=100, help="for each cell seed")
    parser.add_argument("--keep", type=Path, help="a folder for workspaces and results (default: a temporary one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        met = [parts[part](Study(folder, task, args.trials)) for task in args.tasks for part in args.only]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
