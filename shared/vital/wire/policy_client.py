"""Asking the policy server. `policy.proto` says what everything means. A pose is x, y, z, qx, qy, qz, qw in the world.

This module needs only numpy and gRPC, so that it is quick to import into a robot's own program.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vital.errors import VitalError
from vital.wire.connected import connected_stack
from vital.wire.rpc import Connection, StatusError
from vital.wire.stack import Stack
from vital.wire.v1 import policy_pb2 as pb
from vital.wire.v1.policy_pb2_grpc import PolicyStub

MAX_BATCH = 1000


@dataclass(frozen=True)
class Query:
    subtask: str
    start: ArrayLike  # the tool
    anchor: ArrayLike
    mode: int = 0
    arm: str = ""
    carried: ArrayLike | None = None


@dataclass(frozen=True)
class ToolPath:
    """It is not screened for reach or collisions."""

    times: NDArray[np.float32]  # (100,)
    poses: NDArray[np.float32]  # (100, 7)
    event: int  # the waypoint at which the gripper acts
    arm: str
    policy: str


@dataclass(frozen=True)
class Step:
    """Screened targets, a row for each tick. There are none once the run is over."""

    joints: NDArray[np.float64]  # (rows, arms, 6)
    widths: NDArray[np.float64]  # (rows, arms)
    forces: NDArray[np.float64]  # (arms,)
    tick: float
    look_after: int  # rows after which to ask again
    subtask: pb.ActReply.Subtask
    done: bool
    gave_up: str | None  # why, if it has
    memory: bytes  # for the next call
    policy: str

    @property
    def running(self) -> bool:
        return not (self.done or self.gave_up)


class PolicyClient:
    """By default it asks the stack that `vital` commands go to. A refusal is a `StatusError`, with its gRPC `code`."""

    def __init__(self, stack: Stack | None = None, timeout: float = 30.0) -> None:
        if (stack := stack or connected_stack()) is None:
            raise VitalError(
                "no stack is connected, so there is no policy service to ask; run `vital up`, or `vital connect` "
                "after `docker compose up`, or set VITAL_HOST and VITAL_SECRET"
            )
        self._connection, self._timeout = Connection(stack, "policy"), timeout
        self._stub = PolicyStub(self._connection.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.channel.close()

    def policies(self) -> pb.ListPoliciesReply:
        reply: pb.ListPoliciesReply = self._call(self._stub.ListPolicies, pb.ListPoliciesRequest())
        return reply

    def describe(self, task: str, *, policy: str = "") -> pb.DescribeReply:
        reply: pb.DescribeReply = self._call(self._stub.Describe, pb.DescribeRequest(task=task, policy=policy))
        return reply

    def plan(
        self,
        task: str,
        subtask: str,
        start: ArrayLike,
        anchor: ArrayLike,
        *,
        mode: int = 0,
        arm: str = "",
        carried: ArrayLike | None = None,
        policy: str = "",
        cell: str = "",
    ) -> ToolPath:
        """The tool's path for one subtask, from its pose `start`. It is not screened for reach or collisions."""
        request = pb.PlanRequest(task=task, policy=policy, cell=cell)
        _fill(request.query, Query(subtask, start, anchor, mode, arm, carried))
        reply = self._call(self._stub.Plan, request)
        return _path(reply.path, reply.policy)

    def plan_batch(self, task: str, queries: Iterable[Query], *, policy: str = "", cell: str = "") -> list[ToolPath]:
        """Any number of queries, all answered by one policy."""
        asked = list(queries)
        paths: list[ToolPath] = []
        for begin in range(0, len(asked), MAX_BATCH):
            request = pb.PlanBatchRequest(task=task, policy=policy, cell=cell)
            for query in asked[begin : begin + MAX_BATCH]:
                _fill(request.queries.add(), query)
            reply = self._call(self._stub.PlanBatch, request)
            policy = reply.policy
            paths += [_path(path, policy) for path in reply.paths]
        return paths

    def act(
        self,
        task: str,
        joints: ArrayLike,
        widths: ArrayLike,
        holding: ArrayLike,
        objects: Mapping[str, ArrayLike],
        memory: bytes = b"",
        *,
        time: float | None = None,
        policy: str = "",
        cell: str = "",
        open_loop: bool = False,
        interrupted: bool = False,
    ) -> Step:
        """From joints (arms, 6), widths (arms,), contact flags (arms,) and the poses of the objects in sight.

        `task` is a name or a task's whole `text`. Without `time`, the whole last step was carried out.
        `interrupted` says that someone else has moved the arms since, so that the policy plans afresh.
        """
        try:
            states = zip(np.asarray(joints, float).tolist(), np.ravel(widths), np.ravel(holding), strict=True)
            arms = [pb.ActRequest.Arm(joints=q, width=float(width), holding=bool(flag)) for q, width, flag in states]
        except (TypeError, ValueError):
            raise VitalError("give six joints, a width and a contact flag for each arm") from None
        request = pb.ActRequest(
            task=task, policy=policy, cell=cell, open_loop=open_loop, arms=arms, time=time, memory=memory
        )
        request.interrupted = interrupted
        for role, pose in objects.items():
            _place(request.objects[role], role, pose)
        return _step(self._call(self._stub.Act, request))

    def _call(self, method: Any, request: Any) -> Any:
        try:
            return self._connection.call(method, request, self._timeout)
        except StatusError as error:
            if self._connection.address in str(error):
                raise
            raise StatusError(error.code, f"the policy service refused: {error}") from None


def _place(into: pb.Pose, name: str, pose: ArrayLike) -> None:
    try:
        into.x, into.y, into.z, into.qx, into.qy, into.qz, into.qw = np.asarray(pose, float).tolist()
    except (TypeError, ValueError):
        raise VitalError(f"{name}: a pose is seven numbers: x, y, z, qx, qy, qz, qw") from None


def _fill(into: pb.PlanQuery, query: Query) -> None:
    into.subtask, into.mode, into.arm = query.subtask, query.mode, query.arm
    _place(into.start, "start", query.start)
    _place(into.anchor, "anchor", query.anchor)
    if query.carried is not None:
        _place(into.carried, "carried", query.carried)


def _path(path: pb.ToolPath, policy: str) -> ToolPath:
    return ToolPath(np.array(path.times), np.array(path.poses).reshape(-1, 7), path.event, path.arm, policy)


def _step(reply: pb.ActReply) -> Step:
    arms, rows = len(reply.arms), reply.rows
    return Step(
        joints=np.array([np.array(arm.joints) for arm in reply.arms]).reshape(arms, rows, 6).swapaxes(0, 1),
        widths=np.array([np.array(arm.widths) for arm in reply.arms]).reshape(arms, rows).T,
        forces=np.array([arm.force for arm in reply.arms]),
        tick=reply.tick,
        look_after=round(reply.ask_again_after / reply.tick),
        subtask=reply.subtask,
        done=reply.status == pb.ActReply.DONE,
        gave_up=reply.reason if reply.status == pb.ActReply.GAVE_UP else None,
        memory=reply.memory,
        policy=reply.policy,
    )
