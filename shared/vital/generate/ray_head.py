"""A private Ray head on loopback, in a process that lives until its standard input closes.

`python -m vital.generate.ray_head CPUS KIND...` prints one line, the address. The kernel closes the pipe however the
driver ends, so even after SIGKILL this process is there to stop Ray and delete its files.
"""

import ctypes
import os
import signal
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil

OBJECT_STORE_BYTES = 256 * 2**20
# Ray's sockets lie 42 bytes below the temporary folder, and the path of a Unix socket holds about 100.
LONGEST_TEMP_PATH = 55
PR_SET_CHILD_SUBREAPER = 36
UNUSED_PORT = -1
AGENT_PORTS = (
    "METRICS_AGENT_PORT_NAME",
    "METRICS_EXPORT_PORT_NAME",
    "DASHBOARD_AGENT_LISTEN_PORT_NAME",
    "RUNTIME_ENV_AGENT_PORT_NAME",
)
RARELY_MS = 60_000

# One machine running plain tasks needs no metrics, no event history and little polling.
QUIET_CONFIG = {
    "enable_metrics_collection": False,
    "enable_timeline": False,
    "event_stats": False,
    "event_log_reporter_enabled": False,
    "task_events_report_interval_ms": 0,
    "memory_monitor_refresh_ms": 0,
    "debug_dump_period_milliseconds": 0,
    "kill_idle_workers_interval_ms": 0,
    "gcs_pull_resource_loads_period_milliseconds": RARELY_MS,
    "raylet_check_gc_period_milliseconds": RARELY_MS,
    "raylet_report_resources_period_milliseconds": 1000,
    "local_fs_monitor_interval_ms": 1000,
    "object_manager_timer_freq_ms": 1000,
    "enable_pipe_based_agent_to_parent_health_check": True,
}


def main(cpus: int, kinds: Sequence[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform == "linux":  # Orphaned workers become our children, so none escapes and their CPU time is counted.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    parent = tempfile.gettempdir() if len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMP_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="vital-ray-", dir=parent) as folder:
        try:
            address = _start_node(cpus, kinds, folder)
            signal.signal(signal.SIGCHLD, lambda *_: sys.exit())  # Ray cannot go on without either of its servers.
            print(address, flush=True)
            os.read(sys.stdin.fileno(), 1)
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            _kill_descendants()


def _start_node(cpus: int, kinds: Sequence[str], folder: str) -> str:
    from ray import _raylet
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class BareNode(Node):  # type: ignore[misc]
        def start_api_server(self, **_: Any) -> None:
            """Even with the dashboard and usage statistics off, this server would query cloud metadata hosts."""

        def start_raylet(self, *args: Any, **options: Any) -> None:
            # The raylet waits for its agents to report their ports, so answer for them.
            for name in AGENT_PORTS:
                port_name = getattr(_raylet, name)
                _raylet.persist_port(self.get_session_dir_path(), self.node_id, port_name, UNUSED_PORT)  # type: ignore[attr-defined]
            super().start_raylet(*args, **options)

    start_process = services.start_ray_process
    services.start_ray_process = lambda command, *args, **options: start_process(
        [_without_agent(word) for word in command], *args, **options
    )
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=cpus,
        num_gpus=0,
        resources=dict.fromkeys(kinds, cpus),
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=folder,
        session_name="s",
        no_monitor=True,
        include_log_monitor=False,
        _system_config=dict(QUIET_CONFIG),
    )
    return str(BareNode(parameters, head=True, shutdown_at_exit=False).gcs_address)


def _without_agent(word: str) -> str:
    """The raylet insists on two agents that we never call, a second of CPU each. `cat` lives as long, for nothing."""
    flag = word.partition("=")[0]
    return f"{flag}=sh -c cat" if flag in ("--dashboard_agent_command", "--runtime_env_agent_command") else word


def _kill_descendants() -> None:
    """Nothing in Ray is worth a graceful stop: results are with the driver, and its folder is about to go."""
    while children := psutil.Process().children():
        for child in children:  # Their own children pass to us, and go in the next round.
            with suppress(psutil.NoSuchProcess):
                child.kill()
        for child in children:
            with suppress(ChildProcessError):
                os.waitpid(child.pid, 0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # Ray's exit hooks would wait for the servers that are gone.
