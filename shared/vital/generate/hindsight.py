"""An episode from an inexact cell, gone over again with the executor's own filter."""

from dataclasses import replace

import numpy as np

from vital.control.belief import Belief, updated
from vital.control.retarget import TICKS_PER_FRAME
from vital.control.steering import LOOK
from vital.episodes.episode import Episode
from vital.episodes.segments import Segment, segment
from vital.twin.gap import as_it_is
from vital.world.task import Task


def beliefs_in(episode: Episode) -> list[Belief]:
    """For each frame, what the executor would have believed, knowing nothing of the cell."""
    belief, beliefs = Belief.first(len(episode.task.cell.arms), np.zeros(3)), []
    for i, frame in enumerate(episode.frames):
        if i % (LOOK // TICKS_PER_FRAME) == 0:
            belief = updated(episode.task, belief, frame.observation, {})
        beliefs.append(belief)
    return beliefs


def routines_in(episode: Episode, task: Task) -> list[list[Segment]]:
    """Which goal was reached when is read from the cell's facts, with the objects at their true sizes."""
    return segment(replace(episode, task=as_it_is(episode.task, episode.scene)), task)


def as_believed(episode: Episode) -> Episode:
    """With the filtered poses in place of the true ones, which no real cell has."""
    if episode.task.cell.gap is None:
        return episode
    frames = [
        replace(frame, facts=replace(frame.facts, poses=belief.poses(episode.task, frame.observation.joints)))
        for frame, belief in zip(episode.frames, beliefs_in(episode), strict=True)
    ]
    return replace(episode, frames=frames)
