"""Run plain functions on Ray: a private one on this machine, a stack's, or a cluster at an address."""

from __future__ import annotations

import logging
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar, cast

from vital.errors import VitalError
from vital.generate import nodes
from vital.generate.cores import usable_cores
from vital.generate.interrupts import interrupts_deferred
from vital.generate.nodes import KINDS, ONE_THREAD, QUIET_RAY, Kind, NodeSpec

if TYPE_CHECKING:
    from ray import ObjectRef

T = TypeVar("T")

RETRIES = 3
STACK_RETRIES = 20  # Workers leave whenever a stack is scaled down, which is no fault of the task.
CONNECT_TIMEOUT_S = 3
HEAD_CHECK_PERIOD_S = 1.0
HEAD_STOPPED = "the local Ray stopped during the job; check free memory, then run the command again"


class Cluster:
    """A connection to Ray, valid inside `cluster()` or `stack_cluster()`."""

    def __init__(self, head: nodes.Node | None = None, retries: int = RETRIES) -> None:
        import ray

        self._head, self._retries = head, retries
        self._declared = set(_resources())
        self._call = ray.remote(num_cpus=1, max_retries=retries)(_call)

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

        while self._worth_waiting():
            if done := ray.wait(refs, timeout=HEAD_CHECK_PERIOD_S)[0]:
                return cast("ObjectRef[T]", done[0])
        raise VitalError(HEAD_STOPPED)

    def get(self, ref: ObjectRef[T]) -> T:
        """Wait for a result. A refusal in the task is raised as itself, and a bug with the worker's traceback."""
        import ray
        from ray import exceptions

        try:
            while self._worth_waiting():
                with suppress(exceptions.GetTimeoutError):
                    return cast("T", ray.get(ref, timeout=HEAD_CHECK_PERIOD_S))
        except exceptions.RayTaskError as error:
            if isinstance(error.cause, VitalError):
                raise error.cause from None
            raise
        except exceptions.WorkerCrashedError as error:
            raise VitalError(
                f"a worker died {self._retries + 1} times on the same task; check free memory, or use fewer workers"
            ) from error
        except exceptions.RayError as error:
            raise VitalError(f"Ray lost a task: {_first_line(error)}") from error
        raise VitalError(HEAD_STOPPED)

    def _worth_waiting(self) -> bool:
        return self._head is None or self._head.alive()


class _StackCluster(Cluster):
    """Each kind of work waits for a worker of that kind. `lacking` hears which kinds are being waited for."""

    def __init__(self, lacking: Callable[[list[Kind]], None]) -> None:
        super().__init__(retries=STACK_RETRIES)
        self._declared, self._lacking, self._checked = set(KINDS), lacking, 0.0
        self._pending: dict[Kind, list[Any]] = {kind: [] for kind in KINDS}

    def submit(self, kind: Kind, function: Callable[..., T], *args: Any) -> ObjectRef[T]:
        self._pending[kind].append(ref := super().submit(kind, function, *args))
        return ref

    def _worth_waiting(self) -> bool:
        import ray

        if time.monotonic() - self._checked >= HEAD_CHECK_PERIOD_S:
            self._checked, present = time.monotonic(), _resources()
            for refs in filter(None, self._pending.values()):
                refs[:] = ray.wait(refs, num_returns=len(refs), timeout=0, fetch_local=False)[1]
            self._lacking([kind for kind, refs in self._pending.items() if refs and kind not in present])
        return True


@contextmanager
def stack_cluster(address: str, token: str, lacking: Callable[[list[Kind]], None]) -> Iterator[Cluster]:
    """Join a stack's head, which must run on this machine, at its IP:PORT."""
    with _environment(nodes.environment(token)), _connection(address, _node_ip_address=address.rpartition(":")[0]):
        yield _StackCluster(lacking)


@contextmanager
def cluster(workers: int | None = None, address: str | None = None) -> Iterator[Cluster]:
    """Start a private Ray with `workers` processes (one per usable core by default), or join the one at `address`."""
    if workers is not None and workers < 1:
        raise VitalError(f"the number of workers must be at least 1, not {workers}")
    with ExitStack() as stack:
        head = None
        if address is None:
            token = secrets.token_hex(32)
            stack.enter_context(_environment(nodes.environment(token)))
            head = stack.enter_context(nodes.started(NodeSpec(workers or usable_cores(), KINDS), token))
            with interrupts_deferred():
                import ray  # noqa: F401  (slow, so it is done while the head starts)

            stack.enter_context(_connection((head.report() or {})["address"]))
        else:
            stack.enter_context(_environment(os.environ | QUIET_RAY))
            _check_joinable(address)
            stack.enter_context(_connection(address, runtime_env={"env_vars": ONE_THREAD}))
        yield Cluster(head)


def _call(function: Callable[..., T], *args: Any) -> T:
    """The one remote function. Ray leases a worker per function, so a single one lets workers go from task to task."""
    return function(*args)


def _resources() -> Mapping[str, float]:
    import ray

    return cast("Mapping[str, float]", ray.cluster_resources())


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
def _connection(address: str, **options: Any) -> Iterator[None]:
    import ray

    if ray.is_initialized():
        raise VitalError("this process is already connected to Ray; leave that cluster first")
    try:
        with interrupts_deferred():
            _connect(address, options)
        yield
    finally:
        with interrupts_deferred():
            ray.shutdown()


def _connect(address: str, options: dict[str, Any]) -> None:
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
                # A client job keeps the current folder, whose files could shadow modules, off the workers' path.
                job_config=JobConfig(_client_job=True),
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                **options,
            )
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            raise VitalError(f"cannot join Ray at {address}: {_first_line(error)}") from error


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
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update(wanted)

    before = dict(os.environ)
    become(variables)
    try:
        yield
    finally:
        become(before)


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
