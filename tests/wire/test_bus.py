import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path

import msgpack
import pytest
import zmq
from msgspec.structs import replace
from zmq.utils.monitor import recv_monitor_message

from bus_tools import image, state
from stack_tools import environment, eventually, new_stack, running
from vital.episodes import messages
from vital.errors import VitalError
from vital.wire.bus import Publisher, Subscriber, require_bus, topic_rates
from vital.wire.sockets import MAX_BYTES, QUEUE, client_socket, key_pair
from vital.wire.stack import Stack
from vital.wire.topics import HEAD_CAMERA, STATE, TOPICS, VIDEO

KEY = b"/robot/state\0"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running(stack := new_stack(), tmp_path_factory.mktemp("home"), "bus"):
        require_bus(stack, 60)
        yield stack


@pytest.fixture
def publisher(stack):
    with Publisher(stack) as publisher:
        assert publisher.ready(60)
        yield publisher


@pytest.fixture
def subscriber(stack):
    with Subscriber(stack, [STATE, HEAD_CAMERA]) as subscriber:
        assert subscriber.sync(60)
        yield subscriber


@pytest.fixture
def raw(stack):
    """A publishing socket with the key, and none of the publisher's checks."""
    with zmq.Context() as context, client_socket(context, stack, "control", zmq.XPUB) as socket:
        assert socket.poll(60_000)
        yield socket


def gather(subscriber, count):
    found = []
    eventually(lambda: found.extend(message for _, message in subscriber.receive(0.1)) or len(found) >= count)
    return found


def test_messages_come_typed_stamped_and_in_order(publisher, subscriber):
    assert (subscriber.newest(STATE), subscriber.age(STATE), subscriber.quiet(STATE)) == (None, math.inf, True)
    publisher.publish(VIDEO, image(size=(8, 8)))
    for i in range(500):
        publisher.publish(STATE, replace(state(i), valid=i != 7, captured=5 * (i == 3)))
    found = gather(subscriber, 500)
    assert [(m.sequence, m.joints, m.valid) for m in found] == [(i, state(i).joints, i != 7) for i in range(500)]
    assert found[3].captured == 5 < found[2].captured <= found[4].captured
    assert subscriber.newest(STATE) is found[-1]
    assert not subscriber.missed
    eventually(lambda: subscriber.quiet(STATE))
    eventually(lambda: publisher.publish(STATE, state()) or (subscriber.receive(1) and not subscriber.quiet(STATE)))


def test_any_start_order_works_and_a_restart_is_survived_and_counted(tmp_path):
    stack, sent, found = new_stack(), 0, []
    with Publisher(stack) as publisher, Subscriber(stack, [STATE, HEAD_CAMERA]) as subscriber:
        for _ in range(2):
            eventually(lambda: not publisher.ready() and not publisher.wanted(HEAD_CAMERA))
            for _ in range(5):
                publisher.publish(STATE, state(sent := sent + 1))
            with running(stack, tmp_path, "bus") as bus:
                assert publisher.ready(60)
                assert subscriber.sync(60)
                eventually(lambda: publisher.wanted(HEAD_CAMERA))
                publisher.publish(STATE, state(sent := sent + 1))
                found += gather(subscriber, 1)
                bus.kill()
                bus.wait()
            eventually(lambda: not publisher._connected("control"))
        assert [message.time for message in found] == [6, 12]  # nothing from the outages comes late
        assert subscriber.missed == {STATE.name: 5}
    with pytest.raises(VitalError, match=r"cannot reach the bus at 127\.0\.0\.1.*vital up"):
        require_bus(stack, 0.1)


def test_a_camera_is_wanted_only_while_someone_asks_for_it(stack, publisher):
    with Subscriber(stack, [HEAD_CAMERA], passive=True) as onlooker:
        assert onlooker.sync(60)
        with Subscriber(stack, [VIDEO]), Subscriber(stack, [VIDEO]) as second:
            assert second.sync(60)
            eventually(lambda: publisher.wanted(VIDEO))
            assert not publisher.wanted(HEAD_CAMERA)
        eventually(lambda: not publisher.wanted(VIDEO))
        publisher.publish(HEAD_CAMERA, sent := image(size=(8, 8)))
        assert gather(onlooker, 1)[0].depth == sent.depth


def test_rates_are_measured_without_waking_a_camera(stack, publisher):
    with ThreadPoolExecutor() as pool:
        measuring = pool.submit(topic_rates, stack, 1.0, 60)
        while not wait([measuring], 0.01).done:
            publisher.publish(STATE, state())
            assert not publisher.wanted(HEAD_CAMERA)
    rates = measuring.result()
    assert list(rates) == list(TOPICS)
    assert 0 < rates[STATE.name]["rate"] < 200
    assert rates[STATE.name]["age"] is not None
    assert rates[HEAD_CAMERA.name] == {"rate": 0, "age": None}


def test_bad_messages_are_dropped_and_counted(raw, subscriber):
    good = messages.encode(state(1))
    changes = {"version": 2}, {"time": math.nan}, {"widths": [math.inf]}, {"joints": [[0] * 5]}, {"sequence": -1}
    bad = [[msgpack.packb(msgpack.unpackb(good) | change)] for change in changes]
    bad += [[], [b""], [b"\xc1"], [good[:-1]], [good, good], [b"\x81\xa1x" + b"\x91" * 50_000]]
    for parts in [*bad, [good]]:
        raw.send_multipart([KEY, *parts])
    assert gather(subscriber, 1) == [state(1)]
    assert subscriber.malformed == {STATE.name: len(bad)}


def test_an_oversized_message_is_refused_by_the_publisher_and_by_the_bus(raw, publisher, subscriber):
    huge = replace(state(), widths=[0.1] * MAX_BYTES["control"])
    with pytest.raises(VitalError, match="too large for /robot/state"):
        publisher.publish(STATE, huge)
    with pytest.raises(TypeError, match="carries RobotState"):
        publisher.publish(STATE, image(size=(8, 8)))
    with raw.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        raw.send_multipart([KEY, messages.encode(huge)])
        assert monitor.poll(60_000)
        raw.disable_monitor()
    publisher.publish(STATE, state(1))
    assert [message.time for message in gather(subscriber, 1)] == [1]


def test_a_stuck_subscriber_loses_frames_knows_it_and_holds_nobody_up(stack, publisher, subscriber):
    frame, count = replace(image(size=(8, 8)), color=bytes(100_000)), 5 * QUEUE["frames"]
    with Subscriber(stack, [HEAD_CAMERA]) as stuck:
        assert stuck.sync(60)
        for _ in range(count // 64):
            for _ in range(64):
                publisher.publish(HEAD_CAMERA, frame)
            gather(subscriber, 64)
        assert stuck.sync(60)
        publisher.publish(HEAD_CAMERA, replace(frame, time=1))
        kept = []
        eventually(lambda: kept.extend(stuck.receive(0.1)) or kept[-1][1].time == 1)
    assert not subscriber.missed
    assert 0 < stuck.missed[HEAD_CAMERA.name] == count + 1 - len(kept)


@pytest.mark.parametrize("keys", ["none", "another secret's", "the bus's public key and its own"])
def test_a_client_without_the_secret_reads_nothing_and_publishes_nothing(stack, publisher, subscriber, keys):
    other = Stack("not the secret")
    refused = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    refused |= zmq.EVENT_HANDSHAKE_FAILED_AUTH
    with ExitStack() as cleanup:
        context = cleanup.enter_context(zmq.Context())
        reader, writer = (cleanup.enter_context(context.socket(kind)) for kind in (zmq.SUB, zmq.PUB))
        reader.subscribe(b"")
        for socket, port in ((reader, "control_out"), (writer, "control_in")):
            socket.linger = 0
            if keys != "none":
                socket.curve_publickey, socket.curve_secretkey = key_pair(other, "client")
                socket.curve_serverkey = key_pair(other if keys == "another secret's" else stack, "server")[0]
            monitor = cleanup.enter_context(socket.get_monitor_socket(refused | zmq.EVENT_HANDSHAKE_SUCCEEDED))
            socket.connect(f"tcp://{stack.address(port)}")
            assert monitor.poll(60_000)
            assert recv_monitor_message(monitor)["event"] & refused
            socket.disable_monitor()
        writer.send_multipart([KEY, messages.encode(state(666))])
        publisher.publish(STATE, state(1))
        assert subscriber.sync(60)
        assert [message.time for message in gather(subscriber, 1)] == [1]
        assert not reader.poll(0)


def test_a_taken_port_is_named(stack, tmp_path):
    command, variables = [sys.executable, "-m", "vital_bus"], environment(stack, tmp_path)
    second = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=60)
    assert second.returncode == 2
    assert f"cannot listen on {stack.listening('control_in')}" in second.stderr


def test_the_manual_has_the_topic_table():
    page = (Path(__file__).parents[2] / "docs/bus.md").read_text()
    rows = re.findall(r"^\| `(/\S+)` \| `(\w+)` \| (\S+) \| (\w+) \|", page, re.MULTILINE)
    assert rows == [(t.name, t.type.__name__, f"{t.rate:g}", t.lane) for t in TOPICS.values()]
    for kind in messages.KINDS.values():
        (row,) = re.findall(rf"^\| `{kind.__name__}` \|.*", page, re.MULTILINE)
        assert all(f"`{field}`" in row for field in kind.__annotations__), row
