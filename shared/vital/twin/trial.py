"""One judged run in the full twin, in this process or as a live cell."""

from itertools import count
from typing import Protocol

from vital.arm.timing import TICK
from vital.control.follower import Follower, Supervised
from vital.control.rollout import Clock, Controller, rollout
from vital.twin.full import Twin
from vital.world.goals import Judge
from vital.world.state import Facts
from vital.world.task import Task

SETTLE_TIME = 2.0  # s between the robot's end and the verdict
_TICKS_PER_LOOK = 6


class Witness(Protocol):
    """What knows the truth about a cell."""

    @property
    def task(self) -> Task: ...

    @property
    def collided(self) -> bool: ...

    def facts(self) -> Facts: ...


def run_trial(twin: Twin, controller: Controller, clock: Clock = lambda: None) -> str | None:
    """Run a controller to its end, wait, and read the outcome from physics: a cause of failure, or None."""
    return judged_run(Follower(twin), twin, controller, clock)


def judged_run(cell: Supervised, witness: Witness, controller: Controller, clock: Clock = lambda: None) -> str | None:
    judge = Judge(witness.task.goal, witness.task.shapes)
    needs_history, ticks = judge.needs_history, count(1)

    def watching() -> None:
        if needs_history and next(ticks) % _TICKS_PER_LOOK == 0:
            judge.watch(witness.facts())
        clock()

    if cut_short := rollout(cell, controller, watching):
        return cut_short
    cell.wait(round(SETTLE_TIME / TICK), watching)
    return "robot_collision" if witness.collided else judge.verdict(witness.facts())
