"""Time scaling: the fastest way along a joint path within the limits, never faster than wanted.

A path's length is measured by the joint that moves most, so its speed bounds every joint's.
"""

import numpy as np

from vital.geometry.poses import Array

TICK = 1 / 60  # s between joint targets

# Shares of the acceleration limit. A tick can meet a change of speed and a bend on each side of it.
_ALONG, _BEND = 0.55, 0.2


def step_sizes(joints: Array) -> Array:
    """The length (..., k - 1) of each step of joint paths (..., k, 6)."""
    sizes: Array = np.maximum(_largest(np.diff(joints, axis=-2)), 1e-9)
    return sizes


def scale(joints: Array, wanted: Array, max_speed: float, max_acceleration: float) -> Array:
    """Speeds (b, k) along paths (b, k, 6) that start and end at rest and stay at or under `wanted` (b, k)."""
    steps = step_sizes(joints)
    bend = _largest(np.diff(np.diff(joints, axis=1) / steps[..., None], axis=1)) + 1e-9
    sideways = _BEND * max_acceleration / bend
    squared = np.minimum(wanted, max_speed) ** 2
    # A bend is taken within one tick, however far apart its neighbours are.
    bend_limit = np.minimum(sideways * np.minimum(steps[:, 1:], steps[:, :-1]), (sideways * TICK) ** 2)
    squared[:, 1:-1] = np.minimum(squared[:, 1:-1], bend_limit)
    squared[:, [0, -1]] = 0
    # v² may change by 2·a·s over a length s, so the bound at each point is a running minimum from either end.
    gain = np.pad(2 * _ALONG * max_acceleration * steps.cumsum(axis=1), ((0, 0), (1, 0)))
    speeding_up = np.minimum.accumulate(squared - gain, axis=1) + gain
    slowing_down = np.minimum.accumulate((squared + gain)[:, ::-1], axis=1)[:, ::-1] - gain
    speeds: Array = np.sqrt(np.maximum(np.minimum(speeding_up, slowing_down), 0))
    return speeds


def at_ticks(joints: Array, speeds: Array) -> Array:
    """Joint targets (n, 6), one a tick, along a scaled path (k, 6). The first is one tick in; the last is its end."""
    steps = step_sizes(joints)
    durations = 2 * steps / np.maximum(speeds[1:] + speeds[:-1], 1e-4)
    ends = durations.cumsum()
    times = np.minimum(np.arange(1, np.ceil(ends[-1] / TICK) + 1) * TICK, ends[-1])
    i = np.searchsorted(ends, times)
    t = 1 - (ends[i] - times) / durations[i]
    # Acceleration is constant within a step, so the share of it covered is quadratic in time.
    early = 2 * speeds[i] / np.maximum(speeds[i] + speeds[i + 1], 1e-4)
    covered = t * (early + t * (1 - early))
    targets: Array = joints[i] + covered[:, None] * (joints[i + 1] - joints[i])
    return targets


def braking(recent: Array, max_acceleration: float) -> Array:
    """Targets (n, ...) that follow the last two (2, ...) and slow to rest along a straight line in joint space."""
    step = recent[1] - recent[0]
    ticks = int(np.abs(step).max() / (0.9 * max_acceleration * TICK**2)) + 1
    targets: Array = recent[1] + np.multiply.outer(np.linspace(1, 0, ticks + 1)[1:].cumsum(), step)
    return targets


def run_up(rest: Array, recent: Array, max_speed: float, max_acceleration: float) -> Array:
    """Targets (n, ...) from `rest` that end with the `recent` two (2, ...), to go on with a path that broke off."""
    for ticks in (4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048):
        times = np.arange(ticks + 1) / ticks
        powers = np.column_stack([times**2, times**3])
        targets: Array = rest + np.tensordot(powers @ np.linalg.inv(powers[-2:]), recent - rest, 1)
        steps = np.abs(np.diff(targets, axis=0)).max() / TICK
        changes = np.abs(np.diff(targets, 2, axis=0, prepend=rest[None])).max() / TICK**2
        if steps <= max_speed and changes <= 0.9 * max_acceleration:
            break
    targets[-2:] = recent
    return targets


def _largest(steps: Array) -> Array:
    largest: Array = np.abs(np.moveaxis(steps, -1, 0), order="C").max(axis=0)
    return largest
