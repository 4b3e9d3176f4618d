"""What a client without the secret gets from each port of a running stack: nothing."""

import grpc
import pytest
import redis
import zmq

from stack_tools import eventually
from vital.wire.bus import Publisher, Subscriber
from vital.wire.stack import PORTS, Stack
from vital.wire.topics import HEAD_CAMERA, STATUS
from vital.wire.v1 import policy_pb2, recorder_pb2, robot_pb2, runner_pb2, trainer_pb2

PROTOS = {
    "policy": policy_pb2,
    "trainer": trainer_pb2,
    "robot": robot_pb2,
    "runner": runner_pb2,
    "recorder": recorder_pb2,
}
COMMON = ["/grpc.health.v1.Health/Check", "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"]
RAY = ["/ray.rpc.NodeInfoGcsService/GetAllNodeInfo", "/ray.rpc.InternalKVGcsService/InternalKVKeys"]


def require_closed(stack, published):
    stranger = Stack("not the secret", stack.host, stack.first_port)
    _require_closed_bus(stack, stranger)
    for name in (name for name in published if PORTS[name] != "bus"):
        if name == "redis":
            with pytest.raises(redis.AuthenticationError), redis.Redis(stack.host, stack.port(name)) as client:
                client.keys()
        else:
            _require_closed_grpc(stranger, name)


def _require_closed_grpc(stranger, name):
    methods = RAY
    if name != "ray":
        (service,) = PROTOS[name].DESCRIPTOR.services_by_name.values()
        methods = COMMON + [f"/{service.full_name}/{method.name}" for method in service.methods]
    with grpc.insecure_channel(stranger.address(name), [("grpc.enable_http_proxy", 0)]) as channel:
        for method in methods:
            for metadata in ((), (("authorization", f"Bearer {stranger.secret}"),)):
                with pytest.raises(grpc.RpcError) as refusal:
                    next(channel.unary_stream(method)(b"", metadata=metadata, timeout=30))
                assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED, (method, refusal.value)


def _require_closed_bus(stack, stranger):
    """The strangers listen first, and for as long as it takes a member to hear both lanes twice."""
    topics = [STATUS, HEAD_CAMERA]
    with (
        zmq.Context() as context,
        context.socket(zmq.SUB) as plain,
        Subscriber(stranger, topics) as wrong_key,
        Publisher(stranger) as intruder,
        Subscriber(stack, topics) as member,
    ):
        plain.linger = 0
        plain.subscribe(b"")
        for lane in ("control", "frames"):
            plain.connect(f"tcp://{stack.address(f'{lane}_out')}")
        heard = []

        def heard_both_twice():
            heard.extend(topic for topic, _ in member.receive(1))
            return all(heard.count(topic) >= 2 for topic in topics)

        eventually(heard_both_twice)
        assert not plain.poll(0)
        assert wrong_key.receive() == []
        assert not intruder.ready()
