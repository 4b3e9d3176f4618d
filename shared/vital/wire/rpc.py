"""gRPC plumbing: servers that want the secret, clients that bring it, and errors in words on both sides."""

import hmac
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from vital.errors import VitalError
from vital.wire.service import log
from vital.wire.stack import Stack

MAX_REQUEST_BYTES = 4 * 2**20
MAX_REPLY_BYTES = 64 * 2**20

_GRACE_S = 2.0
_LONGEST_MESSAGE = 2000  # bytes; gRPC may triple them, and drops a status of over 8 kB
_IN_OWN_WORDS = "vital-refusal"  # tells a handler's UNAVAILABLE, say of another service, from gRPC's own
_CLIENT_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_http_proxy", 0),  # a proxy in the environment must not see the secret
    ("grpc.dns_enable_srv_queries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),  # a container comes back at another address
]


class StatusError(VitalError):
    """A refusal with its gRPC status. Any other `VitalError` in a handler is an INVALID_ARGUMENT."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def serving(
    stack: Stack,
    name: str,
    service: ServiceDescriptor,
    servicer: object,
    threads: int = 16,
    urgent: Collection[str] = (),
    options: Collection[tuple[str, int]] = (),
) -> Iterator[health.HealthServicer]:
    """Serve the servicer's methods, which are named as in the proto, with health and reflection.

    Each `urgent` method, which must be unary, has threads of its own, so that it waits for no other.
    """
    server = grpc.server(
        ThreadPoolExecutor(threads),
        interceptors=[_SecretRequired(stack.secret)],
        options=[("grpc.max_receive_message_length", MAX_REQUEST_BYTES), ("grpc.so_reuseport", 0), *options],
    )
    handlers = {method.name: _handler(method, getattr(servicer, method.name)) for method in service.methods}
    for method in urgent:
        handlers[method].unary_unary.experimental_thread_pool = ThreadPoolExecutor(threads)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    checks = health.HealthServicer()
    checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([service.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        server.add_insecure_port(stack.listening(name))
    except RuntimeError:
        raise VitalError(f"cannot listen on {stack.listening(name)}; stop what uses it, or set VITAL_PORT") from None
    server.start()
    log.info("serving", address=stack.listening(name))
    try:
        yield checks
    finally:
        checks.enter_graceful_shutdown()
        server.stop(_GRACE_S).wait()


class Connection:
    """A channel to one service. It connects when first used, and again whenever the service comes back."""

    def __init__(self, stack: Stack, name: str) -> None:
        if not (stack.secret.isascii() and stack.secret.isprintable()):
            raise VitalError("the secret must be one line of ASCII; see VITAL_SECRET, or run `vital connect` again")
        self.name, self.address = name, stack.address(name)
        self.channel = grpc.insecure_channel(self.address, _CLIENT_OPTIONS)
        self.metadata = (("authorization", f"Bearer {stack.secret}"),)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def call(self, method: Any, request: Any, timeout: float | None = 10.0) -> Any:
        """One request and its reply, for a method of a stub on this channel."""
        with self.in_words():
            return method(request, metadata=self.metadata, timeout=timeout)

    def stream(self, method: Any, request: Any) -> Iterator[Any]:
        """The replies of a streaming method. Closing the iterator cancels the call."""
        replies = method(request, metadata=self.metadata)
        try:
            with self.in_words():
                yield from replies
        finally:
            replies.cancel()

    def require_healthy(self, timeout: float = 2.0, part: str = "") -> None:
        stub: Any = health_pb2_grpc.HealthStub(self.channel)
        reply = self.call(stub.Check, health_pb2.HealthCheckRequest(service=part), timeout)
        if reply.status != health_pb2.HealthCheckResponse.SERVING:
            raise StatusError(grpc.StatusCode.UNAVAILABLE, f"the {self.name} service at {self.address} is not ready")

    @contextmanager
    def in_words(self) -> Iterator[None]:
        """Turn a failed call into a `StatusError` that names the service and the remedy."""
        try:
            yield
        except grpc.RpcError as error:
            code, where = error.code(), f"the {self.name} service at {self.address}"
            remedy = "see `vital status`, and start the stack with `docker compose up` or `vital up`"
            words = {
                grpc.StatusCode.UNAVAILABLE: f"cannot reach {where}; {remedy}",
                grpc.StatusCode.DEADLINE_EXCEEDED: f"{where} did not answer in time; {remedy}",
                grpc.StatusCode.UNAUTHENTICATED: f"{where} refused the secret; run `vital connect` again",
            }
            if any(entry.key == _IN_OWN_WORDS for entry in error.trailing_metadata() or ()):
                raise StatusError(code, error.details() or f"{where}: {code.name}") from None
            raise StatusError(code, words.get(code) or f"{where}: {error.details() or code.name}") from None


class _SecretRequired(grpc.ServerInterceptor):
    def __init__(self, secret: str) -> None:
        self._expected = f"Bearer {secret}".encode()

    def intercept_service(self, continuation: Any, handler_call_details: Any) -> Any:
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(given.encode(errors="replace"), self._expected):
            return continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


def _refuse(_: object, context: grpc.ServicerContext) -> Any:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "send the header `authorization: Bearer SECRET`; see `vital secret`")


def _handler(method: Any, function: Callable[[Any, grpc.ServicerContext], Any]) -> Any:
    """Requests are parsed here, since gRPC itself reports bytes that do not parse as an internal error."""
    parse = GetMessageClass(method.input_type).FromString

    def answer(data: Any, context: grpc.ServicerContext) -> Any:
        with _as_status(context, method.full_name):
            return function(map(parse, data) if method.client_streaming else parse(data), context)

    def answers(data: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        with _as_status(context, method.full_name):
            yield from function(map(parse, data) if method.client_streaming else parse(data), context)

    sides = ("stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming))
    make = getattr(grpc, "{}_{}_rpc_method_handler".format(*sides))
    return make(answers if method.server_streaming else answer, response_serializer=_serialized)


def _serialized(reply: Any) -> Any:
    return reply.SerializeToString()


@contextmanager
def _as_status(context: grpc.ServicerContext, method: str) -> Iterator[None]:
    try:
        yield
    except DecodeError:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"these bytes are not a request of {method}")
    except VitalError as error:
        code = error.code if isinstance(error, StatusError) else grpc.StatusCode.INVALID_ARGUMENT
        context.set_trailing_metadata(((_IN_OWN_WORDS, "1"),))
        context.abort(code, str(error).encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore"))
    except grpc.RpcError:
        raise  # The client has gone.
    except Exception as error:
        log.exception("request failed", method=method)
        context.abort(grpc.StatusCode.INTERNAL, f"{method} failed ({type(error).__name__}); see the service's log")
