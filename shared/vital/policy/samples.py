"""A dataset's episodes as training samples, split by episode."""

import numpy as np

from vital.control.attempts import Queries
from vital.generate.validate import Candidate
from vital.geometry.paths import Paths
from vital.geometry.poses import Array, invert
from vital.world.cell import Cell

SPLITS = ("train", "validation", "test")


def split_episodes(count: int, seed: int) -> Array:
    """For each episode, its index in `SPLITS`: 70, 15 and 15 per cent, at random."""
    held_out = max(1, round(0.15 * count))
    return np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [count - 2 * held_out, held_out, held_out]))


def samples_of(cell: Cell, episodes: list[Candidate]) -> tuple[Queries, Paths, Array]:
    """One sample for each subtask: what was asked, the path that passed validation, and the index of its episode."""
    rows = [(i, motion) for i, episode in enumerate(episodes) for motion in episode.motions if motion.event != "park"]
    motions = [motion for _, motion in rows]
    anchors, arms = np.array([m.anchor for m in motions]), np.array([m.arm for m in motions])
    joints = np.array([m.joints for m in motions])
    tools = np.empty((*joints.shape[:2], 4, 4))
    for arm in np.unique(arms):
        tools[arms == arm] = cell.tcp(arm, joints[arms == arm])
    frames = invert(anchors)[:, None] @ tools @ invert(np.array([m.moving_from_tcp for m in motions]))[:, None]
    queries = Queries(np.array([m.subtask for m in motions]), arms, frames[:, 0], anchors)
    return queries, Paths(frames, np.array([m.pace for m in motions])), np.array([i for i, _ in rows])
