"""Where a stack's services are, and the secret that opens them."""

import hashlib
import hmac
import os
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from vital.errors import VitalError
from vital.home import expanded, workspace_root

LOOPBACK = "127.0.0.1"
FIRST_PORT = 7450
# Each port in turn from the first, and the service that listens on it.
PORTS = {
    "policy": "policy",
    "trainer": "trainer",
    "robot": "robot",
    "runner": "runner",
    "recorder": "recorder",
    "control_in": "bus",
    "control_out": "bus",
    "frames_in": "bus",
    "frames_out": "bus",
    "redis": "redis",
    "ray": "trainer",
}


@dataclass(frozen=True)
class Stack:
    secret: str = field(repr=False)
    host: str = LOOPBACK  # of every service that `hosts` does not name
    first_port: int = FIRST_PORT
    hosts: Mapping[str, str] = field(default_factory=dict)
    bind: str = LOOPBACK  # where this process listens, if it is a service

    @classmethod
    def from_environment(cls, *, make_secret: bool = False, defaults: "Stack | None" = None) -> "Stack":
        """From VITAL_HOST, VITAL_<SERVICE>_HOST, VITAL_PORT, VITAL_BIND, and VITAL_SECRET or VITAL_SECRET_FILE."""
        secret = os.environ.get("VITAL_SECRET", "").strip()
        if not secret and defaults and not os.environ.get("VITAL_SECRET_FILE"):
            secret = defaults.secret
        named = {service: os.environ.get(f"VITAL_{service.upper()}_HOST") for service in PORTS.values()}
        port = first_port(defaults.first_port if defaults else FIRST_PORT)
        return cls(
            secret or read_secret(secret_path(), make=make_secret),
            os.environ.get("VITAL_HOST") or (defaults.host if defaults else LOOPBACK),
            port,
            {service: host for service, host in named.items() if host},
            os.environ.get("VITAL_BIND") or LOOPBACK,
        )

    def host_of(self, name: str) -> str:
        return self.hosts.get(PORTS[name], self.host)

    def port(self, name: str) -> int:
        return self.first_port + list(PORTS).index(name)

    def address(self, name: str) -> str:
        """Where a client reaches one of `PORTS`."""
        return f"{self.host_of(name)}:{self.port(name)}"

    def listening(self, name: str) -> str:
        """Where its service binds."""
        return f"{self.bind}:{self.port(name)}"

    def key(self, purpose: str) -> bytes:
        """32 bytes for one use, such as Redis's password. One key tells nothing of the secret or of another key."""
        return hmac.digest(self.secret.encode(), purpose.encode(), hashlib.sha256)


def first_port(default: int = FIRST_PORT) -> int:
    return parse_port(os.environ.get("VITAL_PORT") or str(default), "VITAL_PORT")


def parse_port(text: str, source: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 6 and 1024 <= int(text) <= 65000):
        raise VitalError(f"{source} is {text!r}, not a port from 1024 to 65000")
    return int(text)


def secret_path() -> Path:
    return expanded(named) if (named := os.environ.get("VITAL_SECRET_FILE")) else workspace_root() / "secret"


def read_secret(path: Path, *, make: bool = False) -> str:
    """Services that start together all get the secret of whichever made one first."""
    if make and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_hex(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
    if not path.is_file() or not (secret := path.read_text("utf-8-sig").strip()):
        raise VitalError(f"{path} holds no secret; start the stack first, or set VITAL_SECRET to its secret")
    return secret
