"""How many cores this process may really use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The least of the CPU affinity and every cgroup quota above this process."""
    process = psutil.Process()
    allowed = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min([allowed, *(math.ceil(quota) for quota in _quotas(cgroups, membership))])


def _quotas(cgroups: Path, membership: Path) -> Iterator[float]:
    limits = [_words(cgroups / "cpu/cpu.cfs_quota_us") + _words(cgroups / "cpu/cpu.cfs_period_us")]  # cgroup v1
    own = Path(next((line[4:] for line in _words(membership) if line.startswith("0::/")), ""))
    limits += [_words(cgroups / group / "cpu.max") for group in (own, *own.parents)]
    for limit in limits:
        if len(limit) == 2 and limit[0].isdigit():  # "max" and "-1" mean no quota
            yield int(limit[0]) / int(limit[1])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
