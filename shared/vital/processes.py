"""Making sure that no process outlives the one that is in charge of it."""

import ctypes
import os
import signal
import sys
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """Descendants whose parent dies become our children, so none escapes and their CPU time is counted."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    """Have SIGTERM sent to this process when its parent dies."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def kill_descendants() -> None:
    """After `adopt_orphans`."""
    while children := psutil.Process().children():
        for child in children:  # Their own children pass to us, and go in the next round.
            with suppress(psutil.NoSuchProcess):
                child.kill()
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, 0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)
