"""A demonstrated path made ready for reuse: cleaned, fitted with a polynomial, and resampled by arc length."""

from dataclasses import dataclass, fields

import numpy as np

from vital.episodes.segments import REACH
from vital.geometry.curves import arc_length, fit_polynomial, resample, smoothstep
from vital.geometry.paths import EVENT, GATE, METRES_PER_RADIAN, SLOWEST, WAYPOINTS, step_lengths
from vital.geometry.poses import Array, rotation_log, turn_exp, turn_log

_DEGREE = 7
_STILL = 0.004  # m; motion within this is tremor or a pause
_SHORT_TURN = 0.3  # rad; a smaller turn says little about when to turn
_TO_METRES = np.array([1, 1, 1, *[METRES_PER_RADIAN] * 3])


@dataclass(frozen=True)
class Trace:
    """A path of `vital.geometry.paths`, with its turning taken apart so that it can begin from any orientation."""

    arm: int
    anchor: Array  # world_from_anchor, where it was shown
    turn: Array  # (3,) its orientation at the start, as `turn_log` gives it
    positions: Array  # (100, 3) in the anchor's frame
    to_turn: Array  # (100,) the share of the turn from start to anchor that is still to be made
    wobble: Array  # (100, 3) the rest of the orientation, as rotation vectors
    speeds: Array  # (100,)
    symmetric: bool  # whether the tail and the retreat still work when mirrored


def trace_of(
    frames: Array, times: Array, at: int, arm: int, anchor: Array, *, backs_out: bool, symmetric: bool
) -> Trace:
    """From anchor_from_moving (k, 4, 4) with its event at index `at`.

    If the operator did not move off after the event and `backs_out` is set, the retreat is the tail in reverse.
    """
    steps = step_lengths(frames) / np.diff(times)
    speeds = np.r_[steps[0], (steps[1:] + steps[:-1]) / 2, steps[-1]]
    away = np.linalg.norm(frames[: at + 1, :3, 3] - frames[at, :3, 3], axis=1)
    # The tail is the last approach, and the transit ends at the first: a missed grasp between them is cut out.
    gate = int(np.flatnonzero(away > REACH)[-1]) if away.max() > REACH else 0
    first_near = int((away <= REACH).argmax())
    before = np.unique(np.r_[np.arange(min(first_near, gate)), gate])

    turns = turn_log(frames[:, :3, :3])
    turns[at::-1, 2] = np.unwrap(turns[at::-1, 2])
    samples = np.column_stack([frames[:, :3, 3], turns, speeds])

    transit = fit_polynomial(_evenly(samples[before], GATE + 1), _DEGREE)
    tail = _evenly(_without_retries(samples[gate : at + 1]), EVENT - GATE + 1)
    retreat = _evenly(samples[at:], WAYPOINTS - EVENT)
    if backs_out and np.linalg.norm(retreat[-1, :3] - retreat[0, :3]) < REACH / 4:
        retreat = tail[::-1]
    path = np.concatenate([transit, _smoothed(tail)[1:], _smoothed(retreat)[1:]])

    whole_turn = path[0, 3:6]
    prior = _SHORT_TURN**2 * (1 - smoothstep(np.arange(WAYPOINTS) / GATE))
    to_turn = (path[:, 3:6] @ whole_turn + prior) / (whole_turn @ whole_turn + _SHORT_TURN**2)
    to_turn = to_turn.clip(0, 1) * smoothstep((GATE - np.arange(WAYPOINTS)) / 8)
    wobble = rotation_log(turn_exp(np.outer(to_turn, whole_turn)).swapaxes(1, 2) @ turn_exp(path[:, 3:6]))
    return Trace(arm, anchor, whole_turn, path[:, :3], to_turn, wobble, np.maximum(path[:, 6], SLOWEST), symmetric)


def traces_to_arrays(traces: list[list[Trace]]) -> dict[str, Array]:
    flat = [trace for group in traces for trace in group]
    arrays = {
        f"traces.{field.name}": np.array([getattr(trace, field.name) for trace in flat]) for field in fields(Trace)
    }
    return arrays | {"traces.counts": np.array([len(group) for group in traces])}


def traces_from_arrays(arrays: dict[str, Array]) -> list[list[Trace]]:
    flat = (Trace(*row) for row in zip(*(arrays[f"traces.{field.name}"] for field in fields(Trace)), strict=True))
    return [[next(flat) for _ in range(count)] for count in arrays["traces.counts"]]


def _without_retries(tail: Array) -> Array:
    """If the tool backed off a little and came again, only the way in and the last try are kept."""
    away = np.linalg.norm((tail[:, :6] - tail[-1, :6]) * _TO_METRES, axis=1)
    backed_off = np.flatnonzero(away > np.minimum.accumulate(away) + 5 * _STILL)
    if not len(backed_off):
        return tail
    last_try = int(backed_off[away[backed_off].argmax()])
    return np.concatenate([tail[: int((away <= away[last_try]).argmax())], tail[last_try:]])


def _evenly(samples: Array, count: int) -> Array:
    """Samples (k, 7) at even steps of arc length, with pauses left out."""
    points = samples[:, :6] * _TO_METRES
    kept = [len(samples) - 1]
    for i in range(len(samples) - 2, 0, -1):
        if min(np.linalg.norm(points[i] - points[kept[-1]]), np.linalg.norm(points[i] - points[0])) > _STILL:
            kept.append(i)
    order = [0, *reversed(kept)]
    even: Array = resample(samples[order][None], arc_length(points[order])[None], count)[0]
    return even


def _smoothed(samples: Array) -> Array:
    """Tremor taken out of the pose. The ends and the speed profile stay as they were shown."""
    samples = samples.copy()
    for _ in range(4):
        samples[1:-1, :6] = (samples[:-2, :6] + 2 * samples[1:-1, :6] + samples[2:, :6]) / 4
    return samples
