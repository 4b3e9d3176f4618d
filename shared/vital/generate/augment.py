"""Augmentation: a demonstrated trace turned into a new path between a given start and anchor.

In order: mirroring for the other arm, re-anchoring, a new start point, translation, Gaussian noise, and arc-length
resampling. The tail and the retreat keep their shape and their speed profile; the event itself is never moved.
"""

from dataclasses import dataclass, replace

import numpy as np

from vital.control.attempts import Queries
from vital.generate.traces import Trace
from vital.geometry.curves import arc_length, resample, smoothstep
from vital.geometry.paths import EVENT, GATE, METRES_PER_RADIAN, TRANSIT_PROGRESS, WAYPOINTS, Paths
from vital.geometry.poses import Array, rotation_exp, transform, turn_exp, turn_log

_U = TRANSIT_PROGRESS[: GATE + 1]
_SHORT_CHORD = 0.15  # m; a shorter transit says little about the shape of a longer one
_JOIN_AHEAD = 14  # waypoints past the nearest at which a new start joins the path
# Noise at each waypoint is spread over its neighbours, since an arm cannot follow white noise.
_NOISE_SPREAD = np.exp(-0.5 * (np.subtract.outer(np.arange(WAYPOINTS), np.arange(WAYPOINTS)) / 7.0) ** 2)
_NOISE_SPREAD /= np.linalg.norm(_NOISE_SPREAD, axis=1, keepdims=True)
_MIDWAY = np.sin(np.pi * TRANSIT_PROGRESS) ** 2
_OFF_EVENT = smoothstep(np.abs(np.arange(WAYPOINTS) - EVENT) / 15) * smoothstep(np.arange(WAYPOINTS) / 15)


def _rounding() -> Array:
    """The matrix that rounds off the corners of a transit, and the one at the gate, where an arm would all but stop."""
    inner = np.arange(1, GATE + 3)
    once = np.eye(WAYPOINTS)
    once[inner, inner - 1], once[inner, inner], once[inner, inner + 1] = 0.25, 0.5, 0.25
    return np.linalg.matrix_power(once, 8)


_ROUNDING = _rounding()


@dataclass(frozen=True)
class Variety:
    """How far paths stray from the demonstrations. Lengths are in metres."""

    transit_noise: float = 0.008
    tail_noise: float = 0.001
    translation: float = 0.03
    new_start_share: float = 0.3
    new_start_bounds: float = 0.08


def mirrored(trace: Trace) -> Trace:
    """The trace for the other arm: flipped about the plane in which the gripper faces the anchor."""
    positions, wobble = trace.positions * [1, -1, 1], trace.wobble * [-1, 1, -1]
    if not trace.symmetric:
        # Only the way there is flipped; at the object, left and right matter.
        kept = smoothstep(TRANSIT_PROGRESS)[:, None]
        positions[: GATE + 1] += (trace.positions - positions)[GATE] * kept[: GATE + 1]
        positions[GATE:], wobble = trace.positions[GATE:], wobble + (trace.wobble - wobble) * kept
    return replace(trace, arm=1 - trace.arm, positions=positions, wobble=wobble)


def reanchored(transits: Array, starts: Array) -> Array:
    """Transits (b, 60, 3) that begin at `starts` (b, 3): turned and stretched about the gate, heights kept."""
    flat, start = transits[..., 0] + 1j * transits[..., 1], starts[:, :1] + 1j * starts[:, 1:2]
    old, new = flat[:, -1:] - flat[:, :1], flat[:, -1:] - start
    detour = flat - flat[:, :1] - _U * old
    flat = start + _U * new + detour * new * old.conj() / np.maximum(np.abs(old), _SHORT_CHORD) ** 2
    height = transits[..., 2] + (starts[:, 2:] - transits[:, :1, 2]) * (1 - _U)
    return np.stack([flat.real, flat.imag, height], axis=-1)


def joined(transits: Array, starts: Array) -> Array:
    """Transits (b, 60, 3) entered from new points (b, 3), a little past the waypoint nearest to each."""
    nearest = np.linalg.norm(transits[:, : GATE // 2] - starts[:, None], axis=-1).argmin(axis=1)
    join = nearest + _JOIN_AHEAD
    share = np.minimum(np.arange(GATE + 1) / join[:, None], 1)[..., None]
    line = starts[:, None] + share * (transits[np.arange(len(join)), join] - starts)[:, None]
    entered: Array = line + smoothstep(share) * (transits - line)
    return entered


class Augmenter:
    """Answers the planner with demonstrated paths: varied if there is an `rng`, else the nearest one as it is."""

    def __init__(
        self, traces: list[list[Trace]], rng: np.random.Generator | None, variety: Variety | None = None
    ) -> None:
        self._rng, self._variety = rng, variety or Variety()
        self._counts = np.array([len(group) for group in traces])
        self._firsts = self._counts.cumsum() - self._counts
        by_arm = [[t if t.arm == arm else mirrored(t) for group in traces for t in group] for arm in (0, 1)]
        self._table = np.array(
            [[np.column_stack([t.positions, t.to_turn, t.wobble, t.speeds]) for t in a] for a in by_arm]
        )

    def __call__(self, queries: Queries) -> Paths:
        starts, turns = queries.starts[:, :3, 3], turn_log(queries.starts[:, :3, :3])
        rows = self._table[queries.arms, self._pick(queries)]
        transit = rows[:, : GATE + 1]
        if self._rng is None:
            transit[..., :3] = reanchored(transit[..., :3], starts)
        else:
            self._vary(rows, starts, self._rng)
        turned = transit[..., 3:4] * np.linalg.norm(turns, axis=1)[:, None, None] * METRES_PER_RADIAN
        transit[:] = resample(transit, arc_length(np.concatenate([transit[..., :3], turned], axis=-1)), GATE + 1)
        rows[..., :7] = _ROUNDING @ rows[..., :7]
        rotations = turn_exp(rows[..., 3:4] * turns[:, None]) @ rotation_exp(rows[..., 4:7])
        return Paths(transform(rows[..., :3], rotations), rows[..., 7])

    def _pick(self, queries: Queries) -> Array:
        firsts, counts = self._firsts[queries.subtasks], self._counts[queries.subtasks]
        if self._rng is not None:
            drawn: Array = firsts + self._rng.integers(counts)
            return drawn
        distances = np.linalg.norm(self._table[queries.arms, :, 0, :3] - queries.starts[:, None, :3, 3], axis=-1)
        index = np.arange(distances.shape[1]) - firsts[:, None]
        nearest: Array = np.where((index >= 0) & (index < counts[:, None]), distances, np.inf).argmin(axis=1)
        return nearest

    def _vary(self, rows: Array, starts: Array, rng: np.random.Generator) -> None:
        variety, count = self._variety, len(rows)
        elsewhere = rng.random(count) < variety.new_start_share
        origins = starts + elsewhere[:, None] * rng.uniform(-1, 1, (count, 3)) * variety.new_start_bounds
        transits = reanchored(rows[:, : GATE + 1, :3], origins)
        transits[elsewhere] = joined(transits[elsewhere], starts[elsewhere])
        rows[:, : GATE + 1, :3] = transits
        rows[..., :3] += _MIDWAY[:, None] * rng.uniform(-1, 1, (count, 1, 3)) * variety.translation
        deviation = variety.transit_noise * _MIDWAY + variety.tail_noise * _OFF_EVENT
        rows[..., :3] += deviation[:, None] * (_NOISE_SPREAD @ rng.normal(size=(count, WAYPOINTS, 3)))
