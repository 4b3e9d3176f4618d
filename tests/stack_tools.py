"""Real services for tests: each a process, on loopback ports that nothing else uses."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from system_tools import require
from vital.errors import VitalError
from vital.wire.stack import PORTS, Stack


def new_stack():
    """A stack with a fresh secret and a free run of ports, below those that the kernel hands out."""
    while True:
        stack = Stack(secrets.token_hex(32), first_port=20_000 + 20 * secrets.randbelow(600))
        try:
            with ExitStack() as held:
                for name in PORTS:
                    held.enter_context(socket.create_server((stack.host, stack.port(name))))
        except OSError:
            continue
        return stack


def environment(stack, home, **more):
    ours = {"VITAL_HOME": home, "VITAL_SECRET": stack.secret, "VITAL_PORT": stack.first_port, "OMP_NUM_THREADS": 1}
    return os.environ | {name: str(value) for name, value in (ours | more).items()}


@contextmanager
def running(stack, home, service, *args, prefix=(), **variables):
    """`python -m vital_SERVICE ARGS`, or Redis. Its log goes to standard error, which pytest shows on a failure."""
    if service == "redis":
        command = [require("redis-server"), "--bind", stack.bind, "--port", str(stack.port("redis")), "--save", ""]
        command += ["--requirepass", stack.key("redis").hex(), "--loglevel", "warning"]
    else:
        command = [sys.executable, "-m", f"vital_{service}", *map(str, args)]
    process = subprocess.Popen([*prefix, *command], env=environment(stack, home, **variables))
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()


def eventually(check, timeout=60):
    """The first true value that `check` gives. Until the time is up, a refusal counts as a false one."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := check():
                return value
        except VitalError:
            if time.monotonic() > deadline:
                raise
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.05)
