"""The CPU that an idle stack uses, health checks included, against its target. Exits 1 if it is missed."""

import argparse
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))

from speed import Table
from stack.stacks import Containers, Processes

SETTLING_S = 10


def of_processes(stack):
    """CPU seconds so far, by service."""
    (up,) = stack.started
    used = {entry["name"]: _tree_s(entry["pid"]) for entry in up.events("started")}
    return used | {"vital up": _tree_s(up.process.pid) - sum(used.values())}


def _tree_s(pid):
    root = psutil.Process(pid)
    return sum(sum(process.cpu_times()[:4]) for process in (root, *root.children(recursive=True)))


def of_containers(stack):
    """From each container's control group, which also counts its health checks."""
    used = {}
    for container in stack.inspect():
        files = "cat /sys/fs/cgroup/cpuacct/cpuacct.usage 2>/dev/null || head -1 /sys/fs/cgroup/cpu.stat"
        *name, number = stack.run("docker", "exec", container["Id"], "sh", "-c", files).split()
        used[container["Config"]["Labels"]["com.docker.compose.service"]] = int(number) / (1e6 if name else 1e9)
    return used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--containers", action="store_true", help="measure Compose instead of `vital up`")
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()

    kind, used = (Containers, of_containers) if options.containers else (Processes, of_processes)
    with tempfile.TemporaryDirectory(prefix="vital-bench-") as folder, closing(kind(Path(folder))) as stack:
        stack.up()
        time.sleep(SETTLING_S)
        start, before = time.monotonic(), used(stack)
        time.sleep(options.seconds)
        seconds, after = time.monotonic() - start, used(stack)
        healthy = stack.vital("status")["healthy"]

    table, cores = Table(), {name: (after[name] - before[name]) / seconds for name in after}
    for name, share in cores.items():
        table.add(f"idle {name}, cores", share)
    table.add("the idle stack, cores", sum(cores.values()), "<=", 0.25)
    table.add("the stack was healthy", healthy, "==", True)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
