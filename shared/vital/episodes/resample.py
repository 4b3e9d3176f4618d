"""Topics that ran at their own rates, lined up on the cell's clock into about 30 frames a second."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Generic

import numpy as np
from msgspec.structs import replace

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.control.source import Source
from vital.episodes.frames import Moment
from vital.episodes.messages import (
    AppliedCommand,
    M,
    Message,
    Objects,
    OperatorHands,
    RobotState,
    SceneFacts,
)

_PERIOD = 1 / 30
_GRAIN = TICK / 2  # of the states and commands that a fast arm sends in this time, the last is kept
_STALE_S = 0.5  # after which objects count as hidden
_RESET_S = 0.5  # a clock that steps back by more belongs to another scene
_SAME_S = 1e-6
_SHUT = 0.001  # m; a gripper that is told less is closing


class _Track(Generic[M]):
    """One topic's messages of one scene, by time."""

    def __init__(self, messages: list[M]) -> None:
        resets = [i + 1 for i, (one, after) in enumerate(pairwise(messages)) if after.time < one.time - _RESET_S]
        longest = max((messages[a:b] for a, b in pairwise([0, *resets, len(messages)])), key=len)
        self.messages = sorted(longest, key=lambda message: message.time)
        self.times = [message.time for message in self.messages]

    def at(self, time: float, within: float = math.inf) -> M | None:
        i = bisect_right(self.times, time + _SAME_S) - 1
        return self.messages[i] if i >= 0 and time - self.times[i] <= within else None

    def between(self, after: float, until: float) -> list[M]:
        return self.messages[bisect_right(self.times, after + _SAME_S) : bisect_right(self.times, until + _SAME_S)]


def resampled_moments(messages: Iterable[Message], unattended: Source) -> list[Moment]:
    """`unattended` is who drives until hands are published."""
    by_kind = _thinned(messages)
    states: _Track[RobotState] = _Track(by_kind[RobotState])
    if not states.messages:
        return []
    commands, hands, objects, facts = (
        _Track(_on_cell_clock(by_kind[kind], states)) for kind in (AppliedCommand, OperatorHands, Objects, SceneFacts)
    )
    chosen = _frame_states(states, facts if facts.messages else objects)
    times = [-math.inf, *(state.time for state in chosen), chosen[-1].time + TICK]
    moments = []
    for state, before, after in zip(chosen, times, times[2:], strict=False):
        time, arms = state.time, range(len(state.joints))
        told = [
            commands.at(time + tick * TICK)
            or AppliedCommand(state.joints, state.widths, [gripper.MIN_FORCE for _ in arms])
            for tick in range(max(1, round((after - time) / TICK)))
        ]
        # No hands are published while the arms wait or take a run-up, and whoever drove still does.
        hand = hands.at(time) or OperatorHands(state.tools, state.holding, [], unattended)
        # What reached the grippers counts, since a press is carried out a little later.
        closed = [width < _SHUT for width in told[0].widths] if commands.messages else hand.closed
        marks = [any(pressed.marks[arm] for pressed in hands.between(before, time)) for arm in arms]
        known = facts.at(time) or next(iter(facts.messages), None)
        moments.append(
            Moment(state, objects.at(time, _STALE_S), known, replace(hand, closed=closed, marks=marks), told)
        )
    return moments


def _thinned(messages: Iterable[Message]) -> defaultdict[type, list[Any]]:
    """By type. A message that is not valid is left out, unless it says that no object can be seen."""
    by_kind: defaultdict[type, list[Any]] = defaultdict(list)
    for message in messages:
        if message.valid or isinstance(message, Objects):
            kept = by_kind[type(message)]
            if kept and isinstance(message, RobotState | AppliedCommand) and _grain(kept[-1]) == _grain(message):
                kept.pop()
            kept.append(message)
    return by_kind


def _grain(message: Message) -> int:
    return math.ceil((message.time - _SAME_S) / _GRAIN)


def _on_cell_clock(messages: list[Any], states: _Track[RobotState]) -> list[Any]:
    """A sender that does not know the cell's clock leaves `time` at 0, and is placed by its capture times."""
    if any(message.time for message in messages):
        return messages
    start = states.messages[0].captured
    wall = [state.captured - start for state in states.messages]
    times = np.interp([message.captured - start for message in messages], wall, states.times).tolist()
    return [replace(message, time=time) for message, time in zip(messages, times, strict=True)]


def _frame_states(states: _Track[RobotState], poses: _Track[Any]) -> list[RobotState]:
    """In step with the objects' poses where it can be, so that a held object does not trail its gripper."""
    times, chosen = states.times, [0]
    while (i := chosen[-1]) < len(times) - 1:
        first = min(bisect_left(times, times[i] + 0.7 * _PERIOD), len(times) - 1)
        near = range(first, max(bisect_right(times, times[i] + 1.6 * _PERIOD), first + 1))
        chosen.append(min((not poses.at(times[k], _GRAIN), abs(times[k] - times[i] - _PERIOD), k) for k in near)[2])
    return [states.messages[i] for i in chosen]
