"""The robot service as a process, in real time. Delays are counted in the cell's own ticks."""

import queue
import signal
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import islice

import numpy as np
import psutil
import pytest
from grpc import StatusCode
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from numpy.testing import assert_array_equal

from cell_tools import assert_smooth_to_rest, await_services, command_of, swinging, turning
from making import task_named
from stack_tools import eventually, new_stack, running
from vital.arm.timing import TICK
from vital.control.rollout import rollout
from vital.episodes.convert import scene_text
from vital.episodes.images import color_of, depth_of
from vital.geometry.poses import from_pose
from vital.twin import cameras
from vital.wire import topics
from vital.wire.bus import Subscriber
from vital.wire.remote_cell import RemoteCell, command_request
from vital.wire.robot_client import RobotClient
from vital.wire.rpc import Connection, StatusError
from vital.wire.v1 import robot_pb2 as pb
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import LEAD
from vital_robot.live import LiveCell

TASK = task_named("stacking")
SCENE = draw_scene(TASK, stream(Purpose.CHECK, 0, 0))
HOME = TASK.cell.home
LONG = swinging(HOME, 40)


def load(task=TASK.text, scene=SCENE):
    return pb.DriveRequest(load=pb.DriveRequest.Load(task=task, scene=scene_text(scene)))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    stack, home = new_stack(), tmp_path_factory.mktemp("home")
    with running(stack, home, "bus"), running(stack, home, "robot") as process:
        await_services(stack, "robot")
        yield stack, psutil.Process(process.pid)


@pytest.fixture
def stack(served):
    return served[0]


@pytest.fixture
def robot(stack):
    with RobotClient(stack) as client:
        yield client
        client.clear_stop()
        eventually(lambda: not (status := client.status()).holder and not status.moving)


class Trace:
    """The targets that the robot says it has applied since a scene was last loaded."""

    def __init__(self, subscriber):
        self._subscriber, self._commands = subscriber, []

    def at_rest(self):
        fresh = 0
        while fresh < 20 or len({tuple(command.joints) for command in self._commands[-20:]}) > 1:
            for _, command in self._subscriber.receive(30):
                self._commands, fresh = [*(self._commands if command.time else ()), command], fresh + 1
        return np.array([command.joints for command in self._commands])


@pytest.fixture
def trace(stack):
    with Subscriber(stack, [topics.COMMAND]) as subscriber:
        assert subscriber.receive(30)
        yield Trace(subscriber)


class Stream:
    """A lease that sends only what it is told to, as messages or as bytes."""

    def __init__(self, stack):
        self._connection, self._requests = Connection(stack, "robot"), queue.SimpleQueue()
        drive = self._connection.channel.stream_stream("/vital.v1.Robot/Drive", None, pb.DriveReply.FromString)
        self.replies = drive(iter(self._requests.get, None), metadata=self._connection.metadata, timeout=60)

    def ask(self, request):
        self._requests.put(request if isinstance(request, bytes) else request.SerializeToString())
        with self._connection.in_words():
            return next(reply for reply in self.replies if reply.answer)

    def close(self):
        self._requests.put(None)
        self._connection.channel.close()


def swing(lease):
    """Set the arm going for the best part of a minute."""
    lease.send(load())
    lease.send(command_request(command_of(LONG), 0))
    while not ((state := lease.receive().state).queued and state.tick >= 12):
        pass


def assert_braked(targets):
    assert_smooth_to_rest(targets, TASK.cell)
    assert 10 < np.diff(targets, axis=0).any(axis=(1, 2)).sum() < len(LONG) / 2


def test_it_starts_with_the_stacking_scene_at_rest_and_publishes_at_the_tables_rates(stack):
    table = [topics.STATE, topics.COMMAND, topics.STATUS, topics.OBJECTS, topics.FACTS]
    heard = {topic: [] for topic in table}
    with Subscriber(stack, table) as subscriber:
        while len(heard[topics.STATUS]) < 2:
            for topic, message in subscriber.receive(30):
                heard[topic].append(message)
    for topic, messages in heard.items():
        assert np.diff([message.time for message in messages]) == pytest.approx(1 / topic.rate)
    assert np.allclose(heard[topics.STATE][-1].joints, HOME, atol=1e-3)
    assert np.allclose(from_pose(heard[topics.OBJECTS][-1].poses["can_a"]), SCENE.poses["can_a"], atol=1e-3)
    assert (heard[topics.STATUS][-1].task, heard[topics.FACTS][-1].moving) == ("stacking", [])


def test_one_holder_at_a_time_and_closing_stops_the_arms(robot, trace):
    with robot.lease("Ada") as lease:
        swing(lease)
        with robot.lease("Bob") as second, pytest.raises(StatusError, match="held by Ada") as refusal:
            second.receive()
        assert refusal.value.code == StatusCode.FAILED_PRECONDITION
        assert (robot.status().holder, robot.status().moving) == ("Ada", True)
    with robot.lease("Bob") as second:
        assert second.receive().state.queued == 0
    assert_braked(trace.at_rest())


def test_silence_stops_the_arms_in_a_quarter_of_a_second(stack, robot, trace):
    with closing(Stream(stack)) as quiet:
        quiet.ask(load())
        quiet.ask(command_request(command_of(LONG), 0))
        assert [reply.state.tick for reply in islice(quiet.replies, 40)][-1] in (14, 15)
        assert quiet.ask(pb.DriveRequest(halt=pb.DriveRequest.Halt())).state.queued == 0
    assert_braked(trace.at_rest())


def test_an_expired_command_is_dropped_and_a_silent_lease_lapses():
    with closing(LiveCell(TASK, SCENE, lambda *_: None)) as cell:
        lease = cell.acquire("Ada")
        for _ in range(62):
            cell.tick()
        cell.submit(lease, command_of(LONG), 0, sent=0.0)
        *_, reply = (lease.replies.get() for _ in range(lease.replies.qsize()))
        assert (reply.answer, reply.state.queued) == (pb.DriveReply.LATE, 0)
        for _ in range(602):
            cell.tick()
        assert lease.error.code == StatusCode.DEADLINE_EXCEEDED
        assert cell.acquire("Bob")


def test_the_stop_gets_through_busy_threads_latches_and_clears_without_motion(stack, robot, trace):
    with robot.lease("Ada") as lease:
        swing(lease)
        with Connection(stack, "robot") as crowd, ExitStack() as calls:
            for _ in range(20):  # Each open stream holds a thread.
                asking = queue.SimpleQueue()
                asking.put(reflection_pb2.ServerReflectionRequest(list_services=""))
                method = reflection_pb2_grpc.ServerReflectionStub(crowd.channel).ServerReflectionInfo
                calls.callback(asking.put, None)
                calls.callback(method(iter(asking.get, None), metadata=crowd.metadata).cancel)

            def is_swamped():
                with suppress(StatusError):
                    return not robot.status(timeout=0.5)
                return True

            eventually(is_swamped)
            assert robot.stop("a hand\x1b in the cell").stopped == "a hand in the cell"
        with pytest.raises(StatusError, match="a hand in the cell") as refusal:
            list(iter(lease.receive, None))
        assert refusal.value.code == StatusCode.ABORTED
    with robot.lease("Bob") as lease, pytest.raises(StatusError, match="vital stop --clear"):
        lease.receive()
    assert_braked(stopped := trace.at_rest())
    assert robot.clear_stop().stopped is None
    assert (trace.at_rest()[len(stopped) :] == stopped[-1]).all()


def spoiled(change):
    request = command_request(command_of(swinging(HOME, 1)), 0)
    change(request.command)
    return request


BAD = {
    "not a request": b"\xff\xff\xff",
    "not a number": spoiled(lambda command: command.arms[1].joints.__setitem__(30, np.nan)),
    "`sent` is not": spoiled(lambda command: setattr(command, "sent", np.nan)),
    "stroke": spoiled(lambda command: command.arms[0].widths.__setitem__(3, np.inf)),
    "as many rows": spoiled(lambda command: command.arms[0].joints.pop()),
    "in each row": pb.DriveRequest(command=pb.DriveRequest.Command()),
    "a force for each arm": spoiled(lambda command: command.arms.pop()),
    "after the end": spoiled(lambda command: setattr(command, "start", 2**64 - 1)),
    "too fast": command_request(command_of(swinging(HOME, 1) + 0.2), 0),
    "7200 rows": command_request(command_of(swinging(HOME, 91)), 0),
    "larger than max": load(" " * 5_000_000),
    "task: Invalid JSON": load("{"),
    "a pose for each": load(scene=replace(SCENE, poses={})),
    "not a rotation": load(scene=replace(SCENE, poses={role: 2 * pose for role, pose in SCENE.poses.items()})),
    "would hit": load(scene=replace(SCENE, joints=np.ones((2, 6)))),
}


def test_bad_requests_get_their_status_and_move_nothing(stack, robot, trace):
    with closing(Stream(stack)) as good:
        good.ask(load())
    for words, request in BAD.items():
        eventually(lambda: not robot.status().holder)
        with closing(Stream(stack)) as bad, pytest.raises(StatusError, match=words) as refusal:
            bad.ask(request)
        oversized = words in ("7200 rows", "larger than max")
        assert refusal.value.code == (StatusCode.RESOURCE_EXHAUSTED if oversized else StatusCode.INVALID_ARGUMENT)
    assert np.allclose(trace.at_rest(), HOME)


def test_no_scene_is_loaded_under_moving_arms(robot):
    with robot.lease("Ada") as lease:
        swing(lease)
        lease.send(load())
        with pytest.raises(StatusError, match="the arms are moving"):
            list(iter(lease.receive, None))


def test_without_the_secret_nothing_is_read_moved_or_stopped(stack, robot):
    with RobotClient(replace(stack, secret="wrong")) as stranger, stranger.lease("Eve") as lease:
        for call in (stranger.status, lambda: stranger.stop("no"), stranger.clear_stop, lease.receive):
            with pytest.raises(StatusError) as refusal:
                call()
            assert refusal.value.code == StatusCode.UNAUTHENTICATED
    assert robot.status().stopped is None


def ticks_of(targets, path):
    """For each row of the path, in turn, the tick at which it was applied."""
    ticks = [-1]
    for row in path:
        ticks.append(ticks[-1] + 1 + (targets[ticks[-1] + 1 :] == row).all(axis=(1, 2)).tolist().index(True))
    return np.array(ticks[1:])


def test_the_arms_go_on_while_the_controller_thinks_and_a_late_answer_does_no_harm(robot, trace):
    path, late = swinging(HOME, 2), []
    with robot.lease("Ada") as lease:
        cell = RemoteCell(lease, TASK, SCENE)

        def controller(seen):
            late.append(cell.turned_down)
            if (tick := round(seen.time / TICK)) == len(path):
                return None
            rest = path[tick:].copy()
            if len(late) == 2:  # A change of mind, which takes longer than the ticks that are kept for it.
                rest[LEAD:, 0, 5] += np.linspace(0, 0.005 * len(rest), len(rest) - LEAD) ** 2 * 2
                eventually(lambda: lease.time > cell.time + 40 * TICK)
            return command_of(rest, look_after=6)

        assert rollout(cell, controller) is None
    assert late[:4] == [False, False, True, False]
    ticks = ticks_of(targets := trace.at_rest(), path)
    assert cell.rejoins or (np.diff(ticks[1:]) == 1).all()  # unless this process was held up
    assert_array_equal(targets[:, 0], np.broadcast_to(targets[0, 0], targets[:, 0].shape))


@pytest.mark.parametrize("foresight", [LEAD, 18])
def test_a_controller_of_two_ticks_at_a_time_survives_a_pause(robot, trace, foresight):
    path, looks = swinging(HOME, 1), []
    with robot.lease("Ada") as lease:
        cell = RemoteCell(lease, TASK, SCENE, foresight)

        def controller(seen):
            looks.append(tick := round(seen.time / TICK))
            if tick == 20:
                eventually(lambda: lease.time > cell.time + 40 * TICK)
            return command_of(path[tick : tick + 2]) if tick < len(path) else None

        assert rollout(cell, controller) is None
    assert looks == list(range(0, len(path) + 1, 2))
    assert cell.rejoins >= 1
    targets = trace.at_rest()
    assert len(ticks_of(targets, path)) == len(path)
    assert_smooth_to_rest(targets, TASK.cell)


def test_the_arms_wait_for_a_controller_that_is_always_late(robot, trace):
    path, late = swinging(HOME, 8), []
    with robot.lease("Ada") as lease:
        cell = RemoteCell(lease, TASK, SCENE)

        def controller(seen):
            late.append(cell.turned_down)
            if len(late) == 5:
                return None
            rest = path[round(seen.time / TICK) :].copy()
            if len(late) > 1:
                rest[LEAD:, 0, 5] += 0.3 * (1 - np.cos(np.arange(len(rest) - LEAD) / 10))
                eventually(lambda: lease.time > cell.time + 20 * TICK)
            return command_of(rest, look_after=12)

        assert rollout(cell, controller) is None
    assert late == [False, False, True, True, False]
    assert_smooth_to_rest(targets := trace.at_rest(), TASK.cell)
    assert targets[-1, 0, 5] > HOME[0, 5] + 0.01  # The change of mind was carried out.


def test_a_path_planned_from_an_old_observation_is_never_begun(robot, trace):
    turned_down = []
    with robot.lease("Ada") as lease:
        cell = RemoteCell(lease, TASK, SCENE)

        def controller(_):
            turned_down.append(cell.turned_down)
            if len(turned_down) > 1:
                return None
            time.sleep(1.2)
            return command_of(swinging(HOME, 1))

        assert rollout(cell, controller) is None
    assert (turned_down, cell.tick) == ([False, True], 0)


def test_a_refusal_ends_a_rollout_with_the_supervisors_reason(robot):
    with robot.lease("Ada") as lease:
        cell = RemoteCell(lease, TASK, SCENE)
        assert rollout(cell, lambda _: command_of(turning(HOME, [0, 2, 0]))) == "refused"
    assert "accelerate too hard" in cell.refusal


def frame(stack, topic):
    with Subscriber(stack, [topic]) as subscriber:
        return subscriber.receive(90)[0][1]


def test_cameras_draw_on_demand_and_a_frozen_or_dead_painter_does_not_hold_up_the_arms(served, robot):
    stack, process = served
    with robot.lease("Ada") as lease:
        RemoteCell(lease, TASK, SCENE)
    with Subscriber(stack, topics.TOPICS.values(), passive=True) as listener:
        heard = []
        while heard.count(topics.STATE) < 40:
            heard += [topic for topic, _ in listener.receive(30)]
        assert all(topic.lane == "control" for topic in heard)
    solids = cameras.scenery(TASK, HOME, np.full(2, 0.14), SCENE.poses)
    views = [cameras.head_camera(TASK), *(cameras.wrist_camera(TASK, arm, HOME) for arm in (0, 1))]
    for topic, camera in zip((topics.HEAD_CAMERA, *topics.WRIST_CAMERAS), views, strict=True):
        image, (color, depth) = frame(stack, topic), cameras.render(camera, solids)
        assert image.intrinsics == camera.intrinsics
        assert np.allclose(from_pose(image.pose), camera.pose, atol=1e-3)
        assert np.mean(np.abs(depth_of(image) - depth.astype(int)) <= 1) > 0.99
        assert np.abs(color_of(image) - color.astype(int)).mean() < 2
    (painter,) = (child for child in process.children() if "spawn_main" in " ".join(child.cmdline()))
    assert painter.nice() > process.nice()
    painter.send_signal(signal.SIGSTOP)
    try:
        with Subscriber(stack, [topics.HEAD_CAMERA]), robot.lease("Ada") as lease:
            commands = iter([command_of(swinging(HOME, 1))])
            assert rollout(RemoteCell(lease, TASK, SCENE), lambda _: next(commands, None)) is None
    finally:
        painter.kill()
    assert frame(stack, topics.HEAD_CAMERA).size == (640, 480)
