"""The one loop that moves a cell: for demonstrations, audits, evaluation and live runs alike."""

from collections.abc import Callable

from vital.control.follower import Clock, Follower, Robot, Supervised
from vital.control.supervisor import RefusedError
from vital.world.state import Command, Observation

__all__ = ["TIME_LIMIT", "Clock", "Controller", "Robot", "rollout"]

TIME_LIMIT = 600.0  # s of the cell's time

Controller = Callable[[Observation], Command | None]


def rollout(robot: Robot | Supervised, controller: Controller, clock: Clock = lambda: None) -> str | None:
    """Run until the controller has no more to command, and brake. Gives the cause if the run was cut short.

    To learn why a command was refused, pass a `Follower` of the robot and read its `refusal`.
    """
    cell = robot if isinstance(robot, Supervised) else Follower(robot)
    cause = _follow(cell, controller, clock)
    cell.come_to_rest(clock)
    return cause


def _follow(cell: Supervised, controller: Controller, clock: Clock) -> str | None:
    while (observation := cell.observe()).time < TIME_LIMIT:
        if (command := controller(observation)) is None:
            return None
        try:
            cell.follow(command, clock)
        except RefusedError as error:
            cell.refusal = str(error)
            return "refused"
    return "timeout"
