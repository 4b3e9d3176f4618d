"""The stop, kept in a file so that a restart of the service does not clear it. The robot has no workspace."""

import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vital.wire.service import log
from vital.wire.stack import Stack


class Latch:
    def __init__(self, stack: Stack) -> None:
        self._path = Path(tempfile.gettempdir(), f"vital-stop-{stack.key('stop').hex()[:16]}-{stack.port('robot')}")
        self._lock = threading.Lock()

    def read(self) -> str | None:
        """Why the stop is set. It is the file's being there that sets it."""
        if not self._path.exists():
            return None
        return self._path.read_text("utf-8", "replace").strip() or "before a restart"

    def keep(self, reason: Callable[[], str]) -> None:
        """The reason is read under the lock, so that of two calls at once the file follows the later."""
        with self._lock:
            try:
                if words := reason():
                    # Only ever made anew, so that no link in this shared folder is followed.
                    with suppress(FileExistsError), self._path.open("x", encoding="utf-8") as file:
                        file.write(words)
                else:
                    self._path.unlink(missing_ok=True)
            except OSError as error:
                log.error("a restart will not find the stop as it is now", cause=str(error))
