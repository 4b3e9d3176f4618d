"""Programs that use a cluster, for test_cluster.py to run and watch. Each prints what it saw as one JSON object."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from vital.errors import VitalError
from vital.generate.cluster import ONE_THREAD, cluster

# An ordinary Ray with its agents, less the server that would look for cloud metadata.
OTHER_CLUSTER = """
import sys, ray
ray._private.node.Node.start_api_server = lambda *args, **options: None
context = ray.init("local", num_cpus=2, resources={"augment": 1}, object_store_memory=10**8, log_to_driver=False)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


def noisy_span():
    import pybullet  # noqa: F401  (prints a banner)

    print("a task's own output")
    start = time.monotonic()
    time.sleep(0.05)
    return os.getpid(), start, time.monotonic()


def surroundings():
    import ray

    return {
        "threads": [os.environ.get(name) for name in ONE_THREAD],
        "resources": ray.get_runtime_context().get_assigned_resources(),
    }


def refuse():
    raise VitalError("scene 3 has no can")


def die_once(marker):
    if not marker.exists():
        marker.touch()
        die()
    return "survived"


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def work_for_ever():
    Path("working").touch()
    time.sleep(600)


def error_of(function, *args):
    try:
        function(*args)
    except Exception as error:  # noqa: BLE001
        return {"plain": type(error) is VitalError, "message": str(error)}
    return None


def enter(address):
    with cluster(address=address):
        pass


def everyday_use():
    seen = {}
    before = dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    with cluster(2) as pool:
        seen["workers"] = pool.workers
        spans = [pool.submit(kind, noisy_span) for kind in ["augment", "validate"] * 15]
        seen["spans"] = [pool.get(span) for span in spans]
        seen["surroundings"] = [pool.get(pool.submit(kind, surroundings)) for kind in ("augment", "validate")]
        large = pool.submit("augment", bytes, pool.put(5_000_000))
        seen["chained"] = pool.get(pool.submit("validate", len, large))
        seen["refusal"] = error_of(pool.get, pool.submit("augment", refuse))
        seen["upstream_refusal"] = error_of(pool.get, pool.submit("validate", len, pool.submit("augment", refuse)))
        seen["bug"] = error_of(pool.get, pool.submit("augment", divmod, 1, 0))
        seen["retried"] = pool.get(pool.submit("validate", die_once, Path("died")))
        seen["hopeless"] = error_of(pool.get, pool.submit("validate", die))
    with cluster(1) as pool:
        seen["second"] = [pool.workers, pool.get(pool.submit("augment", abs, -3))]
    seen["restored"] = before == (dict(os.environ), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM))
    seen["children"] = len(psutil.Process().children())
    return seen


def one_task():
    with cluster(1) as pool:
        pool.get(pool.submit("augment", time.sleep, 3))  # Long enough for anything periodic to show itself.
    return {}


def endless_job():
    try:
        with cluster(1) as pool:
            return error_of(pool.get, pool.submit("augment", work_for_ever))
    except KeyboardInterrupt:
        return {"interrupted": True, "children": len(psutil.Process().children())}


def join():
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        other = stack.enter_context(subprocess.Popen([sys.executable, "-c", OTHER_CLUSTER], env=environment, **pipes))
        address = other.stdout.readline().decode().strip()
        with cluster(address=address) as pool:
            seen = {kind: pool.get(pool.submit(kind, surroundings)) for kind in ("augment", "validate")}
            seen["workers"] = pool.workers
        os.environ["RAY_AUTH_TOKEN"] = "another cluster's"
        seen["wrong_token"] = error_of(enter, address)
        impostor = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        seen["not_ray"] = error_of(enter, f"127.0.0.1:{impostor.getsockname()[1]}")
        seen["still_running"] = other.poll() is None
    return seen


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell starts its jobs with it ignored.
    print(json.dumps(globals()[sys.argv[1]]()))
