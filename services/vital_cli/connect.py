"""`vital connect`: find a stack and its secret, check them, and send this workspace's commands there."""

import getpass
import os
import re
import shutil
import subprocess
import sys

import grpc

from vital.errors import VitalError
from vital.wire import connected
from vital.wire.health import GRPC_SERVICES, require_healthy
from vital.wire.rpc import StatusError
from vital.wire.stack import FIRST_PORT, LOOPBACK, Stack, first_port, parse_port

_COMPOSE_TIMEOUT_S = 60
_MOST_SECRET_CHARACTERS = 1024


def connect(address: str | None) -> dict[str, object]:
    stack = _at(address) if address else _of_compose()
    if stack.host != "localhost" and not stack.host.startswith("127."):
        print(f"vital: calls to {stack.host} are not encrypted; docs/stack.md shows a tunnel", file=sys.stderr)
    _require_answer(stack)
    path = connected.connect(stack)
    if (chooser := connected.find_stack()[1]) != "vital connect":
        print(f"vital: for now {chooser} chooses the stack instead", file=sys.stderr)
    return {"host": stack.host, "port": stack.first_port, "path": str(path)}


def _at(address: str) -> Stack:
    if not (parts := re.fullmatch(r"(\w[\w.-]{0,252})(?::(.*))?", address, re.ASCII)):
        raise VitalError(f"{address!r} is not HOST or HOST:PORT")
    port = first_port() if parts[2] is None else parse_port(parts[2], "the port")
    return Stack(_given_secret(), parts[1], port)


def _given_secret() -> str:
    """Never from the command line, where other users and the shell's history would see it."""
    if os.environ.get("VITAL_SECRET") or os.environ.get("VITAL_SECRET_FILE"):
        secret = Stack.from_environment().secret
    elif sys.stdin.isatty():
        secret = getpass.getpass("Secret (`vital secret` prints it on the stack's machine): ").strip()
    else:
        secret = sys.stdin.buffer.readline(_MOST_SECRET_CHARACTERS).decode("utf-8-sig", "replace").strip()
    if not (secret and secret.isascii() and secret.isprintable()):
        raise VitalError("no secret was given; put what `vital secret` prints on standard input, or in VITAL_SECRET")
    return secret


def _of_compose() -> Stack:
    host, _, port = _compose("port", "policy", str(FIRST_PORT)).rpartition(":")
    secret = _compose("exec", "-T", "trainer", "vital", "secret")
    return Stack(secret, LOOPBACK if host == "0.0.0.0" else host, parse_port(port, "the policy server's port"))


def _compose(*arguments: str) -> str:
    remedy = "run this in the folder where `docker compose up` is running, or use `vital connect HOST`"
    if not shutil.which("docker"):
        raise VitalError("docker is not installed, so there is no Compose project to ask; use `vital connect HOST`")
    command = ["docker", "compose", *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_COMPOSE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise VitalError(f"`{' '.join(command)}` did not answer; is Docker running?") from None
    if done.returncode or not done.stdout.strip():
        cause = done.stderr.strip().partition("\n")[0][:200]
        raise VitalError(f"`{' '.join(command)}` failed ({cause}); {remedy}")
    return done.stdout.strip().splitlines()[0]


def _require_answer(stack: Stack) -> None:
    """One service that takes the secret is enough: the stack may be a policy server alone."""
    for name in GRPC_SERVICES:
        try:
            return require_healthy(stack, name)
        except StatusError as error:
            if error.code == grpc.StatusCode.UNAUTHENTICATED:
                raise VitalError(f"{stack.address(name)} refused the secret; nothing was stored") from None
    raise VitalError(f"no stack answers at {stack.address('policy')}; start it first. Nothing was stored")
