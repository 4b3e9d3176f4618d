"""The policy server's speed, through gRPC and the Python client, against its targets. Exits 1 if one is missed."""

import argparse
import gc
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np
import psutil

sys.path.append(str(Path(__file__).resolve().parents[1]))

from cli_runner import run_vital
from speed import CORES, Table
from stack_tools import eventually, new_stack, running
from vital.geometry.poses import about_z, to_pose, transform
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.wire.policy_client import MAX_BATCH, PolicyClient, Query
from vital.workflows.tasks import open_task
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Command

TASKS = ("stacking", "hammering", "bottles")
ECHO_BYTES = 2800
BLOCK = 100  # calls to one server before it is the other's turn, so that both meet the same disturbances


def serve_echo(ports):
    reply = bytes(ECHO_BYTES)
    server = grpc.server(ThreadPoolExecutor(4))
    handler = grpc.unary_unary_rpc_method_handler(lambda *_: reply)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Echo", {"Echo": handler})])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    ports.put(port)
    server.wait_for_termination()


@contextmanager
def echo():
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=serve_echo, args=[ports := context.Queue()])
    process.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{ports.get(timeout=60)}", [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel.unary_unary("/Echo/Echo")
    finally:
        process.kill()


def timed(function, *args, **options):
    """Milliseconds, and the result."""
    start = time.perf_counter()
    result = function(*args, **options)
    return 1000 * (time.perf_counter() - start), result


def queries(count):
    """Grasps and placements of a can, from near the left arm's home to anywhere in the region."""
    cell, rng = open_task("stacking").cell, np.random.default_rng(0)
    starts = to_pose(cell.tcp(0, cell.home[0] + rng.uniform(-0.2, 0.2, (count, 6))))
    places = rng.uniform((-0.2, -0.2, 0.15), (0.2, 0.2, 0.25), (count, 3))
    anchors = to_pose(transform(places) @ about_z(rng.uniform(-2.5, -0.5, count)))
    return [Query(("can: grasp", "can: on can")[i % 2], starts[i], anchors[i]) for i in range(count)]


def plan(table, client, calls):
    asked, bare, planned = queries(calls), [], []
    with echo() as call:
        for begin in range(0, calls, BLOCK):
            bare += [timed(call, bytes(160))[0] for _ in range(BLOCK)]
            planned += [timed(client.plan, "stacking", q.subtask, q.start, q.anchor)[0] for q in asked[begin:][:BLOCK]]
    bare, planned = (np.percentile(times[BLOCK:], [50, 99]) for times in (bare, planned))
    for name, (middle, slow) in (("echo", bare), ("Plan", planned)):
        table.add(f"{name}: p50, ms", middle)
        table.add(f"{name}: p99, ms", slow)
    table.add("Plan: p99, times the echo's", planned[1] / bare[1], "<=", 3)


def batches(table, client):
    asked = queries(20 * MAX_BATCH)
    elapsed, paths = timed(client.plan_batch, "stacking", asked)
    table.add(f"PlanBatch of {MAX_BATCH:,}: plans a second", round(1000 * len(paths) / elapsed), ">=", 10_000)


def act(table, client, runs):
    calls = []
    for name in TASKS:
        task = open_task(name)
        trials = [act_once(client, task, index) for index in range(runs)]
        calls += (own := [call for _, made in trials for call in made])
        table.add(f"{name}: successes", f"{sum(failure is None for failure, _ in trials)}/{runs}")
        table.add(f"{name}: Act p99, ms", np.percentile([elapsed for elapsed, _ in own], 99))
    every, fresh = [elapsed for elapsed, _ in calls], [elapsed for elapsed, new in calls if new]
    table.add(f"Act, {len(fresh):,} calls that begin a subtask: p50, ms", np.median(fresh))
    table.add(f"Act, {len(fresh):,} calls that begin a subtask: p99, ms", np.percentile(fresh, 99))
    table.add(f"Act, all {len(every):,} calls: p50, ms", np.median(every))
    table.add(f"Act, all {len(every):,} calls: p99, ms", np.percentile(every, 99), "<=", 25)


def act_once(client, task, index):
    """A run in the twin: its failure, and for each call its milliseconds and whether it began a subtask."""
    memory, doing, calls = b"", None, []

    def controller(seen):
        nonlocal memory, doing
        objects = {role: to_pose(pose) for role, pose in seen.poses.items()}
        state = seen.joints, seen.widths, seen.holding
        elapsed, step = timed(client.act, task.name, *state, objects, memory, time=seen.time)
        before, doing, memory = doing, (step.subtask.event, step.subtask.arm, step.subtask.role), step.memory
        calls.append((elapsed, step.running and doing != before))
        return Command(step.joints, step.widths, step.forces, step.look_after) if step.running else None

    with Twin(task, draw_scene(task, stream(Purpose.EVALUATION, 0, index))) as twin:
        return run_trial(twin, controller), calls


def idle(table, process, seconds=5):
    before = sum(process.cpu_times()[:2])
    time.sleep(seconds)
    table.add("idle server: share of a core, %", 100 * (sum(process.cpu_times()[:2]) - before) / seconds, "<=", 2)


def main():
    parts = ("idle", "plan", "batches", "act")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    parser.add_argument("--home", type=Path, help="a workspace with policies of the three tasks; else they are learned")
    parser.add_argument("--calls", type=int, default=10_000, help="of Plan, and of the echo")
    parser.add_argument("--runs", type=int, default=30, help="of each task, for Act")
    options = parser.parse_args()

    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    with tempfile.TemporaryDirectory(prefix="vital-bench-") as folder:
        for task in () if options.home else TASKS:
            run_vital(folder, "learn", task, "--trials", 1)
        stack = new_stack()
        with running(stack, options.home or folder, "policy") as server, PolicyClient(stack) as client:
            eventually(client.policies)
            process = psutil.Process(server.pid)
            eventually(lambda: process.cpu_percent(0.5) < 10)  # It has prepared its policies.
            gc.freeze()
            table = Table()
            run = {
                "idle": lambda: idle(table, process),
                "plan": lambda: plan(table, client, options.calls),
                "batches": lambda: batches(table, client),
                "act": lambda: act(table, client, options.runs),
            }
            for part in options.only:
                run[part]()
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
