"""The scripted operator discards a take that fails, and starts again on a new scene."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from vital.errors import VitalError, tally
from vital.twin.gap import as_it_is
from vital.twin.operator import ScriptedOperator
from vital.twin.script import Script
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Scene
from vital.world.task import Task

_TAKES = 10  # scenes tried for one demonstration

T = TypeVar("T")


class NoGoodTakeError(VitalError):
    """Every take of one demonstration failed."""


def first_good_take(
    task: Task,
    script: Script,
    seed: int,
    turn: int,
    perform: Callable[[Scene, ScriptedOperator], tuple[T, str | None]],
) -> T:
    """`perform` gives a take and its cause of failure. The operator knows the objects' true sizes, as a person does."""
    rng, causes = stream(Purpose.DEMONSTRATION, seed, turn), Counter[str]()
    for _ in range(_TAKES):
        scene = draw_scene(task, rng)
        operator = ScriptedOperator(as_it_is(task, scene), script, turn, rng)
        take, failure = perform(scene, operator)
        if not failure:
            return take
        causes[operator.gave_up or failure] += 1
    raise NoGoodTakeError(
        f"the scripted operator failed {task.name} {_TAKES} times in a row ({tally(causes)}); "
        "see `vital tasks check`, or show it another grasp with --script"
    )
