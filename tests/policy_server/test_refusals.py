import json
import os
import pickle
from dataclasses import replace

import grpc
import numpy as np
import pytest

from asking import ANCHOR, CANS, CELL, START, act, plan, refusal
from making import task_named
from stack_tools import new_stack
from vital.errors import VitalError
from vital.wire.policy_client import MAX_BATCH, PolicyClient
from vital.wire.rpc import Connection
from vital.wire.v1 import policy_pb2 as pb

METHODS = [f"/vital.v1.Policy/{method.name}" for method in pb.DESCRIPTOR.services_by_name["Policy"].methods]
INVALID, UNKNOWN, NOT_YET, TOO_BIG = "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION", "RESOURCE_EXHAUSTED"


def stacking(*path):
    """The task's text, with the last argument put at the keys before it."""
    node = task = json.loads(task_named("stacking").text)
    for key in path[:-2]:
        node = node[key]
    node[path[-2]] = path[-1]
    return json.dumps(task)


def with_mesh(mesh):
    return stacking("objects", "can_a", "object", "parts", [{"mesh": mesh}])


FLAT = [[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0.1, 0.1, 0]]
EITHER = [
    ({"task": ""}, INVALID, "stacking"),
    ({"task": "stackin"}, UNKNOWN, "did you mean 'stacking'"),
    ({"task": "../current/stacking"}, UNKNOWN, "unknown task"),
    ({"task": "a\0b" + "ü" * 9000}, UNKNOWN, "unknown task"),
    ({"task": "bottles"}, NOT_YET, "vital learn"),
    ({"task": "{"}, INVALID, "JSON"),
    ({"task": '{"a":' + "[" * 100_000}, INVALID, "JSON"),
    ({"task": "{" + " " * 1_000_000}, TOO_BIG, "1 MB"),
    ({"task": "{" + " " * 5_000_000}, TOO_BIG, "larger than max"),
    ({"task": stacking("objects", "can_a", "object", "mass", np.nan)}, INVALID, "can_a.object.mass"),
    ({"task": stacking("objects", "can_a", "region", "center", [5, 0])}, INVALID, "unreachable"),
    ({"task": with_mesh({"file": "", "pieces": [FLAT]})}, INVALID, "no volume"),
    ({"task": with_mesh({"file": "", "pieces": [[]]})}, INVALID, "no volume"),
    ({"policy": "stacking-p000000000"}, UNKNOWN, "unknown policy"),
    ({"policy": "../policies/x"}, UNKNOWN, "unknown policy"),
    ({"policy": "hammering"}, NOT_YET, "no promoted policy of hammering"),
    ({"cell": "x" * 201}, INVALID, "`cell`"),
]
PLANS = [
    ({"subtask": "can: grab"}, UNKNOWN, "did you mean 'can: grasp'"),
    ({"subtask": ""}, INVALID, "can: on can"),
    ({"mode": 9}, UNKNOWN, "mode"),
    ({"arm": "third"}, UNKNOWN, "left, right"),
    ({"start": np.zeros(7)}, INVALID, "start is missing"),
    ({"start": [0, 0, 0.5, 0, 0, 0, 0]}, INVALID, "quaternion of length 0"),
    ({"start": START * [1, 1, 1, 2, 2, 2, 2]}, INVALID, "quaternion of length 2"),
    ({"start": START * [1, np.nan, 1, 1, 1, 1, 1]}, INVALID, "start has a number that is not finite"),
    ({"anchor": ANCHOR * [1, 1, 1, 1, 1, 1, np.inf]}, INVALID, "anchor has a number that is not finite"),
    ({"anchor": [0, 100, 150, 0, 0, 0, 1]}, INVALID, "metres"),
    ({"anchor": [0, 5, 0.1, 0, 0, 0, 1]}, INVALID, "2.5 m"),
    ({"anchor": [0, 0.1, 0.15, 1, 0, 0, 0]}, INVALID, "qw is a quaternion's real part"),
    ({"carried": ANCHOR}, INVALID, "carries nothing"),
]
ACTS = [
    ({"joints": CELL.home[:1], "widths": [0.1], "holding": [False]}, INVALID, "left, right"),
    ({"joints": CELL.home[:, :5]}, INVALID, "5 numbers, not 6"),
    ({"joints": np.degrees(CELL.home)}, INVALID, "radians"),
    ({"joints": CELL.home * np.nan}, INVALID, "not finite"),
    ({"widths": [0.1, 140]}, INVALID, "arms[1].width"),
    ({"widths": [np.nan, 0.1]}, INVALID, "arms[0].width"),
    ({"time": np.inf}, INVALID, "`time`"),
    ({"objects": CANS | {"can_c": CANS["can_a"]}}, UNKNOWN, "unknown role 'can_c'"),
    ({"objects": CANS | {"can_b": [0, 0, 0.1, 0, 0, 0, 0]}}, INVALID, "objects[can_b] has a quaternion"),
    ({"objects": CANS | {"can_b": [np.nan, 0, 0.1, 0, 0, 0, 1]}}, INVALID, "objects[can_b]"),
]
CASES = [(plan, *case) for case in EITHER + PLANS] + [(act, *case) for case in EITHER + ACTS]


@pytest.mark.parametrize(("ask", "changes", "status", "words"), CASES, ids=[f"{c[0].__name__} {c[3]}" for c in CASES])
def test_a_bad_request_gets_its_status_and_its_cause(client, ask, changes, status, words):
    found, message = refusal(ask, client, **changes)
    assert (found, words in message, "the policy service" in message) == (status, True, True), message


def test_a_tasks_text_makes_the_server_open_no_file(client, tmp_path):
    os.mkfifo(trap := tmp_path / "trap.stl")  # Opening it would block, and the call would time out.
    obstacle = stacking("cell", "obstacles", {"wall": {"mesh": {"file": str(trap)}}})
    named = [stacking("cell", str(trap)), stacking("objects", "can_a", "object", str(trap))]
    for text in (with_mesh({"file": str(trap)}), with_mesh({"file": str(trap), "pieces": []}), obstacle, *named):
        status, message = refusal(client.describe, text)
        assert (status, "names a file" in message) == (INVALID, True)
    corners = [[x, y, z] for x in (0, 0.06) for y in (0, 0.06) for z in (0, 0.2)]
    (solid,) = client.describe(with_mesh({"file": str(trap), "pieces": [corners]})).roles[0].solids
    assert (solid.shape, len(solid.hull)) == ("hull", 24)


def test_bytes_that_are_no_request_are_refused(server):
    query = {"subtask": "can: grasp"}
    swapped = pb.ActRequest(task="stacking", arms=[{"name": "right"}, {"name": "left"}])
    with Connection(server.stack, "policy") as connection:

        def send(method, data):
            return refusal(connection.call, connection.channel.unary_unary(method), data)

        for method in METHODS:
            for data in (pickle.dumps({"task": "stacking"}), b"\xff" * 9, b"\x0a\x7fshort"):
                assert send(method, data)[0] == INVALID
        for count, status in ((0, INVALID), (MAX_BATCH + 1, TOO_BIG)):
            request = pb.PlanBatchRequest(task="stacking", queries=[query] * count)
            assert send("/vital.v1.Policy/PlanBatch", request.SerializeToString())[0] == status
        assert "the order is left, right" in send("/vital.v1.Policy/Act", swapped.SerializeToString())[1]


def test_without_the_secret_nothing_is_answered(server):
    with grpc.insecure_channel(server.stack.address("policy"), [("grpc.enable_http_proxy", 0)]) as channel:
        for method in METHODS:
            with pytest.raises(grpc.RpcError) as refused:
                channel.unary_unary(method)(pb.DescribeRequest(task="stacking").SerializeToString(), timeout=30)
            assert refused.value.code() == grpc.StatusCode.UNAUTHENTICATED
    with PolicyClient(replace(server.stack, secret="guess")) as client:
        status, message = refusal(plan, client)
    assert (status, "policy service" in message, "vital connect" in message) == ("UNAUTHENTICATED", True, True)


def test_the_client_says_what_is_wrong_before_any_server_can(tmp_path, monkeypatch):
    monkeypatch.setenv("VITAL_HOME", str(tmp_path))
    monkeypatch.delenv("VITAL_HOST", raising=False)
    with pytest.raises(VitalError, match=r"no policy service.*vital up"):
        PolicyClient()
    with PolicyClient(new_stack()) as client:
        with pytest.raises(VitalError, match=r"cannot reach the policy service at 127.0.0.1:.*vital up"):
            plan(client)
        with pytest.raises(VitalError, match="start: a pose is seven numbers"):
            plan(client, start=np.eye(4))
        with pytest.raises(VitalError, match="for each arm"):
            act(client, widths=[0.1])
