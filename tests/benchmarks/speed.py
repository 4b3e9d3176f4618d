"""Speed and memory of the `vital` command on two cores, against their targets. Exits 1 if one is missed."""

import argparse
import json
import operator
import os
import shutil
import sys
import tempfile
from functools import cached_property
from pathlib import Path
from statistics import median

from cli_runner import VITAL, measure, run_vital
from vital.generate.cluster import ONE_THREAD

HERE = Path(__file__).resolve().parent
PARTS = ("peer", "help", "learn", "throughput", "scaling", "memory")
TIMES_THE_PEER = {"stacking": 80, "hammering": 50, "bottles": 40}
CORES = 2
COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq}


class Table:
    """Prints each row as it is measured, since a whole run is long."""

    def __init__(self):
        self.missed = 0
        print(f"{'':58}{'measured':>10}  target")

    def add(self, name, value, comparison=None, target=None):
        verdict = ""
        if comparison:
            met = COMPARISONS[comparison](value, target)
            self.missed += not met
            verdict = f"{comparison} {target!s:6}{'ok' if met else 'MISSED'}"
        shown = f"{value:.3f}" if isinstance(value, float) else str(value)
        print(f"{name:58}{shown:>10}  {verdict}", flush=True)


class Benchmark:
    def __init__(self, options, folder):
        self.options = options
        self.folder = folder
        self.table = Table()
        self._generated = {}

    def peer(self):
        self.table.add("robosuite Stack: episodes per CPU-s", self._peer_rate)

    def help(self):
        self.table.add("vital --help: s", median(measure([VITAL, "--help"]).wall_s for _ in range(7)), "<=", 0.3)

    def learn(self):
        run = run_vital(self.folder / "learn", "learn", "stacking")
        self.table.add("vital learn stacking: s", run.wall_s, "<=", 90)
        self.table.add("vital learn stacking: successes", f"{run.json['successes']}/{run.json['trials']}")

    def throughput(self):
        for task in self.options.tasks:
            run = self._generate(task, self.options.episodes, CORES)
            rate = run.json["accepted"] / run.cpu_s
            self.table.add(f"{task}: accepted episodes per CPU-s", rate)
            self.table.add(f"{task}: times robosuite", rate / self._peer_rate, ">=", TIMES_THE_PEER[task])
            self.table.add(f"{task}: yield, %", 100 * run.json["accepted"] / run.json["attempted"], ">=", 85)
            self.table.add(f"{task}: largest process, GB", run.peak_rss / 1e9, "<=", 2)

    def scaling(self):
        one, two = (self._generate("stacking", self.options.episodes, workers) for workers in (1, 2))
        self.table.add("two workers against one: speed-up", one.wall_s / two.wall_s, ">=", 1.8)
        self.table.add("two workers against one: same digest", one.json["digest"] == two.json["digest"], "==", True)

    def memory(self):
        run = self._generate("stacking", self.options.memory_episodes, CORES)
        name = f"{self.options.memory_episodes:,} stacking episodes"
        early, late = typical_rss(run.rss_samples, 0.1, 0.3), typical_rss(run.rss_samples, 0.7, 0.9)
        growth = max((late[pid] - early[pid] for pid in early.keys() & late.keys()), default=float("nan"))
        self.table.add(f"{name}: minutes", run.wall_s / 60)
        self.table.add(f"{name}: largest process, GB", run.peak_rss / 1e9, "<=", 2)
        self.table.add(f"{name}: most growth, early to late, MB", growth / 1e6, "<=", 50)

    @cached_property
    def _peer_rate(self):
        if not self.options.peer_python.exists():
            sys.exit(f"{self.options.peer_python} is missing: run `make bench`, or give --peer-python")
        command = [self.options.peer_python, HERE / "robosuite_stack.py", self.options.peer_episodes]
        output = measure(command, MUJOCO_GL="disable", **ONE_THREAD).output
        return json.loads(output.splitlines()[-1])["episodes_per_cpu_s"]

    def _generate(self, task, episodes, workers):
        """Each job gets its own copy of the same demonstrations, so that none can resume another's work."""
        key = task, episodes, workers
        if key not in self._generated:
            recorded, home = self.folder / f"recorded-{task}", self.folder / "job"
            if not recorded.exists():
                run_vital(recorded, "record", task, "--operator", "scripted", "--count", 5)
            shutil.copytree(recorded, home, symlinks=True)
            self._generated[key] = run_vital(home, "generate", task, "--episodes", episodes, "--workers", workers)
            shutil.rmtree(home)
        return self._generated[key]


def typical_rss(samples, start, end):
    """Median bytes of each process between two fractions of the run."""
    window = samples[int(start * len(samples)) : int(end * len(samples))]
    return {pid: median(sample[pid] for sample in window if pid in sample) for pid in set().union(*window)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--tasks", nargs="+", choices=TIMES_THE_PEER, default=list(TIMES_THE_PEER))
    parser.add_argument("--episodes", type=int, default=20_000, help="for throughput and scaling")
    parser.add_argument("--memory-episodes", type=int, default=80_000)
    parser.add_argument("--peer-episodes", type=int, default=20)
    parser.add_argument("--peer-python", type=Path, default=HERE.parents[1] / ".venv-peer/bin/python")
    options = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory(prefix="vital-bench-") as folder:
        benchmark = Benchmark(options, Path(folder))
        for part in options.only:
            getattr(benchmark, part)()
    return int(benchmark.table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
