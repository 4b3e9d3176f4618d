"""What the executor carries from one step to the next."""

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np
import zstandard

from vital.control.belief import Belief
from vital.control.course import Course
from vital.control.intent import Intent
from vital.geometry.poses import Array


@dataclass(frozen=True)
class Memory:
    """What cannot be seen by looking."""

    history: frozenset[int] = frozenset()  # the goal's conditions that were met and since left, and strikes made
    moves_done: int = 0  # marks passed on the way to the condition in hand
    grasps: int = 0
    flipped: bool = False  # the last motion bent a wrist the other way; the next must not undo it
    gave_up: str | None = None
    intent: Intent | None = None  # the subtask under way, or the last one
    belief: Belief | None = None
    course: Course | None = None
    screened: dict[str, Array] = field(default_factory=dict)  # the poses among which the course was found clear
    undo: tuple[frozenset[int], int, int] | None = None  # the first three fields, should the subtask be broken off
    broken_off: int = 0  # subtasks, so far
    resuming: bool = False  # the last subtask was broken off
    patience: int = 0  # looks spent waiting for an object to be seen, or to lie still

    def undone(self) -> "Memory":
        """As if the subtask under way had not been begun."""
        history, moves_done, grasps = self.undo or (self.history, self.moves_done, self.grasps)
        return replace(self, history=history, moves_done=moves_done, grasps=grasps, undo=None)

    def interrupted(self) -> "Memory":
        """After someone else has had the arms. Only the goal's history and the camera's bias still hold."""
        kept = self.undone() if self.course and self.course.event >= 0 else self
        belief = self.belief and self.belief.outdated()
        return Memory(kept.history, kept.moves_done, belief=belief)

    def pack(self) -> bytes:
        """Exact, and compressed: most of a course is an arm and two grippers that stand still."""
        return zstandard.compress(msgspec.msgpack.encode(self, enc_hook=_from_array), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "Memory":
        return msgspec.msgpack.decode(zstandard.decompress(packed), type=cls, dec_hook=_to_array)


def _from_array(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else (value.shape, value.astype(float).tobytes())


def _to_array(_: type, value: Any) -> Array:
    return np.frombuffer(value[1]).reshape(value[0])
