import threading
from contextlib import closing

from filelock import FileLock, Timeout

from vital.errors import VitalError
from vital.home import workspace_root
from vital.store.workspace import Workspace
from vital.wire.catalog_client import open_catalog
from vital.wire.rpc import serving
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital.wire.v1.recorder_pb2 import DESCRIPTOR
from vital_recorder.recorder import Recorder
from vital_recorder.servicer import RecorderServicer

_UPKEEP_S = 1.0


def serve(stack: Stack, stopping: threading.Event) -> None:
    workspace = Workspace(workspace_root())
    (workspace.root / "episodes").mkdir(parents=True, exist_ok=True)
    try:  # A second recorder would take this one's open episode for a killed one's.
        alone = FileLock(workspace.root / ".recorder.lock").acquire(timeout=0)
    except Timeout:
        raise VitalError(f"{workspace.root} has a recorder already; stop that one first") from None
    with alone, closing(Recorder(stack, workspace, open_catalog(stack, workspace))) as recorder:
        recorder.recover_drafts()
        with serving(stack, "recorder", DESCRIPTOR.services_by_name["Recorder"], RecorderServicer(recorder)):
            while not stopping.wait(_UPKEEP_S):
                recorder.sync_draft()
                recorder.recover_drafts()


run_service("recorder", serve)
