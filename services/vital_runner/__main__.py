"""The runner service."""

import gc
import threading

from vital.wire.bus import Publisher
from vital.wire.rpc import serving
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital.wire.v1 import runner_pb2
from vital_runner.servicer import RunnerServicer

# A client that has frozen or dropped off the network closes nothing, and its runs would go on.
_FIND_LOST_CLIENTS = [
    ("grpc.keepalive_time_ms", 1000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
]


def serve(stack: Stack, stopping: threading.Event) -> None:
    gc.freeze()  # A full collection that walked the libraries' objects would starve the arms of commands.
    with Publisher(stack) as publisher:
        servicer = RunnerServicer(stack, publisher)
        service = runner_pb2.DESCRIPTOR.services_by_name["Runner"]
        with serving(stack, "runner", service, servicer, options=_FIND_LOST_CLIENTS):
            stopping.wait()
            servicer.shut_down()


if __name__ == "__main__":
    run_service("runner", serve)
