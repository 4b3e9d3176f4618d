"""The stack's Ray head. It does no work itself, and is started again if it dies."""

import threading
from collections.abc import Callable
from typing import Any

from vital.errors import VitalError
from vital.generate import nodes
from vital.wire.connected import port_is_taken
from vital.wire.ray_place import head_ip, own_ip, ray_token
from vital.wire.service import log
from vital.wire.stack import Stack

_PERIOD_S = 0.5
_AFTER_FAILURE_S = 1.0


class Head:
    def __init__(self, stack: Stack) -> None:
        self._stack, self.token = stack, ray_token(stack)
        self.address: str | None = None  # while it is up
        self.workers: list[dict[str, Any]] = []
        self.deaths = 0

    def keep_up(self, stopping: threading.Event, set_ready: Callable[[bool], None]) -> None:
        told = None
        while not stopping.is_set():
            try:
                with nodes.started(self._spec(), self.token) as node:
                    while not stopping.is_set():
                        if report := node.report(_PERIOD_S):
                            log.info("the workers have changed" if self.address else "the Ray head is up", **report)
                            self.address, self.workers, told = report["address"], report["workers"], None
                            set_ready(True)
            except (VitalError, OSError) as error:
                self.address, self.workers, self.deaths = None, [], self.deaths + 1
                set_ready(False)
                if told != (told := str(error)):
                    log.warning("starting the Ray head again", cause=told)
                stopping.wait(_AFTER_FAILURE_S)

    def _spec(self) -> nodes.NodeSpec:
        ip, port = own_ip(self._stack, head_ip(self._stack)), self._stack.port("ray")
        if port_is_taken(ip, port):
            raise VitalError(f"cannot listen on {ip}:{port}; stop what uses it, or set VITAL_PORT")
        return nodes.NodeSpec(0, (), ip, port)
