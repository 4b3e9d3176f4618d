"""Which of a goal's conditions to work on next."""

from vital.world.conditions import PLACEMENTS, Condition, Held, Released, Struck
from vital.world.goals import ACTIONS, Way
from vital.world.state import Facts
from vital.world.task import Task

Finished = frozenset[Condition]


def finished_in(task: Task, facts: Facts, history: Finished) -> tuple[Finished, Finished]:
    """The conditions that need no more work, and those among them that a later look could not tell: the new history."""
    steps = [step for way in task.goal.ways for step in way if isinstance(step.condition, ACTIONS)]
    holding = {step.condition for step in steps if step.condition.failure(facts, task.shapes) is None}
    finished = set(history)
    for step in steps:
        if step.condition in holding and finished.issuperset(step.after):
            finished.add(step.condition)
    passing = {step.condition for step in steps if not step.lasting}
    return frozenset(finished), history | (finished & passing)


def most_actions(task: Task) -> int:
    """How many conditions take a motion, along the longest way."""
    return max(len(_unfinished(way, frozenset())) for way in task.goal.ways)


def next_conditions(task: Task, finished: Finished, in_hand: list[str]) -> list[Condition]:
    """What can be worked on now, along the ways with least left to do. An object in hand comes first."""
    least = min(len(_unfinished(way, finished)) for way in task.goal.ways)
    ways = [way for way in task.goal.ways if len(_unfinished(way, finished)) == least]
    ready = list(dict.fromkeys(condition for way in ways for condition in _ready(way, finished)))
    for role in in_hand:
        if with_it := [condition for condition in ready if condition.subject == role]:
            return with_it
        lasting = {(step.condition.kind, step.condition.subject) for step in ways[0] if step.lasting}
        if (Released.kind, role) in lasting or (ready and (Held.kind, role) not in lasting):
            return [Released(object=role)]
    return ready


def _unfinished(way: Way, finished: Finished) -> list[Condition]:
    return [step.condition for step in way if isinstance(step.condition, ACTIONS) and step.condition not in finished]


def _ready(way: Way, finished: Finished) -> list[Condition]:
    left = _unfinished(way, finished)
    ready = [step.condition for step in way if step.condition in left and finished.issuperset(step.after)]
    # Nothing is put on an object that has yet to move, and a tool is used before it is put away or just held.
    to_move = {condition.subject for condition in ready if isinstance(condition, PLACEMENTS)}
    to_use = {condition.subject for condition in ready if isinstance(condition, Struck)}
    free = [c for c in ready if c.anchor not in to_move and (isinstance(c, Struck) or c.subject not in to_use)]
    return [condition for condition in free if not isinstance(condition, Held)] or free or ready
