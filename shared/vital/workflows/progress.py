"""What a workflow tells the user while it runs: on standard error, or to a listener that passes it on."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from tqdm import tqdm

Advance = Callable[[int], object]


class Listener:
    """The terminal."""

    def say(self, text: str) -> None:
        tqdm.write(text, sys.stderr)

    @contextmanager
    def bar(self, label: str, total: int, unit: str) -> Iterator[Advance]:
        """Into a file it is drawn seldom."""
        period = 0.1 if sys.stderr.isatty() else 10
        with tqdm(desc=f"{label:<11}", total=total, unit=unit, mininterval=period) as shown:
            yield shown.update


_TERMINAL = Listener()
_listener = ContextVar("listener", default=_TERMINAL)


def say(text: str) -> None:
    _listener.get().say(text)


def bar(label: str, total: int, unit: str) -> AbstractContextManager[Advance]:
    """A progress bar, and the function that advances it."""
    return _listener.get().bar(label, total, unit)


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    """Send this thread's messages and bars to a listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def timed(seconds: dict[str, float], stage: str) -> Iterator[None]:
    began = time.perf_counter()
    yield
    seconds[stage] = round(time.perf_counter() - began, 2)
