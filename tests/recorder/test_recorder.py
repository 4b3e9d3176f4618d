import json
import math
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from grpc import StatusCode
from numpy.testing import assert_array_equal

from bus_tools import image, live_messages, state
from making import demonstration
from stack_tools import environment, eventually, new_stack, running
from system_tools import private_mounts
from vital.episodes import log
from vital.episodes.convert import scene_text
from vital.episodes.messages import RobotStatus, Skeleton
from vital.episodes.segments import segment
from vital.errors import VitalError
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace
from vital.wire import topics
from vital.wire.bus import Publisher
from vital.wire.catalog_client import open_redis
from vital.wire.recorder_client import RecorderClient
from vital.wire.rpc import Connection, StatusError
from vital.wire.v1 import recorder_pb2 as pb
from vital.wire.v1.recorder_pb2_grpc import RecorderStub
from vital_recorder import session
from vital_recorder.recorder import Recorder
from vital_recorder.take import RESERVE_BYTES, draft_path, drafts


class Lab:
    """A bus, a recorder and their clients, with no Redis."""

    def __init__(self, cleanup, home, prefix=()):
        self.cleanup, self.stack, self.workspace = cleanup, new_stack(), Workspace(home)
        self.home, self.shown = home, demonstration("stacking")
        self.client = cleanup.enter_context(RecorderClient(self.stack))
        self.publisher = cleanup.enter_context(Publisher(self.stack))
        self.start_bus()
        self.start_recorder(prefix)

    def start_bus(self):
        self.bus = self.cleanup.enter_context(running(self.stack, self.home, "bus"))
        assert self.publisher.ready(60)

    def start_recorder(self, prefix=()):
        self.recorder = self.cleanup.enter_context(running(self.stack, self.home, "recorder", prefix=prefix))
        eventually(self.client.status)

    def start(self, client=None):
        return (client or self.client).start(self.shown.header, self.shown.task, self.shown.scene)

    def publish(self, times):
        for i in times:
            self.publisher.publish(topics.STATE, state(i / 60))

    def record(self, failure=None):
        item = self.start()
        self.publish(range(10))
        self.client.stop(item, failure)
        return item

    def await_states(self, number):
        eventually(lambda: self.client.status().messages.get(topics.STATE.name, 0) >= number)

    def path(self, item):
        return self.workspace.path("episodes", item)

    def ticks(self, item):
        return [round(60 * message.time) for _, message in log.read_messages(self.path(item), [topics.STATE.name])]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with ExitStack() as cleanup:
        yield Lab(cleanup, tmp_path_factory.mktemp("home"))


@pytest.fixture
def own_lab(tmp_path):
    with ExitStack() as cleanup:
        yield Lab(cleanup, tmp_path)


def refused(code, words, call, *args):
    with pytest.raises(StatusError, match=words) as caught:
        call(*args)
    assert caught.value.code == code


def test_all_between_start_and_stop_is_recorded_and_can_be_learned_from(lab):
    frame, shown = image(size=(64, 48)), lab.shown
    sent = [*live_messages(shown), (topics.SKELETON, Skeleton([(0, 0, 1)], [1]))]
    sent += [(topics.STATUS, RobotStatus("stacking", "twin", None, None))]
    sent += [(topic, frame) for topic in topics.TOPICS.values() if topic.lane == "frames"] * 20
    item = lab.client.start(shown.header, shown.task, replace(shown.scene, seed=7))
    for topic, message in sent:
        lab.publisher.publish(topic, message)
    done = lab.client.stop(item)

    expected = {name: [m.time for topic, m in sent if topic.name == name] for name in topics.TOPICS}
    stored = list(log.read_messages(lab.path(item)))
    assert {name: [m.time for topic, m in stored if topic == name] for name in topics.TOPICS} == expected
    assert (done.messages, done.missed) == ({name: len(times) for name, times in expected.items() if times}, {})
    assert {(m.color, m.depth) for name, m in stored if "camera" in name} == {(frame.color, frame.depth)}
    episode = log.read(lab.path(item))
    assert episode.header == shown.header.model_copy(update={"duration": pytest.approx(shown.header.duration)})
    assert (episode.task.text, episode.scene.seed) == (shown.task.text, 7)
    assert_array_equal(episode.scene.poses["can_a"], shown.scene.poses["can_a"])
    assert segment(episode, shown.task) == segment(shown, shown.task)


def test_cameras_are_wanted_only_during_an_episode_and_a_discarded_one_leaves_nothing(lab):
    before = set(lab.path("x").parent.iterdir())
    item = lab.start()
    eventually(lambda: lab.publisher.wanted(topics.HEAD_CAMERA))
    assert lab.client.status().episode == item
    refused(StatusCode.FAILED_PRECONDITION, f"busy with {item}", lab.start)
    refused(StatusCode.FAILED_PRECONDITION, "still being recorded", lab.client.relabel, item, "late")
    lab.client.discard(item)
    eventually(lambda: not lab.publisher.wanted(topics.HEAD_CAMERA))
    assert set(lab.path("x").parent.iterdir()) == before
    refused(StatusCode.NOT_FOUND, "unknown episode", lab.client.stop, item)


def test_relabelling_changes_the_outcome_and_tells_redis(lab):
    item = lab.record("toppled")
    assert log.read_header(lab.path(item)).failure == "toppled"
    refused(StatusCode.FAILED_PRECONDITION, "stopped already", lab.client.discard, item)
    with running(lab.stack, lab.home, "redis"), open_redis(lab.stack) as redis:

        def indexed(outcome):
            return any(redis.sismember(key, item) for key in redis.keys(f"*outcome={outcome}"))

        eventually(lambda: listening(lab.stack, "redis"))
        lab.client.relabel(item, None)
        assert indexed("success")
        item = lab.record("dropped")
        assert indexed("dropped")


def listening(stack, name):
    with socket.socket() as probe:
        return probe.connect_ex((stack.host, stack.port(name))) == 0


def test_bad_requests_get_their_status_and_leave_the_recorder_up(lab):
    shown, stored = lab.shown, lab.record()
    good = {"header": shown.header.model_dump_json(), "task": shown.task.text, "scene": scene_text(shown.scene)}

    def changed(part, **fields):
        return {part: json.dumps(json.loads(good[part]) | fields)}

    with Connection(lab.stack, "recorder") as connection:
        stub = RecorderStub(connection.channel)
        for change, words in [
            *(({part: text}, f"the {part} is not valid") for part in good for text in ("", "{}", "[" * 100_000)),
            (changed("header", task="../up"), "header is not valid: task"),
            (changed("header", task="bottles"), "is of the task 'bottles'"),
            (changed("header", cell="x" * 5000), "4096 bytes at most"),
            (changed("task", cell="cell.yaml"), "names a file"),
            (changed("scene", joints=[[math.nan] * 6] * 2), "scene is not valid"),
            (changed("scene", poses={}), "must place can_a"),
            ({"patience": math.nan}, "patience"),
        ]:
            refused(StatusCode.INVALID_ARGUMENT, words, connection.call, stub.Start, pb.StartRequest(**good | change))
        oversized, raw = (
            pb.StartRequest(task="x" * 5 * 2**20),
            connection.channel.unary_unary("/vital.v1.Recorder/Stop"),
        )
        refused(StatusCode.RESOURCE_EXHAUSTED, "larger than", connection.call, stub.Start, oversized)
        refused(StatusCode.INVALID_ARGUMENT, "not a request", connection.call, raw, b"\xff\xff")
    for call in (lab.client.stop, lab.client.relabel):
        for item in ("", "nothing-e1", f"../episodes/{stored}", "a\0b"):
            refused(StatusCode.NOT_FOUND, "unknown episode", call, item, None)
        for cause in ("x" * 201, "two\nlines", " ", "success"):
            refused(StatusCode.INVALID_ARGUMENT, "cause of failure", call, stored, cause)
    with RecorderClient(replace(lab.stack, secret="another")) as stranger:
        refused(StatusCode.UNAUTHENTICATED, "secret", lab.start, stranger)
    assert not drafts(lab.workspace)
    assert lab.ticks(lab.record()) == list(range(10))


def test_an_episode_without_the_robot_is_no_success(lab):
    item = lab.start()
    refused(StatusCode.ABORTED, "published no state", lab.client.stop, item)
    assert log.read_header(lab.path(item)).failure == "interrupted"
    with pytest.raises(VitalError, match="no robot state"):
        log.read(lab.path(item))


def test_an_episode_lasts_while_its_client_lives_and_no_longer(lab):
    with RecorderClient(lab.stack, patience=2.0) as client:
        item = lab.start(client)
        lab.publish(range(5))
        time.sleep(2.5)
        assert lab.client.status().episode == item
    assert "fell silent" in eventually(lambda: lab.client.status().problem)
    assert (log.read_header(lab.path(item)).interrupted, lab.ticks(item)) == ("abandoned", list(range(5)))
    lab.record()
    assert lab.client.status().problem is None


def test_no_episode_goes_on_for_ever(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(session, "LONGEST_S", 0.1)
    workspace, shown = Workspace(tmp_path), lab.shown
    with closing(Recorder(lab.stack, workspace, Catalog(workspace))) as recorder:
        item = recorder.start(shown.header, shown.task, shown.scene, patience=0).episode
        assert "reached the limit" in eventually(lambda: recorder.status().problem)
    assert log.read_header(workspace.path("episodes", item)).interrupted == "too_long"


def test_a_second_recorder_leaves_the_workspace_alone(lab):
    command, variables = [sys.executable, "-m", "vital_recorder"], environment(new_stack(), lab.home)
    second = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert (second.returncode, "has a recorder already" in second.stderr) == (2, True)


def test_a_lost_bus_is_counted_or_named(own_lab):
    lab, item = own_lab, own_lab.start()
    lab.publish(range(10))
    lab.await_states(10)
    lab.bus.kill()
    lab.bus.wait()
    lab.publish(range(10, 30))
    lab.start_bus()
    ticks = count(30)
    eventually(lambda: lab.publish([next(ticks)]) or lab.client.status().missed)
    done, kept = lab.client.stop(item), lab.ticks(item)
    assert done.missed == log.read_header(lab.path(item)).missed == {topics.STATE.name: next(ticks) - len(kept)}
    assert done.missed[topics.STATE.name] >= 20
    assert log.read_header(lab.path(item)).failure == "recording_gap"

    item = lab.start()
    lab.publish(range(10))
    lab.await_states(10)
    lab.bus.kill()
    refused(StatusCode.ABORTED, "the bus could not be reached", lab.client.stop, item)
    assert log.read_header(lab.path(item)).interrupted == "bus_lost"


@pytest.mark.parametrize(("how", "why"), [(signal.SIGKILL, "recorder_killed"), (signal.SIGTERM, "recorder_stopped")])
def test_the_open_episode_outlives_the_recorder_and_is_marked(own_lab, how, why):
    lab = own_lab
    before = lab.path(earlier := lab.record()).read_bytes()
    item, frame = lab.start(), image(size=(64, 48))
    lab.publisher.publish(topics.HEAD_CAMERA, frame)
    lab.publish(range(100))
    lab.await_states(100)
    if how == signal.SIGKILL:
        # The recorder goes on taking messages for a second; only those may be lost.
        second = time.monotonic() + 1
        for i in count(100):
            lab.publish([i])
            lab.await_states(i + 1)
            if time.monotonic() > second:
                break
    lab.recorder.send_signal(how)
    assert lab.recorder.wait(60) == (-how if how == signal.SIGKILL else 0)
    lab.start_recorder()

    assert lab.workspace.ids("episodes") == [earlier, item]
    assert lab.path(earlier).read_bytes() == before
    assert (kept := lab.ticks(item)) == list(range(max(len(kept), 100)))
    assert [m.depth for _, m in log.read_messages(lab.path(item), [topics.HEAD_CAMERA.name])] == [frame.depth]
    header = log.read(lab.path(item)).header
    assert (header.failure, header.interrupted, header.duration) == ("interrupted", why, pytest.approx(kept[-1] / 60))
    refused(StatusCode.ABORTED, "interrupted episode: the recorder was", lab.client.stop, item)
    refused(StatusCode.FAILED_PRECONDITION, "cannot count as a success", lab.client.relabel, item, None)
    assert log.read_header(lab.path(lab.record())).failure is None
    assert not drafts(lab.workspace)


def test_a_full_disk_stops_recording_says_so_and_loses_nothing_earlier(tmp_path):
    mount = f'mount -t tmpfs -o size={RESERVE_BYTES + 3 * 2**20} tmpfs "$VITAL_HOME" && exec "$@"'
    prefix = [*private_mounts(), "sh", "-c", mount, "sh"]
    with ExitStack() as cleanup:
        lab = Lab(cleanup, tmp_path, prefix)
        lab.workspace = Workspace(Path(f"/proc/{lab.recorder.pid}/root{tmp_path}"))
        before, frame = lab.path(earlier := lab.record()).read_bytes(), image()

        item = lab.start()
        lab.publish(range(10))
        lab.await_states(10)
        problem = eventually(lambda: lab.publisher.publish(topics.HEAD_CAMERA, frame) or lab.client.status().problem)
        assert "disk is full" in problem
        refused(StatusCode.RESOURCE_EXHAUSTED, "disk is full; make room", lab.client.stop, item)
        refused(StatusCode.RESOURCE_EXHAUSTED, "disk is full; make room", lab.start)
        assert (log.read_header(lab.path(item)).interrupted, lab.ticks(item)) == ("disk_full", list(range(10)))
        lab.workspace.remove(item)

        # Another program takes the last byte, so that the file cannot even be closed.
        item, filler = lab.start(), lab.workspace.root / "filler"
        draft = draft_path(lab.workspace, item)
        empty = draft.stat().st_size
        lab.publish(range(10))
        lab.await_states(10)
        eventually(lambda: draft.stat().st_size > empty)
        with paused(lab.recorder):
            with pytest.raises(OSError, match="No space"):
                filler.write_bytes(bytes(2 * RESERVE_BYTES))
            lab.publisher.publish(topics.HEAD_CAMERA, frame)
        refused(StatusCode.RESOURCE_EXHAUSTED, "disk is full", lab.client.stop, item)
        refused(StatusCode.RESOURCE_EXHAUSTED, "No space", lab.client.relabel, earlier, "late")
        filler.unlink()
        eventually(lab.path(item).exists)
        assert log.read(lab.path(item)).header.interrupted == "disk_full"
        assert lab.path(earlier).read_bytes() == before
        assert lab.ticks(lab.record()) == list(range(10))


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)
