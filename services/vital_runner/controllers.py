"""What steers a live run: a policy behind the policy server, an operator's hands, or both."""

from collections import deque

import numpy as np
from msgspec.structs import replace

from vital.arm.timing import TICK
from vital.control.blending import Blender, Corrector, Outlook
from vital.control.retarget import Hands, Retargeter
from vital.episodes.convert import pose_list
from vital.episodes.messages import OperatorHands
from vital.geometry.poses import to_pose
from vital.twin.demonstrate import Operator
from vital.wire import topics
from vital.wire.bus import Publisher
from vital.wire.policy_client import PolicyClient
from vital.wire.remote_cell import RemoteCell
from vital.world.state import LEAD, Command, Observation
from vital.world.task import Task
from vital_runner.takes import Take

_MEANT = 0.002  # m; a hand that is only held still nudges by less


class PolicyController:
    """A `Pilot` that asks `Act`."""

    def __init__(self, client: PolicyClient, cell: RemoteCell, task: Task, policy: str, *, open_loop: bool) -> None:
        self._client, self._cell, self._task, self._policy, self._open_loop = client, cell, task, policy, open_loop
        self._memory = self._offered = b""  # that goes with the command under way, and with the last one given
        self._interrupted = False
        self.gave_up: str | None = None

    def __call__(self, seen: Observation) -> Command | None:
        if not self._cell.turned_down:
            self._memory = self._offered
        step = self._client.act(
            self._task.text,
            seen.joints,
            seen.widths,
            seen.holding,
            {role: to_pose(pose) for role, pose in seen.poses.items()},
            self._memory,
            time=seen.time,
            policy=self._policy,
            open_loop=self._open_loop,
            interrupted=self._interrupted,
        )
        self._offered, self.gave_up, self._interrupted = step.memory, step.gave_up, False
        return Command(step.joints, step.widths, step.forces, step.look_after) if step.running else None

    def interrupt(self) -> None:
        self._interrupted = True


class HandsFeed:
    """Its `clock` publishes each frame of hands as the arms carry it out."""

    def __init__(self, cell: RemoteCell, publisher: Publisher) -> None:
        self._cell, self._publisher = cell, publisher
        self._waiting: deque[tuple[int, OperatorHands]] = deque()  # with the tick at which each begins

    def add(self, seen: Observation, frame: OperatorHands) -> None:
        self._waiting.append((round(seen.time / TICK), frame))

    def clock(self) -> None:
        while self._waiting and self._waiting[0][0] < self._cell.tick:
            self._publisher.publish(topics.HANDS, replace(self._waiting.popleft()[1], time=self._cell.time - TICK))


class HandsController:
    """A `Controller` that retargets the hands of an operator, who sees the true scene as a person would."""

    def __init__(self, task: Task, operator: Operator, cell: RemoteCell, publisher: Publisher) -> None:
        self._task, self._operator, self._cell = task, operator, cell
        self._retargeter: Retargeter | None = None
        self.feed, self.has_gripped = HandsFeed(cell, publisher), False

    def __call__(self, seen: Observation) -> Command | None:
        if (hands := self._operator(self._cell.truth())) is None:
            return None
        self._retargeter = self._retargeter or Retargeter(self._task, seen, hands)
        command = self._retargeter.command(seen, hands)
        self.has_gripped |= bool(self._retargeter.closed.any())
        self.feed.add(seen, _frame(hands, command))
        return command


class CorrectedController:
    """A `Controller` that blends a person's corrections into a policy, and marks the take once they step in."""

    def __init__(
        self, task: Task, pilot: PolicyController, person: Corrector, take: Take, publisher: Publisher
    ) -> None:
        self._person, self._take, self._idle = person, take, False
        self._blender = Blender(task, _Unhurried(pilot), self._ask_person)
        self.feed = HandsFeed(take.cell, publisher)

    def __call__(self, seen: Observation) -> Command | None:
        blender = self._blender
        if (command := blender(seen)) and blender.hands:
            labels = {"source": blender.source, "residual": blender.residual.tolist(), "idle": self._idle}
            self.feed.add(seen, replace(_frame(blender.hands, command), **labels))
            nudged = bool(np.linalg.norm(blender.residual, axis=1).max() > _MEANT)
            self._take.corrected |= nudged or blender.source == "human"
        return command

    def _ask_person(self, seen: Observation, outlook: Outlook) -> Hands | None:
        self._idle = outlook.idle
        return self._person(seen, outlook)


class _Unhurried:
    """A blend is asked ahead of the arms. A rest after each subtask lets them arrive before the next is planned."""

    def __init__(self, pilot: PolicyController) -> None:
        self._pilot, self.interrupt = pilot, pilot.interrupt

    def __call__(self, observation: Observation) -> Command | None:
        command = self._pilot(observation)
        if command is None or command.look_after != (count := len(command.joints)):
            return command
        rows = np.arange(count + LEAD).clip(max=count - 1)
        return Command(command.joints[rows], command.widths[rows], command.forces)


def _frame(hands: Hands, command: Command) -> OperatorHands:
    return OperatorHands(pose_list(hands.poses), (command.widths[-1] == 0).tolist(), hands.mark.tolist())
