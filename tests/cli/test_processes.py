"""The command as a process of its own, with the real Ray: what it loads, and what an interruption costs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from system_tools import private_network

MAIN = "import sys; from vital_cli.main import main; sys.exit(main())"
JOB = ("generate", "stacking", "--episodes", 350, "--audit", 1)
PATIENCE_S = 180


@contextmanager
def started(*args):
    command = [*private_network(), sys.executable, "-c", MAIN, *map(str, args), "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        for straggler in offspring():
            with suppress(psutil.NoSuchProcess):
                straggler.kill()
        process.communicate()


def offspring():
    """All that a test started, even if orphaned: they inherit its own temporary folder."""
    here = [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(Path.cwd())]
    return [process for process in here if process.pid != os.getpid()]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def result_of(process):
    output, errors = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 0, errors
    wait_for(lambda: not offspring())
    return json.loads(output), errors


def chunks(user):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in user.root.glob("datasets/*/chunk-*")}


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [("--help", {"numpy", "pydantic", "yaml", "torch", "ray", "pybullet"}), ("list", {"torch", "ray", "trimesh"})],
)
def test_looking_around_loads_nothing_heavy(user, command, unwanted):
    run = subprocess.run([sys.executable, "-X", "importtime", "-c", MAIN, command], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "vital_cli.main" in loaded
    assert not loaded & unwanted


def test_neither_interruptions_nor_the_number_of_workers_change_a_dataset(user, made):
    user.json("remove", made.generate["dataset"])
    with started(*JOB, "--workers", 2) as process:
        undisturbed, _ = result_of(process)
    user.json("remove", undisturbed["dataset"])

    kept = {}
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        with started(*JOB, "--workers", 1) as process:
            wait_for(lambda: len(chunks(user)) > len(kept))  # noqa: B023  (called at once)
            process.send_signal(number)
            output, errors = process.communicate(timeout=PATIENCE_S)
            assert (process.returncode, output) == (status, "")
            assert "Traceback" not in errors
            wait_for(lambda: not offspring())
        assert kept.items() < chunks(user).items()
        kept = chunks(user)
    assert user.json("list")["datasets"][0]["finished"] is False

    with started(*JOB, "--workers", 1) as process:
        wait_for(kill_a_busy_worker)
        assert result_of(process)[0] == undisturbed
    assert kept.items() < chunks(user).items()
    assert not list(user.root.rglob("*.partial"))


def kill_a_busy_worker():
    for process in offspring():
        with suppress(psutil.NoSuchProcess):
            if "ray::validate_chunk" in " ".join(process.cmdline()):
                process.kill()
                return True
    return False


def test_learn_makes_scripted_demonstrations_and_says_so(newcomer):
    task = newcomer.task_file(("name: stacking", "name: pile-é-2"))
    with started("learn", task, "--demos", 1, "--episodes", 20, "--trials", 2) as process:
        result, said = result_of(process)
    assert "You have no demonstrations of pile-é-2, so the scripted operator makes 1." in said
    assert result["successes"] + sum(result["failures"].values()) == result["trials"] == 2
    assert "pile-é-2" in Path(result["report"]).read_text("utf-8")
    edited = newcomer.task_file(("name: stacking", "name: pile-é-2"), ("spread: 0.2", "spread: 0.18"))
    assert "no demonstration of pile-é-2 as it is now" in newcomer.refused("generate", edited, "--episodes", 10)
    task.unlink()
    assert newcomer.json("list", "--task", "pile-é-2")["policies"][0]["id"] == result["policy"]
