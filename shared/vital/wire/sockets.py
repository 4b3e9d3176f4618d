"""The bus's ZeroMQ sockets: encrypted with keys made from the secret, and with bounded queues."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import zmq
from zmq.utils import z85

from vital.wire.stack import Stack
from vital.wire.topics import Lane

Socket = zmq.Socket[bytes]
T = TypeVar("T")

DOMAIN = "vital"  # in which the bus checks its clients' keys
MAX_BYTES: dict[Lane, int] = {"control": 64 * 2**10, "frames": 8 * 2**20}  # of one message
QUEUE: dict[Lane, int] = {"control": 10_000, "frames": 256}  # messages at each hop; past it the newest are dropped

_OPTIONS = {
    zmq.LINGER: 0,
    zmq.RECONNECT_IVL: 100,
    zmq.CONNECT_TIMEOUT: 2000,
    zmq.HANDSHAKE_IVL: 10_000,
    # The kernel finds a peer that vanished. ZeroMQ's own heartbeats would also cut off one that is only slow.
    zmq.TCP_KEEPALIVE: 1,
    zmq.TCP_KEEPALIVE_IDLE: 2,
    zmq.TCP_KEEPALIVE_INTVL: 1,
    zmq.TCP_KEEPALIVE_CNT: 3,
}


def give_way() -> None:
    """This thread, and any that it starts, keeps its share of the machine but takes no core from another on waking.

    A lower priority would help control more on an idle machine, but would lose frames on a busy one.
    """
    if sys.platform == "linux":
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def on_lane(lane: Lane, make: Callable[[], T]) -> T:
    """Threads that are started to make something for the frames' lane give way to control."""
    with ThreadPoolExecutor(1, initializer=give_way if lane == "frames" else None) as maker:
        return maker.submit(make).result()


def key_pair(stack: Stack, side: str) -> tuple[bytes, bytes]:
    """The public and the secret CURVE key of the "server" or the "client"."""
    secret = z85.encode(stack.key(f"bus {side}"))
    return zmq.curve_public(secret), secret


def server_socket(context: "zmq.Context[Socket]", stack: Stack, lane: Lane, kind: int) -> Socket:
    socket = _socket(context, stack, lane, kind, "server")
    socket.curve_server = True
    socket.zap_domain = DOMAIN.encode()
    socket.maxmsgsize = MAX_BYTES[lane] + 64  # with room for the encryption
    return socket


def client_socket(context: "zmq.Context[Socket]", stack: Stack, lane: Lane, kind: int) -> Socket:
    """It connects in the background, now and whenever the bus comes back."""
    socket = _socket(context, stack, lane, kind, "client")
    socket.curve_serverkey = key_pair(stack, "server")[0]
    if kind != zmq.SUB:
        socket.immediate = True  # what is sent while the bus is away is dropped, never delivered late
        socket.setsockopt(zmq.TCP_MAXRT, 10_000)
    socket.connect(f"tcp://{stack.address(f'{lane}_out' if kind == zmq.SUB else f'{lane}_in')}")
    return socket


def _socket(context: "zmq.Context[Socket]", stack: Stack, lane: Lane, kind: int, side: str) -> Socket:
    socket = context.socket(kind)
    for option, value in _OPTIONS.items():
        socket.setsockopt(option, value)
    socket.sndhwm = socket.rcvhwm = QUEUE[lane]
    socket.curve_publickey, socket.curve_secretkey = key_pair(stack, side)
    return socket
