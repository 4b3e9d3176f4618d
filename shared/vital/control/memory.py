"""What the executor carries from one step to the next."""

from dataclasses import dataclass

from vital.control.agenda import Finished
from vital.control.motion import Event
from vital.geometry.poses import Array


@dataclass(frozen=True)
class Intent:
    """The subtask under way."""

    event: Event
    subtask: int  # -1 for a park
    arm: int
    role: str
    anchor: Array  # world_from_anchor


@dataclass(frozen=True)
class Memory:
    """What cannot be seen by looking."""

    history: Finished = frozenset()  # strikes made, and stages that the objects have since left
    moves_done: int = 0  # marks passed on the way to the condition in hand
    grasps: int = 0
    flipped: bool = False  # the last motion bent a wrist the other way; the next must not undo it
    gave_up: str | None = None
    intent: Intent | None = None
