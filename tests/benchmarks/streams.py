"""The bus and the recorder under two 500 Hz arms and four 640×480 RGB-D streams. Exits 1 if a target is missed."""

import argparse
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from msgspec.structs import replace

sys.path.append(str(Path(__file__).resolve().parents[1]))

from bus_tools import image, state
from speed import Table
from stack_tools import eventually, new_stack, running
from vital.episodes import log
from vital.episodes.episode import Header
from vital.episodes.messages import AppliedCommand
from vital.store.workspace import Workspace
from vital.wire.bus import Publisher, Subscriber
from vital.wire.recorder_client import RecorderClient
from vital.wire.topics import COMMAND, STATE, TOPICS
from vital.workflows.tasks import open_task
from vital.world.scenes import draw_scene

ARM_RATE, CAMERA_RATE = 500, 30
CAMERAS = [topic for topic in TOPICS.values() if topic.lane == "frames"][:4]
PREPARED = 8  # frames; more than a chunk of the file holds, so that repeats do not help its compression


def paced(count, period):
    start = time.monotonic()
    for i in range(count):
        time.sleep(max(0, start + i * period - time.monotonic()))
        yield i


def arms(stack, seconds, together):
    joints = np.random.default_rng(0).normal(size=(ARM_RATE, 2, 6)).tolist()
    with Publisher(stack) as publisher:
        publisher.ready(60)
        together.wait()
        for i in paced(seconds * ARM_RATE, 1 / ARM_RATE):
            publisher.publish(STATE, replace(state(i / ARM_RATE), joints=joints[i % ARM_RATE]))
            publisher.publish(COMMAND, AppliedCommand(joints[i % ARM_RATE], [0.1] * 2, [20.0] * 2, time=i / ARM_RATE))


def cameras(stack, seconds, together):
    frames = [image(seed) for seed in range(PREPARED)]
    with Publisher(stack) as publisher:
        publisher.ready(60)
        together.wait()
        for i in paced(seconds * CAMERA_RATE * len(CAMERAS), 1 / CAMERA_RATE / len(CAMERAS)):
            publisher.publish(CAMERAS[i % len(CAMERAS)], frames[i % PREPARED])


def listen(subscriber, senders):
    """Milliseconds from each `publish` to the decoded message."""
    delays = []
    while True:
        received = subscriber.receive(0.5)
        now = time.time_ns()
        delays += [(now - message.captured) / 1e6 for _, message in received]
        if not received and not any(sender.is_alive() for sender in senders):
            return delays


def cpu_seconds(services):
    return np.array([sum(psutil.Process(service.pid).cpu_times()[:2]) for service in services])


def record(table, home, seconds):
    stack, task, spawn = new_stack(), open_task("stacking"), multiprocessing.get_context("spawn")
    header = Header(task=task.name, origin="scripted", seed=0, cell=task.cell.identity)
    together = spawn.Barrier(3)
    senders = [spawn.Process(target=send, args=(stack, seconds, together), daemon=True) for send in (arms, cameras)]
    with ExitStack() as cleanup:
        services = [cleanup.enter_context(running(stack, home, name)) for name in ("bus", "recorder")]
        client = cleanup.enter_context(RecorderClient(stack))
        subscriber = cleanup.enter_context(Subscriber(stack, [STATE, COMMAND]))
        eventually(lambda: client.status() and subscriber.sync(1))
        item = client.start(header, task, draw_scene(task, np.random.default_rng(0)))
        for sender in senders:
            sender.start()
        together.wait(120)
        before = cpu_seconds(services)
        delays = listen(subscriber, senders)
        cores = (cpu_seconds(services) - before) / seconds
        memory = psutil.Process(services[1].pid).memory_info().rss
        client.stop(item)
    table.add("control messages while frames flow: p50, ms", float(np.percentile(delays, 50)))
    table.add("control messages while frames flow: p99, ms", float(np.percentile(delays, 99)), "<=", 2)
    table.add("control messages lost", 2 * seconds * ARM_RATE - len(delays), "==", 0)
    table.add("bus: cores", float(cores[0]))
    table.add("recorder: cores", float(cores[1]))
    table.add("recorder: MB of memory", memory // 10**6)
    return Workspace(home).path("episodes", item)


def read_back(table, path, seconds):
    rates = {STATE.name: ARM_RATE, COMMAND.name: ARM_RATE} | {topic.name: CAMERA_RATE for topic in CAMERAS}
    frames, names = [image(seed) for seed in range(PREPARED)], [topic.name for topic in CAMERAS]
    intact, captured = Counter(), {name: [] for name in rates}
    for name, message in log.read_messages(path):
        sent = frames[(message.sequence * len(names) + names.index(name)) % PREPARED] if name in names else None
        same = not sent or (message.color, message.depth) == (sent.color, sent.depth)
        intact[name] += same and message.sequence >= len(captured[name])
        captured[name].append(message.captured)
    table.add("file: messages missing or changed", sum(abs(seconds * rates[n] - intact[n]) for n in rates), "==", 0)
    table.add("file: messages that its header counts as missed", sum(log.read_header(path).missed.values()), "==", 0)
    kept_up = min(1e9 * (len(times) - 1) / max(np.ptp(times or [0]), 1) / rates[n] for n, times in captured.items())
    table.add("file: the slowest stream's share of its rate", float(kept_up), ">=", 0.99)
    table.add("file: MB a second", path.stat().st_size / 1e6 / seconds)
    for name, reader, unit in (("its header, ms", log.read_header, 1000), ("its frames, s", log.read, 1)):
        start = time.perf_counter()
        reader(path)
        table.add(f"file: reading {name}", unit * (time.perf_counter() - start))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="each takes about 40 MB of disk")
    seconds, table = parser.parse_args().seconds, Table()
    with tempfile.TemporaryDirectory(prefix="vital-bench-") as folder:
        read_back(table, record(table, Path(folder), seconds), seconds)
    return int(table.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
