"""How each service of a stack is started on this machine."""

import os
import shutil
import sys
from dataclasses import dataclass

from vital.errors import VitalError
from vital.wire.connected import port_is_taken
from vital.wire.stack import PORTS, Stack

WORKERS = ("augment", "validate")


@dataclass(frozen=True)
class Launch:
    command: list[str]
    given: str = ""  # on standard input, where no other user can see it


def launch_of(service: str, stack: Stack) -> Launch:
    if service == "redis":
        return Launch([redis_server(), "-"], redis_config(stack))
    # With -P, a module in the user's folder cannot stand in for one of ours.
    python = [sys.executable, "-P", "-m"]
    return Launch([*python, "vital_workers", service] if service in WORKERS else [*python, f"vital_{service}"])


def redis_server() -> str:
    if found := shutil.which("redis-server"):
        return found
    raise VitalError("redis-server is not installed; run `sudo apt install redis-server`, or use `docker compose up`")


def redis_config(stack: Stack) -> str:
    """Nothing is saved, so nothing can go stale: the trainer fills Redis again from the workspace."""
    settings = [f"bind {stack.bind}", f"port {stack.port('redis')}", f"requirepass {stack.key('redis').hex()}"]
    return "\n".join([*settings, 'save ""', "loglevel warning", ""])


def require_free_ports(stack: Stack, services: list[str]) -> None:
    for name, service in PORTS.items():
        if service in services and port_is_taken(stack.bind, stack.port(name)):
            raise VitalError(
                f"{stack.listening(name)}, which the {service} service needs, is taken. If a stack is up already, use "
                f"it with `vital connect`; otherwise choose {len(PORTS)} other ports with --port"
            )


def environment_of(stack: Stack) -> dict[str, str]:
    """Ours, with every service of the stack on this machine."""
    elsewhere = {"VITAL_HOST", *(f"VITAL_{service.upper()}_HOST" for service in PORTS.values())}
    kept = {name: value for name, value in os.environ.items() if name not in elsewhere}
    return kept | {"VITAL_HOST": stack.host, "VITAL_PORT": str(stack.first_port)}
