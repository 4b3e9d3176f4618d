"""A policy in the course of one run."""

from vital.control.memory import Memory
from vital.policy.executor import Executor
from vital.world.state import Command, Observation


class Run:
    """A controller that keeps the executor's memory, and notes the arm of each pick."""

    def __init__(self, executor: Executor) -> None:
        self._executor, self.memory = executor, Memory()
        self.picks: list[int] = []
        self._holding: set[int] = set()

    def __call__(self, observation: Observation) -> Command | None:
        command, self.memory = self._executor.step(observation, self.memory)
        grips = self.memory.belief.grips if self.memory.belief else ()
        holding = {arm for arm, grip in enumerate(grips) if grip}
        self.picks, self._holding = self.picks + sorted(holding - self._holding), holding
        return command

    def interrupt(self) -> None:
        self.memory = self.memory.interrupted()

    def cause(self, failure: str | None) -> str | None:
        return telling_cause(failure, self.memory.gave_up)


def telling_cause(failure: str | None, gave_up: str | None) -> str | None:
    """With nothing knocked over or hit, the executor's own reason says more than the unmet goal."""
    return failure if failure in (None, "toppled", "robot_collision") else gave_up or failure
