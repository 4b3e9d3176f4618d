"""Where a stack's Ray nodes listen. Ray wants IP addresses, and would find its own by way of a public DNS server."""

import socket
from ipaddress import ip_address

from vital.errors import VitalError
from vital.wire.stack import Stack


def ray_token(stack: Stack) -> str:
    return stack.key("ray").hex()


def head_ip(stack: Stack) -> str:
    """Looked up each time, since a container comes back at another address."""
    return socket.gethostbyname(stack.host_of("ray"))


def own_ip(stack: Stack, head: str) -> str:
    """The address that this node listens on, and that the other nodes reach it at."""
    bind = socket.gethostbyname(stack.bind)
    if ip_address(bind).is_loopback and not ip_address(head).is_loopback:
        raise VitalError(f"the trainer at {head} cannot reach a node on loopback; set VITAL_BIND to 0.0.0.0")
    if not ip_address(bind).is_unspecified:
        return bind
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((head, stack.port("ray")))  # This sends nothing; it only chooses a route.
        return str(probe.getsockname()[0])
