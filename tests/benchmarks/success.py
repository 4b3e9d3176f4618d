"""Success rates in the full twin, and how many accepted episodes fail there, through the `vital` command.

Results are kept in `--keep` as they come, so an interrupted run goes on from where it was.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

from cli_runner import run_vital
from vital.workflows.report.interval import wilson_interval

SEEDS = (1, 2, 3)
TARGETS = {
    5: {"stacking": 0.97, "tray": 0.95, "cups": 0.92, "hammering": 0.95, "bottles": 0.97},
    1: {"stacking": 0.9, "hammering": 0.9, "bottles": 0.9},
}
DONE_BY_STACKING = ("tray", "cups")
AUDITED, MOST_BAD, LEAST_YIELD, LEAST_SHARE_OF_PICKS = 500, 0.02, 0.85, 0.25


def kept(folder, name, home, *arguments):
    path = folder / f"{name}.json"
    if not path.exists():
        path.write_text(run_vital(folder / home, *arguments).output)
    return json.loads(path.read_text())


def trials_of(folder, task, demos, seed, trials):
    name, home, common = f"{task}-{demos}-{seed}", f"home-{demos}-{seed}", ("--trials", trials, "--seed", seed)
    if task in DONE_BY_STACKING:
        policy = trials_of(folder, "stacking", demos, seed, trials)["policy"]
        return kept(folder, name, home, "eval", task, "--policy", policy, *common)
    return kept(folder, name, home, "learn", task, "--demos", demos, "--episodes", 2000, *common)


def success(folder, task, demos, trials):
    runs = [trials_of(folder, task, demos, seed, trials) for seed in SEEDS]
    won, tried = (sum(run[key] for run in runs) for key in ("successes", "trials"))
    failures, picks = (sum((Counter(run[key]) for run in runs), Counter()) for key in ("failures", "picks"))
    share = min(picks[arm] for arm in runs[0]["picks"]) / max(picks.total(), 1)
    low, high = wilson_interval(won, tried)
    print(
        f"{task:<10} {demos} shown: {won}/{tried} = {won / tried:.1%} ({low:.1%} to {high:.1%}), "
        f"target {TARGETS[demos][task]:.0%}; the less used arm picks {share:.0%}; failures {dict(failures)}",
        flush=True,
    )
    return won / tried >= TARGETS[demos][task] and share >= LEAST_SHARE_OF_PICKS


def labels(folder, task, trials):
    seed = SEEDS[0]
    trials_of(folder, task, 5, seed, trials)
    arguments = "generate", task, "--episodes", 2000, "--seed", seed, "--audit", AUDITED
    run = kept(folder, f"{task}-audit", f"home-5-{seed}", *arguments)
    audit, accepted = run["audit"], run["accepted"] / run["attempted"]
    print(
        f"{task:<10} yield {accepted:.1%}, target {LEAST_YIELD:.0%}; {audit['failed']} of {audit['checked']} accepted "
        f"episodes fail in the full twin, target {MOST_BAD:.0%}; causes {audit['causes']}",
        flush=True,
    )
    return accepted >= LEAST_YIELD and audit["failed"] <= MOST_BAD * audit["checked"]


def main():
    parts = ("five", "one", "labels")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tasks", nargs="+", choices=TARGETS[5], default=list(TARGETS[5]))
    parser.add_argument("--trials", type=int, default=200, help="for each seed")
    parser.add_argument("--keep", type=Path, help="a folder for workspaces and results (default: a temporary one)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        met = [
            labels(folder, task, args.trials) if part == "labels" else success(folder, task, demos, args.trials)
            for part, demos in zip(parts, (5, 1, 1), strict=True)
            for task in TARGETS[demos]
            if part in args.only and task in args.tasks
        ]
    sys.exit(0 if all(met) else "a target was missed")


if __name__ == "__main__":
    main()
