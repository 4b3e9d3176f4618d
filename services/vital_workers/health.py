"""`python -m vital_workers.health` exits with 0 while a worker that shares its temporary folder has joined a head."""

import sys
import time
from contextlib import suppress

from vital.errors import VitalError
from vital.generate.nodes import FOLDER_PREFIX, HEARTBEAT, temp_parent

FRESH_S = 10.0


def joined() -> bool:
    for heartbeat in temp_parent().glob(f"{FOLDER_PREFIX}*/{HEARTBEAT}"):
        with suppress(FileNotFoundError):
            if time.time() - heartbeat.stat().st_mtime < FRESH_S:
                return True
    return False


def require_joined() -> None:
    if not joined():
        raise VitalError("this worker has not joined the trainer's Ray head")


if __name__ == "__main__":
    sys.exit(0 if joined() else "this worker has not joined the trainer's Ray head")
