"""Whether a service does its job, asked the way that its clients ask."""

import threading
from collections.abc import Callable
from pathlib import Path

from vital.errors import VitalError
from vital.wire.bus import require_bus
from vital.wire.rpc import Connection
from vital.wire.service import log
from vital.wire.stack import Stack

GRPC_SERVICES = ("policy", "trainer", "robot", "runner", "recorder")

_PERIOD_S = 5.0  # a third of the age at which the image's health check fails
_STARTING_PERIOD_S = 0.25


def require_healthy(stack: Stack, service: str, timeout: float = 2.0) -> None:
    """For the bus, or one of `GRPC_SERVICES`."""
    if service == "bus":
        require_bus(stack, timeout)
    else:
        with Connection(stack, service) as connection:
            connection.require_healthy(timeout)


def start_heartbeat(path: Path, check: Callable[[], None], stopping: threading.Event) -> None:
    """Renew a file while `check` passes, and delete it when that fails. A service that hangs lets it grow old."""

    def beat() -> None:
        healthy = False
        while not stopping.wait(_PERIOD_S if healthy else _STARTING_PERIOD_S):
            try:
                check()
                path.touch()
                healthy = True
            except (VitalError, OSError) as error:
                if healthy and not stopping.is_set():
                    log.warning("unhealthy", cause=str(error))
                path.unlink(missing_ok=True)
                healthy = False

    path.unlink(missing_ok=True)  # A container that restarts keeps its files.
    threading.Thread(target=beat, daemon=True).start()
