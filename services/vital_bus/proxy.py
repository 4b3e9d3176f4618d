"""A proxy for each lane, open only to clients that hold the stack's key."""

import hmac
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import zmq
from zmq.auth.thread import ThreadAuthenticator

from vital.errors import VitalError
from vital.wire.service import log
from vital.wire.sockets import DOMAIN, key_pair, on_lane, server_socket
from vital.wire.stack import Stack
from vital.wire.topics import LANES, Lane


def serve(stack: Stack, stopping: threading.Event) -> None:
    with ExitStack() as lanes:
        for lane in LANES:
            on_lane(lane, partial(lanes.enter_context, _forwarding(stack, lane)))
        log.info("serving", address=stack.listening("control_in"))
        stopping.wait()


class _ClientKey:
    def __init__(self, stack: Stack) -> None:
        self._expected = key_pair(stack, "client")[0]

    def callback(self, _domain: str, key: bytes) -> bool:
        return hmac.compare_digest(key, self._expected)


@contextmanager
def _forwarding(stack: Stack, lane: Lane) -> Iterator[None]:
    with ExitStack() as cleanup:
        context = cleanup.enter_context(zmq.Context())
        # ZeroMQ admits any key while there is no guard, so the guard comes first and leaves last.
        guard = ThreadAuthenticator(context)
        guard.configure_curve_callback(DOMAIN, _ClientKey(stack))
        guard.start()
        cleanup.callback(guard.stop)
        inward = cleanup.enter_context(server_socket(context, stack, lane, zmq.XSUB))
        outward = cleanup.enter_context(server_socket(context, stack, lane, zmq.XPUB))
        for socket, address in ((inward, stack.listening(f"{lane}_in")), (outward, stack.listening(f"{lane}_out"))):
            try:
                socket.bind(f"tcp://{address}")
            except zmq.ZMQError:
                raise VitalError(f"cannot listen on {address}; stop what uses it, or set VITAL_PORT") from None
        inward.send(b"\1")  # Take everything, so that a subscription is live as soon as it gets here.
        steer, steered = (cleanup.enter_context(context.socket(zmq.PAIR)) for _ in range(2))
        steer.bind("inproc://steer")
        steered.connect("inproc://steer")
        proxy = threading.Thread(target=zmq.proxy_steerable, args=(inward, outward, None, steered))
        proxy.start()
        cleanup.callback(proxy.join)
        cleanup.callback(steer.send, b"TERMINATE")
        yield
