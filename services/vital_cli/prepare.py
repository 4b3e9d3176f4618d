"""Compose's first step, `python -m vital_cli.prepare FOLDER`: make the secret, and Redis's configuration in FOLDER."""

import os
import sys
import threading
from pathlib import Path

from vital.store.files import write_atomically
from vital.wire.service import run_service
from vital.wire.stack import Stack
from vital_cli.launch import redis_config


def prepare(stack: Stack, _: threading.Event) -> None:
    os.umask(0o077)
    write_atomically(Path(sys.argv[1]) / "redis.conf", redis_config(stack).encode())


if __name__ == "__main__":
    run_service("secret", prepare)
