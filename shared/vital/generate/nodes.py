"""Starting a Ray node: a private one for a command, a stack's head, or a worker. Nothing here imports Ray."""

import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Literal, get_args

from vital.errors import VitalError
from vital.generate.interrupts import interrupts_deferred

Kind = Literal["augment", "validate"]
KINDS: tuple[Kind, ...] = get_args(Kind)

LOOPBACK = "127.0.0.1"
FOLDER_PREFIX = "vital-ray-"
# Tasks run side by side, one to a core; more threads would only fight over it.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It answers SIGTERM with a C++ stack trace.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}

# Ray's sockets lie 42 bytes below the temporary folder, and the path of a Unix socket holds about 100.
_LONGEST_TEMP_PATH = 55


@dataclass(frozen=True)
class NodeSpec:
    cpus: int
    kinds: tuple[Kind, ...]
    ip: str = LOOPBACK  # its own
    port: int = 0  # of a head that workers join; with none, the node is a cluster to itself
    join: str | None = None  # the head's IP:PORT, for a worker


class Node:
    """A running node. It reports `{"address", "workers"}` once up: a head again at each change, a worker always."""

    def __init__(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self._process, self._log = process, log

    def alive(self) -> bool:
        return self._process.poll() is None

    def report(self, timeout: float | None = None) -> dict[str, Any] | None:
        """The next report, or None if there is none in time. A node that has stopped is a `VitalError`."""
        assert self._process.stdout is not None
        if not select.select([self._process.stdout], [], [], timeout)[0]:
            return None
        if line := self._process.stdout.readline():
            return dict(json.loads(line))
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        raise VitalError(f"Ray stopped: {lines[-1] if lines else 'its process was killed'}")


@contextmanager
def started(spec: NodeSpec, token: str) -> Iterator[Node]:
    """The node ends with the block, or with this process, even after SIGKILL."""
    own = {
        "PYTHONPATH": os.pathsep.join(sys.path),
        # Otherwise Ray swaps a loopback address for the one that routes to a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "vital.generate.ray_node", json.dumps(asdict(spec))],
            bufsize=0,
            env=environment(token) | ONE_THREAD | own,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the owner alone, which then stops things in order.
        )
        try:
            yield Node(process, log)
        finally:
            with interrupts_deferred():
                process.communicate(b"\n")  # Closing the pipe is not enough if a forked child still holds it.


def environment(token: str) -> dict[str, str]:
    """This process's, less the settings meant for another cluster: its address, Redis or TLS."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    return kept | QUIET_RAY | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}


def temp_parent() -> Path:
    """Where each node has its folder."""
    return Path(tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH else "/tmp")
