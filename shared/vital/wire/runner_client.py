"""Asking the runner for runs and demonstrations on the live cell. Closing an iterator of outcomes stops the arms."""

from collections.abc import Iterator
from typing import Any, Self

from vital.wire.rpc import Connection
from vital.wire.stack import Stack
from vital.wire.v1 import runner_pb2 as pb
from vital.wire.v1.runner_pb2_grpc import RunnerStub


class RunnerClient:
    """A task is given as its `text`, and a script as JSON."""

    def __init__(self, stack: Stack) -> None:
        self._connection = Connection(stack, "runner")
        self._stub = RunnerStub(self._connection.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.channel.close()

    def run(
        self, task: str, policy: str = "", count: int = 1, seed: int = 0, **options: Any
    ) -> Iterator[pb.RunOutcome]:
        """`options` are the other fields of `RunRequest`."""
        request = pb.RunRequest(task=task, policy=policy, count=count, seed=seed, **options)
        return self._connection.stream(self._stub.Run, request)

    def demonstrate(self, task: str, script: str, count: int, seed: int) -> Iterator[pb.RunOutcome]:
        request = pb.DemonstrateRequest(task=task, script=script, count=count, seed=seed)
        return self._connection.stream(self._stub.Demonstrate, request)
