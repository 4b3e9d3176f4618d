"""Publishing and subscribing. Either side may start first, and both outlive a restart of the bus.

A message is two ZeroMQ frames: its topic's name with a zero byte, and msgpack. The bus subscribes to everything, so
demand travels apart: a subscriber that wants a topic made also subscribes to "?" and that name.
"""

import math
import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import zmq
from msgspec.structs import replace

from vital.episodes import messages
from vital.episodes.messages import M
from vital.errors import VitalError
from vital.wire.sockets import MAX_BYTES, QUEUE, Socket, client_socket, on_lane
from vital.wire.stack import Stack
from vital.wire.topics import LANES, TOPICS, Lane, Topic

Received = list[tuple[Topic[Any], Any]]

_DEMAND = b"?"
_ECHO = b"~"  # sorts last, which is the order in which subscriptions are sent again after a reconnection
_LINGER_MS = 1000
_QUIET_PERIODS = 5
_QUIET_AT_LEAST_S = 0.25


class _Endpoint:
    """A socket on each lane, each with an I/O thread of its own."""

    def __init__(self, stack: Stack, lanes: Iterable[Lane], kind: int) -> None:
        self._stack = stack
        self._sockets = {
            lane: on_lane(lane, partial(client_socket, zmq.Context(), stack, lane, kind)) for lane in lanes
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for socket in self._sockets.values():
            socket.close()
            socket.context.term()


class Publisher(_Endpoint):
    """It never blocks, and threads may share it."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack, LANES, zmq.XPUB)
        self._id = secrets.randbits(63)
        self._sent: Counter[str] = Counter()
        self._subscribed: dict[Lane, set[bytes]] = {lane: set() for lane in LANES}
        self._locks = {lane: threading.Lock() for lane in LANES}
        for socket in self._sockets.values():
            socket.linger = _LINGER_MS

    def publish(self, topic: Topic[M], message: M) -> None:
        if not isinstance(message, topic.type):
            raise TypeError(f"{topic.name} carries {topic.type.__name__}, not {type(message).__name__}")
        with self._locks[topic.lane]:
            self._subscriptions(topic.lane)
            captured, sequence = message.captured or time.time_ns(), self._sent[topic.name]
            data = messages.encode(replace(message, captured=captured, sequence=sequence, publisher=self._id))
            self._sent[topic.name] += 1
            if len(data) > (most := MAX_BYTES[topic.lane]):
                raise VitalError(f"a message of {len(data)} bytes is too large for {topic.name}, which takes {most}")
            self._sockets[topic.lane].send(_key(topic), zmq.SNDMORE)
            self._sockets[topic.lane].send(data)

    def wanted(self, topic: Topic[Any]) -> bool:
        """Whether anyone asks for this topic, so that it is worth making."""
        with self._locks[topic.lane]:
            return _DEMAND + _key(topic) in self._subscriptions(topic.lane)

    def ready(self, timeout: float = 0.0) -> bool:
        """Whether the bus takes messages, waiting so long for it. Until it does, they are dropped."""
        deadline = time.monotonic() + timeout
        for lane in LANES:
            while not self._connected(lane):
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.005)
        return True

    def _connected(self, lane: Lane) -> bool:
        with self._locks[lane]:
            return b"" in self._subscriptions(lane)

    def _subscriptions(self, lane: Lane) -> set[bytes]:
        socket, known = self._sockets[lane], self._subscribed[lane]
        while _readable(socket):
            change = socket.recv()
            (known.add if change[:1] == b"\1" else known.discard)(change[1:])
        return known


class Subscriber(_Endpoint):
    """For one thread at a time. A `passive` one hears what others ask for, and makes no camera render."""

    def __init__(self, stack: Stack, topics: Iterable[Topic[Any]], *, passive: bool = False) -> None:
        self._topics = {_key(topic): topic for topic in topics}
        lanes = {topic.lane for topic in self._topics.values()}
        super().__init__(stack, [lane for lane in LANES if lane in lanes], zmq.SUB)
        self.missed: Counter[str] = Counter()  # gaps in the sequence numbers, by topic name
        self.malformed: Counter[str] = Counter()  # dropped: not of the topic's type and version, or not finite
        self._sequences = messages.Sequences(self.missed)
        self._newest: dict[str, tuple[Any, float]] = {}
        self._pending: Received = []
        self._echoes: set[bytes] = set()  # awaited
        self._poller = zmq.Poller()
        for socket in self._sockets.values():
            self._poller.register(socket, zmq.POLLIN)
        for key, topic in self._topics.items():
            for prefix in (key,) if passive else (key, _DEMAND + key):
                self._sockets[topic.lane].subscribe(prefix)

    def receive(self, timeout: float = 0.0) -> Received:
        """All that has come, in order within each topic. If nothing has, wait so many seconds for something."""
        deadline = time.monotonic() + timeout
        self._collect(0 if self._pending else timeout)
        while not self._pending and (left := deadline - time.monotonic()) > 0:
            self._collect(left)
        received, self._pending = self._pending, []
        return received

    def newest(self, topic: Topic[M]) -> M | None:
        """As of the last `receive`."""
        return self._newest[topic.name][0] if topic.name in self._newest else None

    def age(self, topic: Topic[Any]) -> float:
        """Seconds on this host's clock since the newest message was received; infinite before the first."""
        return time.monotonic() - self._newest[topic.name][1] if topic.name in self._newest else math.inf

    def quiet(self, topic: Topic[Any]) -> bool:
        """Whether the source has let several of its periods go by."""
        return self.age(topic) > max(_QUIET_PERIODS / topic.rate, _QUIET_AT_LEAST_S)

    def sync(self, timeout: float) -> bool:
        """Send an echo round each lane. Once it is back, the subscriptions are live and the queues have been read."""
        deadline = time.monotonic() + timeout
        with ExitStack() as cleanup:
            senders = {}
            for lane, socket in self._sockets.items():
                token = _ECHO + secrets.token_bytes(16)
                senders[token] = cleanup.enter_context(client_socket(socket.context, self._stack, lane, zmq.PUB))
                socket.subscribe(token)
                cleanup.callback(socket.unsubscribe, token)
            self._echoes = set(senders)
            while self._echoes and time.monotonic() < deadline:
                for token in self._echoes:
                    senders[token].send(token)
                again = time.monotonic() + 0.01
                while self._echoes and (left := again - time.monotonic()) > 0:
                    self._collect(left)
        return not self._echoes

    def _collect(self, timeout: float) -> None:
        ready = dict(self._poller.poll(math.ceil(1000 * max(timeout, 0))))
        for lane, socket in self._sockets.items():
            for _ in range(QUEUE[lane] if socket in ready else 0):  # bounded, so that a flood cannot hold the caller
                self._take(*socket.recv_multipart())
                if not _readable(socket):
                    break

    def _take(self, key: bytes, *parts: bytes) -> None:
        if (topic := self._topics.get(key)) is None:
            self._echoes.discard(key)
            return
        try:
            (data,) = parts
            message = messages.decode(data, topic.type)
        except ValueError:
            self.malformed[topic.name] += 1
            return
        self._sequences.note(topic.name, message)
        self._newest[topic.name] = message, time.monotonic()
        self._pending.append((topic, message))


def require_bus(stack: Stack, timeout: float = 2.0) -> None:
    """Refuse unless a message gets through both lanes."""
    with Subscriber(stack, TOPICS.values(), passive=True) as subscriber:
        if not subscriber.sync(timeout):
            raise no_bus(stack)


def topic_rates(stack: Stack, seconds: float = 1.0, timeout: float = 2.0) -> dict[str, dict[str, float | None]]:
    """Each topic's `rate` in Hz and `age` in s (None if it was silent), from listening so long. No camera is woken."""
    counts: Counter[str] = Counter()
    with Subscriber(stack, TOPICS.values(), passive=True) as subscriber:
        if not subscriber.sync(timeout):
            raise no_bus(stack)
        subscriber.receive()
        start = time.monotonic()
        while (spent := time.monotonic() - start) < seconds:
            counts.update(topic.name for topic, _ in subscriber.receive(seconds - spent))
        return {
            name: {
                "rate": round(counts[name] / spent, 1),
                "age": round(subscriber.age(topic), 3) if subscriber.newest(topic) else None,
            }
            for name, topic in TOPICS.items()
        }


def no_bus(stack: Stack) -> VitalError:
    return VitalError(
        f"cannot reach the bus at {stack.address('control_out')}, or it has another secret; "
        "see `vital status`, and start the stack with `docker compose up` or `vital up`"
    )


def _key(topic: Topic[Any]) -> bytes:
    return topic.name.encode() + b"\0"


def _readable(socket: Socket) -> bool:
    return bool(int(socket.getsockopt(zmq.EVENTS)) & int(zmq.POLLIN))
