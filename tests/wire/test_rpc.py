"""The plumbing, under a small service that has each kind of method."""

import threading
from dataclasses import replace

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.wrappers_pb2 import StringValue
from grpc_reflection.v1alpha import reflection_pb2

from stack_tools import eventually, new_stack
from vital.errors import VitalError
from vital.wire.rpc import MAX_REQUEST_BYTES, Connection, StatusError, serving

_TEXT = {"input_type": ".google.protobuf.StringValue", "output_type": ".google.protobuf.StringValue"}
_METHODS = [{"name": "Say", **_TEXT}, {"name": "Chat", "client_streaming": True, "server_streaming": True, **_TEXT}]
_FILE = descriptor_pb2.FileDescriptorProto(
    name="parrot.proto", dependency=["google/protobuf/wrappers.proto"], service=[{"name": "Parrot", "method": _METHODS}]
)
SERVICE = descriptor_pool.Default().AddSerializedFile(_FILE.SerializeToString()).services_by_name["Parrot"]
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
FAULTS = {
    "bad": VitalError("that is bad"),
    "long": VitalError("語" * 9000),
    "relayed": StatusError(grpc.StatusCode.UNAVAILABLE, "cannot reach the robot service"),
    "bug": KeyError("private"),
}


class Parrot:
    def __init__(self):
        self.heard, self.let_go = [], threading.Event()

    def Say(self, request, _):  # noqa: N802
        self.heard.append(request.value)
        if request.value in FAULTS:
            raise FAULTS[request.value]
        if request.value == "wait":
            self.let_go.wait(60)
        return request

    def Chat(self, requests, context):  # noqa: N802
        return (self.Say(request, context) for request in requests)


def text(value):
    return StringValue(value=value).SerializeToString()


def say(connection, data, timeout=30):
    return connection.call(connection.channel.unary_unary("/Parrot/Say"), data, timeout)


def refusal(call, *args):
    with pytest.raises(StatusError) as refused:
        call(*args)
    return refused.value.code.name, str(refused.value)


@pytest.fixture
def stack():
    return new_stack()


@pytest.fixture
def parrot():
    return Parrot()


@pytest.fixture
def connection(stack, parrot):
    with serving(stack, "policy", SERVICE, parrot), Connection(stack, "policy") as connection:
        yield connection
        parrot.let_go.set()
        assert say(connection, text("still up")) == text("still up")


def test_a_handlers_refusal_arrives_in_its_own_words(connection):
    assert refusal(say, connection, text("bad")) == ("INVALID_ARGUMENT", "that is bad")
    assert refusal(say, connection, text("relayed")) == ("UNAVAILABLE", "cannot reach the robot service")
    assert refusal(say, connection, text("long")) == ("INVALID_ARGUMENT", "語" * 666)


def test_a_bug_is_internal_and_gives_nothing_away(connection):
    status, message = refusal(say, connection, text("bug"))
    assert (status, "policy service" in message, "private" in message) == ("INTERNAL", True, False)


def test_malformed_and_oversized_requests_never_reach_the_handler(connection, parrot):
    assert refusal(say, connection, b"\xff\xff")[0] == "INVALID_ARGUMENT"
    assert refusal(say, connection, b"\x0a\x01\xff")[0] == "INVALID_ARGUMENT"
    assert refusal(say, connection, text("x" * MAX_REQUEST_BYTES))[0] == "RESOURCE_EXHAUSTED"
    assert parrot.heard == []


@pytest.mark.parametrize(("last", "words"), [(text("bad"), "that is bad"), (b"\xff", "not a request of Parrot.Chat")])
def test_a_stream_is_answered_up_to_its_first_fault(connection, last, words):
    replies = connection.stream(connection.channel.stream_stream("/Parrot/Chat"), iter([text("hello"), last]))
    assert next(replies) == text("hello")
    status, message = refusal(next, replies)
    assert (status, words in message) == ("INVALID_ARGUMENT", True)


def test_a_time_out_names_the_service_and_the_remedy(connection):
    status, message = refusal(say, connection, text("wait"), 0.05)
    assert (status, connection.address in message, "vital status" in message) == ("DEADLINE_EXCEEDED", True, True)


def test_health_and_reflection_are_served(connection):
    connection.require_healthy(30)
    requests = [{"list_services": ""}, {"file_containing_symbol": "Parrot"}]
    asked = (reflection_pb2.ServerReflectionRequest(**request).SerializeToString() for request in requests)
    replies = connection.stream(connection.channel.stream_stream(REFLECTION), asked)
    listed, found = map(reflection_pb2.ServerReflectionResponse.FromString, replies)
    assert {"Parrot", "grpc.health.v1.Health"} <= {service.name for service in listed.list_services_response.service}
    assert b"parrot.proto" in found.file_descriptor_response.file_descriptor_proto[0]


def test_every_method_wants_the_secret(stack, connection, parrot):
    methods = ["/Parrot/Say", "/Parrot/Chat", "/No/Such", REFLECTION, "/grpc.health.v1.Health/Check"]
    wrong = ["", "Bearer ", stack.secret, f"Bearer {stack.secret[:-1]}", f"Bearer {stack.secret}0"]
    for metadata in [(), *([("authorization", value)] for value in wrong)]:
        for method in methods:
            with pytest.raises(grpc.RpcError) as refused:
                connection.channel.unary_unary(method)(b"", metadata=metadata, timeout=30)
            assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
    assert parrot.heard == []
    with pytest.raises(VitalError, match="one line of ASCII"):
        Connection(replace(stack, secret="geheim\nü"), "policy")


def test_a_connection_finds_a_service_that_starts_late_or_again(stack, parrot):
    with Connection(stack, "policy") as connection:
        for _ in range(2):
            status, message = refusal(say, connection, text("hello"))
            assert (status, "cannot reach the policy service" in message) == ("UNAVAILABLE", True)
            with serving(stack, "policy", SERVICE, parrot):
                assert eventually(lambda: say(connection, text("hello"))) == text("hello")


def test_a_port_that_is_taken_is_not_shared(stack, connection):
    with pytest.raises(VitalError, match="VITAL_PORT"), serving(stack, "policy", SERVICE, Parrot()):
        pass
