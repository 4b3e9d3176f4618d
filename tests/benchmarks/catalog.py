"""Episode queries on a real Redis with 10,000 episodes, against their targets. Exits 1 if one is missed."""

import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from making import store_empty_episode
from speed import Table
from stack_tools import eventually, new_stack, running
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace
from vital.wire.catalog_client import open_catalog

EPISODES = 10_000
KINDS = 100  # One in this many has failed.


def seconds(function):
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def main():
    with tempfile.TemporaryDirectory(prefix="vital-bench-") as folder, running(stack := new_stack(), folder, "redis"):
        workspace, table = Workspace(Path(folder)), Table()
        eventually((catalog := open_catalog(stack, workspace)).heal)
        for number in range(EPISODES):
            if number < KINDS:
                store_empty_episode(workspace, f"stacking-e{number}", failure=None if number else "toppled")
            else:
                shutil.copy(*(workspace.path("episodes", f"stacking-e{n}") for n in (number % KINDS, number)))

        def failures(catalog=catalog):
            assert len(catalog.episodes("stacking", outcome="failure")) == EPISODES // KINDS

        table.add("s to build the index from the files", seconds(catalog.heal))
        table.add("s to find 100 episodes, with no Redis", seconds(lambda: failures(Catalog(workspace))))
        table.add("s to find 100 episodes", median(seconds(failures) for _ in range(5)), "<=", 0.25)
        table.add("s to list all episodes", median(seconds(catalog.episodes) for _ in range(5)), "<=", 1)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
