"""What every service's process does alike: structured logs, its stack, and an orderly end."""

import logging
import signal
import sys
import threading
from collections.abc import Callable

import structlog

from vital.errors import VitalError
from vital.wire.stack import Stack

log: structlog.typing.FilteringBoundLogger = structlog.get_logger()

Serve = Callable[[Stack, threading.Event], None]


def run_service(name: str, serve: Serve, *, make_secret: bool = True) -> None:
    """Call `serve`, which returns once its event is set: on SIGTERM or Ctrl-C. Logs are JSON lines on stderr."""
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
        serve(Stack.from_environment(make_secret=make_secret), stopping)
    except (VitalError, OSError) as error:
        log.error("cannot run", cause=str(error))
        sys.exit(2)
    except Exception:
        log.exception("crashed")
        sys.exit(1)
    log.info("stopped")
