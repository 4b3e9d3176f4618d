"""Run plain functions on Ray: a private one on this machine, or a cluster at an address."""

from __future__ import annotations

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast, get_args

from vital.errors import VitalError
from vital.generate.cores import usable_cores

if TYPE_CHECKING:
    from ray import ObjectRef

T = TypeVar("T")
Kind = Literal["augment", "validate"]

RETRIES = 3
CONNECT_TIMEOUT_S = 3
HEAD_CHECK_PERIOD_S = 1.0
HEAD_STOPPED = "the local Ray stopped during the job; check free memory, then run the command again"
# Tasks run side by side, one to a core; more threads would only fight over it.
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It answers SIGTERM with a C++ stack trace.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}


class Cluster:
    """A connection to Ray, valid inside `cluster()`."""

    def __init__(self, head: subprocess.Popen[bytes] | None) -> None:
        import ray

        self._head = head
        self._declared = set(_resources())
        self._call = ray.remote(num_cpus=1, max_retries=RETRIES)(_call)

    @property
    def workers(self) -> int:
        """The CPUs that the cluster has now, busy or not. Nodes may join and leave."""
        return int(_resources().get("CPU", 0))

    def submit(self, kind: Kind, function: Callable[..., T], *args: Any) -> ObjectRef[T]:
        """Queue a module-level function. Arguments that are references arrive as their values."""
        resources = {kind: 1} if kind in self._declared else {}
        task = self._call.options(name=function.__name__, resources=resources)
        return cast("ObjectRef[T]", task.remote(function, *args))

    def put(self, value: T) -> ObjectRef[T]:
        """Store a value once, for many tasks."""
        import ray

        return cast("ObjectRef[T]", ray.put(value))

    def first_done(self, refs: list[ObjectRef[T]]) -> ObjectRef[T]:
        """Wait until any of these has a result or has failed."""
        import ray

        while self._head is None or self._head.poll() is None:
            if done := ray.wait(refs, timeout=HEAD_CHECK_PERIOD_S)[0]:
                return cast("ObjectRef[T]", done[0])
        raise VitalError(HEAD_STOPPED)

    def get(self, ref: ObjectRef[T]) -> T:
        """Wait for a result. A refusal in the task is raised as itself, and a bug with the worker's traceback."""
        import ray
        from ray import exceptions

        try:
            while self._head is None or self._head.poll() is None:
                with suppress(exceptions.GetTimeoutError):
                    return cast("T", ray.get(ref, timeout=HEAD_CHECK_PERIOD_S))
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, VitalError):
                raise error.cause from None
            raise
        except exceptions.WorkerCrashedError as error:
            raise VitalError(
                f"a worker died {RETRIES + 1} times on the same task; check free memory, or use fewer workers"
            ) from error
        except exceptions.RayError as error:
            raise VitalError(f"Ray lost a task: {_first_line(error)}") from error
        raise VitalError(HEAD_STOPPED)


@contextmanager
def cluster(workers: int | None = None, address: str | None = None) -> Iterator[Cluster]:
    """Start a private Ray with `workers` processes (one per usable core by default), or join the one at `address`."""
    if workers is not None and workers < 1:
        raise VitalError(f"the number of workers must be at least 1, not {workers}")
    with ExitStack() as stack:
        stack.enter_context(_restored_environment())
        os.environ.update(QUIET_RAY)
        if address is None:
            head, head_address = stack.enter_context(_private_head(workers or usable_cores()))
            stack.enter_context(_connection(head_address, runtime_env=None))
        else:
            head = None
            _check_joinable(address)
            stack.enter_context(_connection(address, runtime_env={"env_vars": ONE_THREAD}))
        yield Cluster(head)


def _call(function: Callable[..., T], *args: Any) -> T:
    """The one remote function. Ray leases a worker per function, so a single one lets workers go from task to task."""
    return function(*args)


def _resources() -> Mapping[str, float]:
    import ray

    return cast("Mapping[str, float]", ray.cluster_resources())


@contextmanager
def _private_head(workers: int) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    # Settings meant for another cluster (its address, Redis or TLS) must not reach this one.
    for name in [name for name in os.environ if name.startswith("RAY_") and name not in QUIET_RAY]:
        del os.environ[name]
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    loopback_only = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    same_imports = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryFile() as log:
        head = subprocess.Popen(
            [sys.executable, "-P", "-m", "vital.generate.ray_head", str(workers), *get_args(Kind)],
            env=os.environ | ONE_THREAD | loopback_only | same_imports,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is for the driver alone, which then stops things in order.
        )
        try:
            with _interrupts_deferred():
                import ray  # noqa: F401  (slow, so it is done while the head starts)

            assert head.stdout is not None
            address = head.stdout.readline().decode().strip()
            if not address:
                log.seek(0)
                lines = log.read().decode(errors="replace").strip().splitlines()
                raise VitalError(f"Ray did not start: {lines[-1] if lines else 'its process was killed'}")
            yield head, address
        finally:
            with _interrupts_deferred():
                head.communicate(b"\n")  # Closing the pipe is not enough if a forked child still holds it.


def _check_joinable(address: str) -> None:
    """Refuse at once what Ray would retry for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise VitalError(f"Ray address {address!r} is not HOST:PORT")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_S).close()
    except (OSError, UnicodeError) as error:
        raise VitalError(f"cannot reach Ray at {address} ({error}); check the address and that its head runs") from None

    from ray._private.services import find_node_ids

    if not find_node_ids():
        raise VitalError(f"joining Ray at {address} takes a node on this machine: run `ray start --address {address}`")


@contextmanager
def _connection(address: str, runtime_env: dict[str, Any] | None) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        raise VitalError("this process is already connected to Ray; leave that cluster first")
    try:
        with _interrupts_deferred():
            _connect(address, runtime_env)
        yield
    finally:
        with _interrupts_deferred():
            ray.shutdown()


def _connect(address: str, runtime_env: dict[str, Any] | None) -> None:
    import ray
    from ray._private import ray_constants, utils, worker
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]
    from ray.job_config import JobConfig

    # Ray caches both, and an earlier cluster had another token.
    Config.initialize(f'{{"py_gcs_connect_timeout_s": {CONNECT_TIMEOUT_S}}}')
    AuthenticationTokenLoader.instance().reset_cache()
    with (
        # Otherwise Ray swaps a loopback address for the one that routes to a public DNS server.
        _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),
        _replaced(ray_constants, "NUM_REDIS_GET_RETRIES", 1),
        # This thread prints on stdout, for instance of a worker that died and whose task was then retried.
        _replaced(worker, "listen_error_messages", lambda *_: None),
        _replaced(utils, "set_sigterm_handler", lambda _: None),
        _native_stderr_dropped(),
    ):
        try:
            ray.init(
                address,
                runtime_env=runtime_env,
                # A client job keeps the current folder, whose files could shadow modules, off the workers' path.
                job_config=JobConfig(_client_job=True),
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise VitalError(f"cannot join Ray at {address}: {_first_line(error)}") from error


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends: Ray cannot recover from being half imported, started or stopped."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    received: list[int] = []
    previous = signal.signal(signal.SIGINT, lambda number, _: received.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if received:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _native_stderr_dropped() -> Iterator[None]:
    """Ray's C++ side logs to the descriptor until it is connected and has a log file."""
    with tempfile.TemporaryFile() as sink:
        original = os.dup(2)
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original, 2)
            os.close(original)


@contextmanager
def _restored_environment() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
