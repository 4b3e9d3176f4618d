"""`python -m vital_trainer`"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from filelock import FileLock, Timeout
from grpc_health.v1.health_pb2 import HealthCheckResponse

from vital.errors import VitalError
from vital.home import workspace_root
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace
from vital.wire.catalog_client import open_catalog
from vital.wire.rpc import serving
from vital.wire.service import log, run_service
from vital.wire.stack import Stack
from vital.wire.v1.trainer_pb2 import DESCRIPTOR
from vital.workflows.site import Site
from vital_trainer.board import Board
from vital_trainer.head import Head
from vital_trainer.servicer import MOST_WATCHERS, Trainer
from vital_trainer.shift import work

_HEAL_PERIOD_S = 5.0


def serve(stack: Stack, stopping: threading.Event) -> None:
    workspace = Workspace(workspace_root())
    workspace.require_writable()
    try:
        alone = FileLock(workspace.root / "jobs" / ".lock").acquire(timeout=2)
    except Timeout:
        raise VitalError(f"{workspace.root}: another trainer is running on this workspace") from None
    catalog = open_catalog(stack, workspace)
    board, head, service = Board(workspace, catalog), Head(stack), DESCRIPTOR.services_by_name["Trainer"]
    trainer = Trainer(Site(workspace, catalog), board, head)
    with alone, serving(stack, "trainer", service, trainer, MOST_WATCHERS + 16) as checks:

        def set_ready(ready: bool, names: tuple[str, ...] = ("", service.full_name)) -> None:
            for name in names:
                checks.set(name, HealthCheckResponse.SERVING if ready else HealthCheckResponse.NOT_SERVING)

        set_ready(False)
        _together(
            stopping,
            lambda: head.keep_up(stopping, set_ready),
            lambda: work(board, head, stopping),
            lambda: _keep_healed(catalog, stopping, lambda answered: set_ready(answered, ("redis",))),
        )


def _together(stopping: threading.Event, *loops: Callable[[], None]) -> None:
    """If one loop fails, the others stop too, and the service with them."""
    with ThreadPoolExecutor(len(loops)) as pool:
        running = [pool.submit(loop) for loop in loops]
        for future in running:
            future.add_done_callback(lambda _: stopping.set())
        while not stopping.wait(1):  # Python handles a signal only when this thread runs.
            pass
    for future in running:
        future.result()


def _keep_healed(catalog: Catalog, stopping: threading.Event, tell: Callable[[bool], None]) -> None:
    answered = None
    while not stopping.is_set():
        if answered != (answered := catalog.heal()):
            tell(answered)
            log.info("the catalog is in Redis" if answered else "Redis does not answer; reading the files instead")
        stopping.wait(_HEAL_PERIOD_S)


run_service("trainer", serve)
