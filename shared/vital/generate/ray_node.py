"""One Ray node that reaches nothing outside its cluster, in a process that lives until its standard input closes.

`nodes.started` runs it, and reads the JSON lines that it prints. The kernel closes the pipe however the owner ends, so
even after SIGKILL this process is there to stop Ray and delete its files.
"""

import json
import os
import select
import signal
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any, NoReturn

from vital.generate.nodes import FOLDER_PREFIX, KINDS, NodeSpec, temp_parent
from vital.processes import adopt_orphans, kill_descendants

OBJECT_STORE_BYTES = 256 * 2**20  # Where /dev/shm is smaller, as in a container, Ray maps a file in the node's folder.
CENSUS_PERIOD_S = 1.0
HEAD_SILENCE_S = 10.0  # after which a worker leaves, to join again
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
# Nodes of a stack come and go.
STACK_CONFIG = {
    # A dead node is noticed in 3 s, or in 9 s if its address has fallen silent. Ray's defaults take up to a minute.
    "health_check_initial_delay_ms": 1000,
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 2000,
    "health_check_failure_threshold": 3,
    # A task on a machine that has vanished, closing no connection, is run again within two minutes.
    "grpc_client_keepalive_time_ms": 5000,
    "grpc_client_keepalive_timeout_ms": 10_000,
    # Chunks go straight to the job, so that none is lost with the node that made it. Larger results are made again.
    "max_direct_call_object_size": 8 * 2**20,
    # A worker process serves one job only, so it must not outlive it.
    "kill_idle_workers_interval_ms": 1000,
    # A task waits until a worker of its kind joins.
    "enable_infeasible_task_early_exit": False,
}


def main(spec: NodeSpec) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    adopt_orphans()
    with tempfile.TemporaryDirectory(prefix=FOLDER_PREFIX, dir=temp_parent()) as folder:
        try:
            node = _start_node(spec, folder)
            signal.signal(signal.SIGCHLD, lambda *_: _end("one of its servers died"))
            if spec.port or spec.join:
                _keep_census(node, worker=bool(spec.join))
            else:
                _report(node, [])
                os.read(sys.stdin.fileno(), 1)
        finally:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            kill_descendants()  # Nothing in Ray is worth a graceful stop: results are with the driver.


def _keep_census(node: Any, *, worker: bool) -> None:
    """Report the cluster's workers as they change, for as long as this node is a member and its owner lives."""
    from ray.core.generated.gcs_pb2 import GcsNodeInfo  # type: ignore[attr-defined]
    from ray.exceptions import RayError, RpcError

    reported, heard = None, time.monotonic()
    while not select.select([sys.stdin], [], [], 0 if reported is None else CENSUS_PERIOD_S)[0]:
        try:
            members = node.get_gcs_client().get_all_node_info(timeout=2, state_filter=GcsNodeInfo.ALIVE).values()
        except (RayError, RpcError):
            if worker and time.monotonic() - heard > HEAD_SILENCE_S:
                _end("the head does not answer")
            continue
        heard = time.monotonic()
        if all(member.node_id.hex() != node.node_id for member in members):
            _end("the head took this node for dead")
        workers = [
            {"id": member.node_id.hex()[:8], "kind": kind, "cpus": int(cpus), "address": member.node_manager_address}
            for member in sorted(members, key=lambda member: (member.start_time_ms, member.node_id))
            for kind, cpus in member.resources_total.items()
            if kind in KINDS
        ]
        if worker or workers != reported:  # A worker's reports also show that it is still a member.
            _report(node, reported := workers)


def _report(node: Any, workers: list[dict[str, Any]]) -> None:
    print(json.dumps({"address": node.gcs_address, "workers": workers}), flush=True)


def _end(cause: str) -> NoReturn:
    print(cause, file=sys.stderr, flush=True)
    sys.exit()


def _start_node(spec: NodeSpec, folder: str) -> Any:
    from ray import _raylet
    from ray._private import services
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray.exceptions import AuthenticationError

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
        node_ip_address=spec.ip,
        gcs_server_port=spec.port or None,
        gcs_address=spec.join,
        num_cpus=spec.cpus,
        num_gpus=0,
        resources=dict.fromkeys(spec.kinds, spec.cpus),
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=folder,
        session_name="s",
        webui="",
        no_monitor=True,
        include_log_monitor=False,
        _system_config=None if spec.join else QUIET_CONFIG | (STACK_CONFIG if spec.port else {}),
    )
    try:
        return BareNode(parameters, head=not spec.join, shutdown_at_exit=False)
    except AuthenticationError:
        _end("the head refused this node's token; give the worker the stack's secret")


def _without_agent(word: str) -> str:
    """The raylet insists on two agents that we never call, a second of CPU each. `cat` lives as long, for nothing."""
    flag = word.partition("=")[0]
    return f"{flag}=sh -c cat" if flag in ("--dashboard_agent_command", "--runtime_env_agent_command") else word


if __name__ == "__main__":
    with suppress(SystemExit):
        main(NodeSpec(**json.loads(sys.argv[1])))
    os._exit(0)  # Ray's exit hooks would wait for the servers that are gone.
