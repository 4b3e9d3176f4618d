"""A Ray node that offers one kind of work to the trainer's head, and joins again whenever it loses it."""

import math
import os
import socket
import threading
import time

from vital.errors import VitalError
from vital.generate import nodes
from vital.generate.cores import usable_cores
from vital.wire.ray_place import head_ip, own_ip, ray_token
from vital.wire.service import log
from vital.wire.stack import Stack

MOST_CPUS = 512

_PERIOD_S = 0.5
_AFTER_REFUSAL_S = 5.0
_CONFIRMED_S = 10.0


class Membership:
    """When the head last counted this worker in."""

    def __init__(self) -> None:
        self.confirmed = -math.inf

    def require(self) -> None:
        if time.monotonic() - self.confirmed > _CONFIRMED_S:
            raise VitalError("this worker has not joined the trainer's Ray head")


def serve(kind: nodes.Kind, membership: Membership, stack: Stack, stopping: threading.Event) -> None:
    cpus, told = _cpus(), None
    while head := _await_head(stack, stopping):
        spec = nodes.NodeSpec(cpus, (kind,), own_ip(stack, head), join=f"{head}:{stack.port('ray')}")
        joined = False
        try:
            with nodes.started(spec, ray_token(stack)) as node:
                while not stopping.is_set():
                    if not node.report(_PERIOD_S):
                        continue
                    membership.confirmed = time.monotonic()
                    if not joined:
                        log.info("joined", head=spec.join, address=spec.ip, cpus=cpus)
                        joined, told = True, None
        except VitalError as error:
            if told != (told := str(error)):
                log.warning("left the head" if joined else "cannot join the head", cause=told)
            stopping.wait(0 if joined else _AFTER_REFUSAL_S)


def _cpus() -> int:
    text = os.environ.get("VITAL_WORKERS") or str(min(usable_cores(), MOST_CPUS))
    if not (text.isascii() and text.isdecimal() and len(text) < 5 and 1 <= int(text) <= MOST_CPUS):
        raise VitalError(f"VITAL_WORKERS is {text!r}, not a number of processes from 1 to {MOST_CPUS}")
    return int(text)


def _await_head(stack: Stack, stopping: threading.Event) -> str | None:
    """The head's IP address once it listens, or None if this service stops first."""
    told = False
    while not stopping.is_set():
        try:
            socket.create_connection((head := head_ip(stack), stack.port("ray")), 2).close()
        except OSError as error:
            if not told:
                log.info("waiting for the trainer", address=stack.address("ray"), cause=str(error))
            told = True
            stopping.wait(_PERIOD_S)
        else:
            return head
    return None
