"""Goals: conditions composed with `all`, `any` and `in_order`, and progress toward them over an episode."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from math import inf, prod
from typing import Annotated, Self

from pydantic import Field, model_validator

from vital.world.conditions import PLACEMENTS, At, Condition, Held, Inside, On, Released, Shapes, Struck, Upright
from vital.world.spec import Spec
from vital.world.state import Facts

MAX_WAYS = 64
MAX_CONDITIONS = 64
ACTIONS = (*PLACEMENTS, Struck, Held)

Goals = Annotated[tuple["Goal", ...], Field(min_length=1, max_length=MAX_CONDITIONS)]


@dataclass(frozen=True)
class Step:
    """A condition in one way of reaching a goal."""

    condition: Condition
    after: tuple[Condition, ...] = ()
    lasting: bool = True  # false when a later stage undoes it


Way = tuple[Step, ...]


class Goal(Spec):
    all: Goals | None = None
    any: Goals | None = None
    in_order: Goals | None = None
    on: On | None = None
    inside: Inside | None = None
    at: At | None = None
    struck: Struck | None = None
    upright: Upright | None = None
    held: Held | None = None
    released: Released | None = None

    @model_validator(mode="after")
    def _one_key(self) -> Self:
        if len(self._given()) != 1:
            raise ValueError(f"a goal needs exactly one of {', '.join(Goal.model_fields)}; list several under `all`")
        if len(self.ways) > MAX_WAYS or len(self.conditions) > MAX_CONDITIONS:
            raise ValueError(f"a goal may have at most {MAX_CONDITIONS} conditions and {MAX_WAYS} alternatives")
        return self

    def _given(self) -> list[object]:
        return [value for key in Goal.model_fields if (value := getattr(self, key)) is not None]

    @cached_property
    def ways(self) -> list[Way]:
        """The goal as alternatives, each a flat list of steps."""
        (given,) = self._given()
        if isinstance(given, Condition):
            return [(Step(given),)]
        if self.any:
            return [way for goal in self.any for way in goal.ways]
        parts = [goal.ways for goal in self.all or self.in_order or ()]
        if prod(map(len, parts)) > MAX_WAYS:
            raise ValueError(f"a goal may have at most {MAX_WAYS} alternatives")
        return [tuple(_chain(stages)) if self.in_order else sum(stages, ()) for stages in product(*parts)]

    @cached_property
    def conditions(self) -> list[Condition]:
        return list(dict.fromkeys(step.condition for way in self.ways for step in way))

    @cached_property
    def kept_in_hand(self) -> set[str]:
        """The roles that are to be held at the end."""
        steps = [step for way in self.ways for step in way]
        return {step.condition.subject for step in steps if step.lasting and isinstance(step.condition, Held)}


def _chain(given: tuple[Way, ...]) -> Iterator[Step]:
    stages: list[Way] = []
    for stage in given:
        seen = {step.condition for way in stages for step in way}
        pairs = {(c.subject, c.anchor) for c in seen if isinstance(c, Struck)}
        if any(isinstance(c := step.condition, Struck) and (c.subject, c.anchor) in pairs for step in stage):
            raise ValueError("only a tool's first touch of a target is judged, so `struck` cannot be asked for twice")
        again: dict[Condition, Condition] = {
            c: c.model_copy(update={"repeat": len(seen)}) for c in seen if isinstance(c, PLACEMENTS)
        }
        stages.append(
            tuple(
                Step(again.get(s.condition, s.condition), tuple(again.get(c, c) for c in s.after), s.lasting)
                for s in stage
            )
        )
    for i, stage in enumerate(stages):
        earlier = tuple(step.condition for way in stages[:i] for step in way if isinstance(step.condition, ACTIONS))
        later = [step.condition for way in stages[i + 1 :] for step in way]
        for step in stage:
            lasting = step.lasting and not any(_ends(condition, step.condition) for condition in later)
            yield replace(step, after=step.after + earlier, lasting=lasting)


def _ends(later: Condition, earlier: Condition) -> bool:
    """Whether reaching a later condition may undo an earlier one. Letting go undoes holding, and nothing else."""
    undoes = isinstance(later, ACTIONS) or (isinstance(later, Released) and isinstance(earlier, Held))
    return undoes and later.subject == earlier.subject


@dataclass
class Judge:
    """Watches an episode and says whether it reached the goal."""

    goal: Goal
    shapes: Shapes
    tightness: float = 1.0
    _first: dict[Condition, int] = field(default_factory=dict)  # when each condition first became true
    _latest: dict[Condition, int] = field(default_factory=dict)  # and when it last did
    _failures: dict[Condition, str | None] = field(default_factory=dict)
    _standing: set[Condition] = field(default_factory=set)
    _looks: int = 0

    @property
    def needs_history(self) -> bool:
        return any(step.after or not step.lasting for way in self.goal.ways for step in way)

    def watch(self, facts: Facts) -> None:
        self._looks += 1
        for condition in self.goal.conditions:
            failure = condition.failure(facts, self.shapes, self.tightness)
            if isinstance(condition, PLACEMENTS) and condition.subject in facts.moving:
                failure = failure or "still_moving"
            # An object that was only nudged has not been placed again.
            if failure not in (None, "still_moving"):
                self._standing.discard(condition)
            elif failure is None and condition not in self._standing:
                self._standing.add(condition)
                self._first.setdefault(condition, self._looks)
                self._latest[condition] = self._looks
            self._failures[condition] = failure

    def verdict(self, facts: Facts) -> str | None:
        """Why the episode that ended with these facts failed, by the way that came nearest; None on success."""
        self.watch(facts)
        causes = [[cause for step in way if (cause := self._cause(step))] for way in self.goal.ways]
        nearest = min(causes, key=lambda found: (len(found), not {"not_on_target", "not_nested"}.isdisjoint(found)))
        return "toppled" if "toppled" in nearest else next(iter(nearest), None)

    def _cause(self, step: Step) -> str | None:
        condition = step.condition
        if self._failures[condition] and (step.lasting or condition not in self._first):
            return self._failures[condition]
        late = any(self._first.get(earlier, inf) > self._latest[condition] for earlier in step.after)
        return "out_of_order" if late and isinstance(condition, ACTIONS) else None
