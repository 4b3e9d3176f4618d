"""Run the `vital` command and measure it together with every process that it starts. Linux only."""

import ctypes
import json
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

VITAL = Path(sys.executable).with_name("vital")
SAMPLE_PERIOD_S = 0.25
STRAGGLER_PATIENCE_S = 10
PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Run:
    output: str
    wall_s: float
    cpu_s: float
    rss_samples: list[dict[int, int]]  # Bytes by process id, every SAMPLE_PERIOD_S.

    @property
    def json(self):
        return json.loads(self.output)

    @property
    def peak_rss(self):
        """Bytes held by the largest process at its largest."""
        return max((rss for sample in self.rss_samples for rss in sample.values()), default=0)


def run_vital(home, *arguments):
    """Run `vital ARGUMENTS --json` in the workspace `home`."""
    return measure([VITAL, *arguments, "--json"], VITAL_HOME=str(home))


def measure(command, **variables):
    """Run a command to its end, and stop the benchmark if it fails. One at a time: all our children are counted."""
    # Orphans become our children, so the kernel adds their CPU time to our total when we reap them.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    words = [str(word) for word in command]
    reaped_before = _reaped_cpu_s()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors, _Sampler() as sampler:
        start = time.perf_counter()
        status = subprocess.call(words, env=os.environ | variables, stdout=output, stderr=errors)
        wall_s = time.perf_counter() - start
        _reap_stragglers()
        output.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"`{' '.join(words)}` exited with {status}:\n{errors.read()[-2000:]}")
        # The kernel's total is exact, except that it loses the children of a parent that ignores SIGCHLD, as Ray's
        # raylet does. Samples miss only the last moment of each process. Neither can count too much.
        cpu_s = max(_reaped_cpu_s() - reaped_before, sum(sampler.cpu_s.copy().values()))
        return Run(output.read(), wall_s, cpu_s, sampler.rss)


class _Sampler(threading.Thread):
    """Notes the CPU time and the memory of all our descendants."""

    def __init__(self):
        super().__init__()
        self.cpu_s = {}
        self.rss = []
        self._finished = threading.Event()

    def run(self):
        while not self._finished.wait(SAMPLE_PERIOD_S):
            rss = {}
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    times = process.cpu_times()
                    self.cpu_s[process] = times.user + times.system
                    rss[process.pid] = process.memory_info().rss
            self.rss.append(rss)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._finished.set()
        self.join()


def _reaped_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _reap_stragglers():
    deadline = time.monotonic() + STRAGGLER_PATIENCE_S
    while children := psutil.Process().children():
        if time.monotonic() > deadline:
            sys.exit(f"the command left processes behind: {children}")
        psutil.wait_procs(children, timeout=SAMPLE_PERIOD_S)
