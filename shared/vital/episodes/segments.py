"""Segmentation: a demonstration cut at its gripper commands and marks, with each part's arm, anchor and object."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from vital.episodes.episode import Episode, Frame
from vital.errors import VitalError
from vital.geometry.poses import Array
from vital.world.conditions import PLACEMENTS, Condition, Held, Released, Struck
from vital.world.goals import Judge
from vital.world.shape import nearest_object
from vital.world.task import Task

REACH = 0.12  # m around an event: the approach and the retreat within it belong to the event's anchor

_STRIKE_WINDOW = 1.0  # s between a strike and the mark that belongs to it
_FOLLOW_THROUGH = 0.3  # s after a strike in which the swing turns back
_SETTLING_FRAMES = 30


@dataclass(frozen=True)
class Segment:
    event: Literal["grasp", "mark", "release"]
    arm: int
    role: str  # the object grasped or in hand
    begin: int  # frames: the start, the event, and the end of the retreat
    at: int
    end: int
    secure: int  # a frame near the event in which the object is firmly in hand
    reaches: Condition | None = None
    anchor: str | None = None  # None is the table


def tool_paths(episode: Episode, *, commanded: bool = False) -> Array:
    """world_from_tcp (arms, frames, 4, 4), as measured or as commanded."""
    joints = np.array([frame.observation.joints for frame in episode.frames])
    if commanded:
        joints[1:] = [frame.targets[-1] for frame in episode.frames[:-1]]
    return np.array([episode.task.cell.tcp(arm, joints[:, arm]) for arm in range(joints.shape[1])])


def segment(episode: Episode, task: Task) -> list[list[Segment]]:
    """The routines of a demonstration in order, each a grasp and what followed it, judged by `task`'s goal."""
    if set(episode.task.objects) != set(task.objects):
        raise VitalError(f"it shows the objects {', '.join(episode.task.objects)}, not {', '.join(task.objects)}")
    for role, entry in task.objects.items():
        if missing := set(entry.object.sites) - set(episode.task.shapes[role].sites):
            raise VitalError(f"it was recorded before {role} had the site {min(missing)!r}; record again")
    tools = tool_paths(episode)
    holds = sorted((hold for arm, tool in enumerate(tools) for hold in _holds(episode, arm, tool)), key=lambda h: h.at)
    if not holds:
        raise VitalError("it has no grasp: no gripper closed on an object")
    for i, first in enumerate(holds):
        if any(later.role == first.role and later.secure < first.end for later in holds[i + 1 :]):
            raise VitalError(f"both arms hold {first.role} at once; show each object being handled by one arm")
    if failure := episode.header.failure or _verdict(episode, task):
        raise VitalError(f"it fails the task {task.name!r} ({failure.replace('_', ' ')})")

    routines = []
    for i, hold in enumerate(holds):
        moves = _moves(episode, task, hold, tools[hold.arm])
        if _is_asked_for(episode, task, hold) or any(
            move.reaches and not isinstance(move.reaches, Released) for move in moves
        ):
            routines.append([hold, *moves])
        elif not any(later.role == hold.role for later in holds[i + 1 :]):
            time = episode.frames[hold.at].observation.time
            raise VitalError(f"moving {hold.role} at {time:.1f} s serves no goal; add one for it, or record again")
    return _bounded(routines, episode, tools)


def _is_asked_for(episode: Episode, task: Task, hold: Segment) -> bool:
    """Whether holding the object is itself a goal: to the end, or as a stage on the way."""
    if hold.role in task.goal.kept_in_hand:
        return hold.end == len(episode.frames)
    stages = [c for c in task.goal.conditions if isinstance(c, Held) and c.subject == hold.role]
    frames = episode.frames[hold.secure : hold.end]
    return any(stage.failure(frame.facts, episode.task.shapes) is None for stage in stages for frame in frames)


def _verdict(episode: Episode, task: Task) -> str | None:
    judge = Judge(task.goal, episode.task.shapes)
    for frame in episode.frames[::3] if judge.needs_history else ():
        judge.watch(frame.facts)
    return judge.verdict(episode.frames[-1].facts)


def _holds(episode: Episode, arm: int, tool: Array) -> list[Segment]:
    """Each closing that caught something, with `end` at the opening. A missed grasp leaves nothing."""
    closed = np.array([frame.closed[arm] for frame in episode.frames], int)
    holding = np.array([frame.observation.holding[arm] for frame in episode.frames])
    holds = []
    for closes, opens in np.flatnonzero(np.diff(closed, prepend=0, append=0)).reshape(-1, 2).tolist():
        caught = closes + np.flatnonzero(holding[closes:opens])
        if len(caught) > 3:
            secure = int(caught[3])
            role = nearest_object(episode.task.shapes, episode.frames[secure].facts.poses, tool[secure, :3, 3])
            holds.append(Segment("grasp", arm, role, 0, closes, opens, secure, anchor=role))
    return holds


def _moves(episode: Episode, task: Task, hold: Segment, tool: Array) -> list[Segment]:
    frames, shapes = episode.frames, episode.task.shapes
    times = np.array([frame.observation.time for frame in frames])
    mine = [condition for condition in task.goal.conditions if condition.subject == hold.role]
    moves, struck_at = [], []
    for strike in (c for c in mine if isinstance(c, Struck) and c.failure(frames[-1].facts, shapes) is None):
        touched = frames[-1].facts.touches[hold.role, strike.anchor or ""].time
        first, last = np.searchsorted(times, [touched, touched + _FOLLOW_THROUGH]).tolist()
        if hold.at < first < hold.end:
            # The swing's lowest point is the event: a hand presses the mark early or late.
            lowest = first + int(tool_paths(episode, commanded=True)[hold.arm, first:last, 2, 3].argmin())
            moves.append(replace(hold, event="mark", at=lowest, secure=first - 2, reaches=strike, anchor=strike.anchor))
            struck_at.append(touched)

    def placing(facts_at: int) -> Condition | None:
        facts = frames[min(facts_at, len(frames) - 1)].facts
        return next((c for c in mine if isinstance(c, PLACEMENTS) and c.failure(facts, shapes) is None), None)

    kept_there = placing(hold.end) if hold.end == len(frames) else None
    for i in (i for i in range(hold.secure, hold.end) if frames[i].marks[hold.arm]):
        at_end = kept_there and np.linalg.norm(tool[i, :3, 3] - tool[-1, :3, 3]) < 0.02
        if not at_end and all(abs(times[i] - time) > _STRIKE_WINDOW for time in struck_at):
            moves.append(replace(hold, event="mark", at=i, secure=i, anchor=_passed(frames[i], hold.role, episode)))
    if hold.end < len(frames):
        reaches = placing(hold.end + _SETTLING_FRAMES) or Released(object=hold.role)
        if reaches.anchor and not any(frame.observation.holding[hold.arm] for frame in frames[hold.end - 3 : hold.end]):
            raise VitalError(f"{hold.role} slipped out before the gripper opened at {times[hold.end]:.1f} s")
        moves.append(
            replace(hold, event="release", at=hold.end, secure=hold.end, reaches=reaches, anchor=reaches.anchor)
        )
    elif kept_there:
        last = hold.end - 1
        moves.append(replace(hold, event="mark", at=last, secure=last, reaches=kept_there, anchor=kept_there.anchor))
    # A mark with nothing to pass, or with no goal after it, is just a part of the path.
    last_goal = max((move.at for move in moves if move.reaches), default=0)
    return sorted((m for m in moves if m.reaches or (m.anchor and m.at < last_goal)), key=lambda move: move.at)


def _passed(frame: Frame, held: str, episode: Episode) -> str | None:
    others = {role: pose for role, pose in frame.facts.poses.items() if role != held}
    return nearest_object(episode.task.shapes, others, frame.facts.poses[held][:3, 3]) if others else None


def _bounded(routines: list[list[Segment]], episode: Episode, tools: Array) -> list[list[Segment]]:
    """Set where each segment begins and ends: a retreat lasts until the tool is clear, and the next begins there."""
    closed = np.array([frame.closed for frame in episode.frames], int)
    bounded: list[list[Segment]] = []
    free_from = [0] * len(tools)
    for routine in routines:
        bounded.append([])
        arm = routine[0].arm
        positions, toggles = tools[arm, :, :3, 3], np.flatnonzero(np.diff(closed[:, arm])) + 1
        for i, part in enumerate(routine):
            limits = [later.at for later in routine[i + 1 :]] + toggles[toggles > part.at].tolist()
            limit = min([*limits, len(positions) - 1])
            away = np.linalg.norm(positions[part.at : limit + 1] - positions[part.at], axis=1)
            reach = min(REACH, away[-1] / 2) if routine[i + 1 :] else REACH
            end = part.at + int((away >= reach).argmax() if away.max() >= reach else away.argmax())
            bounded[-1].append(replace(part, begin=min(free_from[arm], part.at - 1), end=end))
            free_from[arm] = end
    return bounded
