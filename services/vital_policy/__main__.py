"""The policy server."""

import gc
import os
import threading

from vital.home import workspace_root
from vital.wire.rpc import serving
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital.wire.v1 import policy_pb2

_LOOK_S = 0.5  # between looks for a newly promoted policy to prepare


def serve(stack: Stack, stopping: threading.Event) -> None:
    # Set before numpy is imported: on matrices this small, more threads only spin and delay the answer.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from vital.store.workspace import Workspace
    from vital_policy.servicer import PolicyServicer
    from vital_policy.shelf import Shelf

    shelf = Shelf(Workspace(workspace_root()))
    servicer = PolicyServicer(shelf, stack.key("policy memory"))
    gc.freeze()  # A full collection that walked the libraries' objects would stall a request.
    with serving(stack, "policy", policy_pb2.DESCRIPTOR.services_by_name["Policy"], servicer):
        while not stopping.is_set():
            shelf.prepare_promoted()
            stopping.wait(_LOOK_S)


if __name__ == "__main__":
    run_service("policy", serve)
