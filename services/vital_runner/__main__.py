"""The runner service."""

import gc
import threading

from vital.wire.bus import Publisher
from vital.wire.rpc import serving
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital.wire.v1 import runner_pb2
from vital_runner.servicer import RunnerServicer


def serve(stack: Stack, stopping: threading.Event) -> None:
    gc.freeze()  # A full collection that walked the libraries' objects would starve the arms of commands.
    with Publisher(stack) as publisher:
        servicer = RunnerServicer(stack, publisher)
        with serving(stack, "runner", runner_pb2.DESCRIPTOR.services_by_name["Runner"], servicer):
            stopping.wait()
            servicer.shut_down()


if __name__ == "__main__":
    run_service("runner", serve)
