"""What steers a live run: a policy behind the policy server, or an operator's hands."""

from collections import deque

from msgspec.structs import replace

from vital.arm.timing import TICK
from vital.control.retarget import Retargeter
from vital.episodes.convert import pose_list
from vital.episodes.messages import OperatorHands
from vital.geometry.poses import to_pose
from vital.twin.demonstrate import Operator
from vital.wire import topics
from vital.wire.bus import Publisher
from vital.wire.policy_client import PolicyClient
from vital.wire.remote_cell import RemoteCell
from vital.world.state import Command, Observation


class PolicyController:
    """A `Controller` that asks `Act`."""

    def __init__(self, client: PolicyClient, cell: RemoteCell, policy: str, *, open_loop: bool) -> None:
        self._client, self._cell, self._policy, self._open_loop = client, cell, policy, open_loop
        self._memory = self._offered = b""  # that goes with the command under way, and with the last one given
        self.gave_up: str | None = None

    def __call__(self, seen: Observation) -> Command | None:
        if not self._cell.turned_down:
            self._memory = self._offered
        step = self._client.act(
            self._cell.task.text,
            seen.joints,
            seen.widths,
            seen.holding,
            {role: to_pose(pose) for role, pose in seen.poses.items()},
            self._memory,
            time=seen.time,
            policy=self._policy,
            open_loop=self._open_loop,
        )
        self._offered, self.gave_up = step.memory, step.gave_up
        return Command(step.joints, step.widths, step.forces, step.look_after) if step.running else None


class HandsController:
    """A `Controller` that retargets an operator's hands. Its `clock` publishes each frame as the arms carry it out."""

    def __init__(self, operator: Operator, cell: RemoteCell, publisher: Publisher) -> None:
        self._operator, self._cell, self._publisher = operator, cell, publisher
        self._retargeter: Retargeter | None = None
        self._waiting: deque[tuple[int, OperatorHands]] = deque()  # with the tick at which each begins
        self.has_gripped = False

    def __call__(self, seen: Observation) -> Command | None:
        if (hands := self._operator(seen)) is None:
            return None
        self._retargeter = self._retargeter or Retargeter(self._cell.task, seen, hands)
        command, closed = self._retargeter.command(seen, hands), self._retargeter.closed.tolist()
        self.has_gripped |= any(closed)
        frame = OperatorHands(pose_list(hands.poses), closed, hands.mark.tolist())
        self._waiting.append((round(seen.time / TICK), frame))
        return command

    def clock(self) -> None:
        while self._waiting and self._waiting[0][0] < self._cell.tick:
            self._publisher.publish(topics.HANDS, replace(self._waiting.popleft()[1], time=self._cell.time - TICK))
