"""`vital up` and `vital serve`: services as processes of this machine."""

import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

from vital.errors import VitalError
from vital.wire import connected
from vital.wire.stack import LOOPBACK, PORTS, Stack, parse_port
from vital_cli.launch import WORKERS, environment_of, redis_server, require_free_ports


def up(port: str | None, augment: int, validate: int) -> None:
    """Run the whole stack until Ctrl-C or SIGTERM."""
    redis_server()
    stack = _on_port(Stack.from_environment(make_secret=True), port)
    stack = replace(stack, host=LOOPBACK if stack.bind == "0.0.0.0" else stack.bind, hosts={})
    services = [*dict.fromkeys(PORTS.values()), *["augment"] * augment, *["validate"] * validate]
    if not connected.is_up():  # Otherwise `as_up` names the real cause.
        require_free_ports(stack, services)
    with connected.as_up(stack):
        _keep(services, environment_of(stack))


def serve(service: str, port: str | None) -> None:
    """Run one service until Ctrl-C or SIGTERM. A worker joins the stack that commands go to."""
    if service in WORKERS:
        if not (found := connected.connected_stack()):
            raise VitalError("a worker needs a stack to join; start one with `vital up`, or run `vital connect`")
        stack = _on_port(found, port)
    else:
        stack = _on_port(Stack.from_environment(make_secret=True), port)
        require_free_ports(stack, [service])
    if service == "redis":
        redis_server()
    ours = {"VITAL_HOST": stack.host, "VITAL_PORT": str(stack.first_port), "VITAL_SECRET": stack.secret}
    _keep([service], os.environ | ours)


def _on_port(stack: Stack, port: str | None) -> Stack:
    return replace(stack, first_port=parse_port(port, "--port")) if port else stack


def _keep(services: list[str], environment: dict[str, str]) -> None:
    # In a session of its own, so that Ctrl-C reaches no service before its turn.
    command = [sys.executable, "-P", "-m", "vital_cli.keeper", *services]
    keeper = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, start_new_session=True)
    with suppress(KeyboardInterrupt):
        keeper.wait()
    assert keeper.stdin
    keeper.stdin.close()
    while keeper.poll() is None:
        with suppress(KeyboardInterrupt):  # Stopping takes seconds, and an open episode is being saved.
            keeper.wait()
    if keeper.returncode:
        raise VitalError(f"the process that keeps the services ended with status {keeper.returncode}; see its log")
