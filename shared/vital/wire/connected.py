"""Which stack, if any, the user's commands go to: the environment's, that of `vital up`, or that of `vital connect`."""

import fcntl
import json
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import EADDRINUSE
from pathlib import Path

from vital.errors import VitalError, require_version
from vital.home import workspace_root
from vital.wire.stack import LOOPBACK, PORTS, Stack, first_port

VERSION = 1
CONNECTION = "connection.json"
UP = "up.json"

_UP_LOCK = "up.lock"  # The kernel drops a lock however its holder ends, which it would not do for a file.
_LOCK_TRIES = 20


def connected_stack() -> Stack | None:
    return find_stack()[0]


def find_stack() -> tuple[Stack | None, str]:
    """The stack, and what chose it."""
    if os.environ.get("VITAL_HOST"):
        return Stack.from_environment(), "VITAL_HOST"
    if is_up():
        return Stack.from_environment(defaults=_read(workspace_root() / UP)), "vital up"
    if os.path.lexists(stored := workspace_root() / CONNECTION):
        return Stack.from_environment(defaults=_read(stored)), "vital connect"
    return None, ""


def connect(stack: Stack) -> Path:
    return _write(workspace_root() / CONNECTION, stack)


def disconnect() -> bool:
    """Whether there was a connection to forget."""
    with suppress(FileNotFoundError):
        (workspace_root() / CONNECTION).unlink()
        return True
    return False


def is_up() -> bool:
    """Whether `vital up` is running on this workspace."""
    root = workspace_root()
    try:
        with (root / _UP_LOCK).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return (root / UP).exists()
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False


@contextmanager
def as_up(stack: Stack) -> Iterator[None]:
    """Send this workspace's commands to a stack, until the block ends or this process does."""
    root = workspace_root()
    root.mkdir(parents=True, exist_ok=True)
    with (root / _UP_LOCK).open("a") as lock:
        for _ in range(_LOCK_TRIES):  # A command that is only looking holds the lock for an instant.
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.05)
        else:
            raise VitalError(f"`vital up` is running on {root} already; see `vital status`")
        path = _write(root / UP, stack)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def stray() -> bool:
    """Whether a stack seems to be running on this machine. For use when commands do not go to one."""
    return port_is_taken(LOOPBACK, first_port() + list(PORTS).index("trainer"))


def port_is_taken(host: str, port: int) -> bool:
    """Whether something on this machine listens there. It is not contacted."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((host, port))
        except OSError as error:
            return error.errno == EADDRINUSE
    return False


def _write(path: Path, stack: Stack) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    fields = {"version": VERSION, "host": stack.host, "port": stack.first_port, "secret": stack.secret}
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".", suffix=".partial", delete=False) as draft:
        json.dump(fields, draft)  # A temporary file has mode 0600 from its start.
        draft.flush()
        os.fsync(draft.fileno())
    return Path(draft.name).replace(path)


def _read(path: Path) -> Stack:
    try:
        fields = json.loads(path.read_bytes())
        require_version(path, fields["version"], VERSION)
        return Stack(fields["secret"].strip(), fields["host"].strip(), int(fields["port"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise VitalError(f"{path}: cannot read this connection; run `vital connect` or `vital disconnect`") from None
