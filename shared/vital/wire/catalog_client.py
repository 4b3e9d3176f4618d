"""The catalog in a stack's Redis."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from vital.store.catalog import Catalog
from vital.store.workspace import Workspace
from vital.wire.stack import Stack


def open_catalog(stack: Stack, workspace: Workspace) -> Catalog:
    return Catalog(workspace, open_redis(stack))


def open_redis(stack: Stack) -> Redis:
    """It connects when first used, and again whenever Redis comes back. It gives up quickly while Redis is down."""
    return Redis(
        stack.host_of("redis"),
        stack.port("redis"),
        password=stack.key("redis").hex(),
        socket_connect_timeout=0.5,
        socket_timeout=5,
        retry=Retry(NoBackoff(), 1),
        decode_responses=True,
        encoding_errors="surrogateescape",  # Ids come from file names.
        protocol=2,
    )
