"""The methods of `policy.proto`."""

from collections.abc import Sequence

from grpc import StatusCode

from vital.errors import VitalError
from vital.store.workspace import task_of
from vital.wire.policy_client import MAX_BATCH
from vital.wire.rpc import StatusError
from vital.wire.v1 import policy_pb2 as pb
from vital_policy.description import describe
from vital_policy.runs import Runs
from vital_policy.shelf import Shelf


class PolicyServicer:
    def __init__(self, shelf: Shelf, key: bytes) -> None:
        self._shelf, self._runs = shelf, Runs(shelf, key)

    def Act(self, request: pb.ActRequest, _: object) -> pb.ActReply:
        return self._runs.act(request)

    def Plan(self, request: pb.PlanRequest, _: object) -> pb.PlanReply:
        served = self._shelf.served(request.task, request.policy, request.cell)
        reply = pb.PlanReply(policy=served.id)
        served.plans.answer([request.query], [reply.path])
        return reply

    def PlanBatch(self, request: pb.PlanBatchRequest, _: object) -> pb.PlanBatchReply:
        queries: Sequence[pb.PlanQuery] = request.queries
        if not queries:
            raise VitalError("the batch has no queries")
        if len(queries) > MAX_BATCH:
            message = f"{len(queries)} queries are past the limit of {MAX_BATCH}; send several batches"
            raise StatusError(StatusCode.RESOURCE_EXHAUSTED, message)
        served = self._shelf.served(request.task, request.policy, request.cell)
        reply = pb.PlanBatchReply(policy=served.id)
        served.plans.answer(queries, [reply.paths.add() for _ in range(len(queries))])
        return reply

    def Describe(self, request: pb.DescribeRequest, _: object) -> pb.DescribeReply:
        return describe(self._shelf.served(request.task, request.policy))

    def ListPolicies(self, request: pb.ListPoliciesRequest, _: object) -> pb.ListPoliciesReply:
        reply = pb.ListPoliciesReply(tasks=self._shelf.task_names())
        for item, current in self._shelf.policies():
            reply.policies.add(
                id=item, task=task_of(item), promoted=current.policy == item, name=current.names.get(item)
            )
        return reply
