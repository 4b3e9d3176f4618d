"""What every service's process does alike: structured logs, its stack, and an orderly end."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import structlog

from vital.errors import VitalError
from vital.wire.stack import Stack

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

Serve = Callable[[Stack, threading.Event], None]


def run_service(name: str, serve: Serve, *, make_secret: bool = True, check: Callable[[], None] | None = None) -> None:
    """Call `serve`, which returns once its event is set: on SIGTERM or Ctrl-C. Logs are JSON lines on stderr.

    A service that has no port of its own gives a `check`, which raises a `VitalError` while it is unhealthy.
    """
    structlog.configure(
        processors=[
            lambda _, __, entry: {"service": name, **entry},
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    try:
        stack = Stack.from_environment(make_secret=make_secret)
        if health_file := os.environ.pop("VITAL_HEALTH_FILE", None):  # Its children must not renew the file.
            from vital.wire import health  # which needs `log`

            health.start_heartbeat(Path(health_file), check or partial(health.require_healthy, stack, name), stopping)
        serve(stack, stopping)
    except (VitalError, OSError) as error:
        log.error("cannot run", cause=str(error))
        sys.exit(2)
    except Exception:
        log.exception("crashed")
        sys.exit(1)
    log.info("stopped")
