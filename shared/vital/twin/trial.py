"""One judged run in the full twin."""

from vital.arm.timing import TICK
from vital.control.rollout import Clock, Controller, rollout
from vital.twin.full import Twin
from vital.world.goals import Judge
from vital.world.state import Command, Observation

SETTLE_TIME = 2.0  # s between the robot's end and the verdict
_TICKS_PER_LOOK = 6


def run_trial(twin: Twin, controller: Controller, clock: Clock = lambda: None) -> str | None:
    """Run a controller to its end, wait, and read the outcome from physics: a cause of failure, or None."""
    judge = Judge(twin.task.goal, twin.task.shapes)
    last = Command.rest(twin.observe().joints)

    def remembering(observation: Observation) -> Command | None:
        nonlocal last
        command = controller(observation)
        last = command or last
        return command

    needs_history = judge.needs_history

    def watching() -> None:
        if needs_history and round(twin.time / TICK) % _TICKS_PER_LOOK == 0:
            judge.watch(twin.facts())
        clock()

    if cut_short := rollout(twin, remembering, watching):
        return cut_short
    for _ in range(round(SETTLE_TIME / TICK)):
        twin.drive(last.joints[-1], last.widths[-1], last.forces)
        watching()
    return "robot_collision" if twin.collided else judge.verdict(twin.facts())
