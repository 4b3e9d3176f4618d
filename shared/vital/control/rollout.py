"""The one loop that moves a cell: for demonstrations, audits and evaluation alike."""

from collections.abc import Callable
from typing import Protocol

from vital.control.supervisor import RefusedError, Supervisor
from vital.geometry.poses import Array
from vital.world.cell import Cell
from vital.world.state import Command, Observation

TIME_LIMIT = 600.0  # s of the cell's time

Controller = Callable[[Observation], Command | None]
Clock = Callable[[], None]  # called after every tick: to pace the loop, or to take a sample


class Robot(Protocol):
    """A cell that can be observed and driven."""

    @property
    def cell(self) -> Cell: ...

    def observe(self) -> Observation: ...

    def drive(self, joints: Array, widths: Array, forces: Array) -> None:
        """Head for these targets over one tick."""


def rollout(robot: Robot, controller: Controller, clock: Clock = lambda: None) -> str | None:
    """Run until the controller has no more to command. Gives the cause if the run was cut short."""
    supervisor = Supervisor(robot.cell)
    while (observation := robot.observe()).time < TIME_LIMIT:
        if (command := controller(observation)) is None:
            return None
        try:
            supervisor.admit(command, observation)
        except RefusedError:
            return "refused"
        ticks = slice(command.look_after)
        for joints, widths in zip(command.joints[ticks], command.widths[ticks], strict=True):
            robot.drive(joints, widths, command.forces)
            clock()
    return "timeout"
