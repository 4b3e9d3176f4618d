"""A cell's own episodes, corrected or demonstrated, taken apart into nominal paths and residuals in the world.

The nominal path meets its anchor, so it is augmented and validated like any other. The residual, which may be there to
make up for the cell's errors and would miss in the twin, is kept aside and is never mirrored.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vital.control import targets
from vital.control.grasps import Hold, Repertoire, repertoire_of
from vital.control.offsets import Offsets, Residual, offsets_from
from vital.control.skills import Move, Use
from vital.episodes.episode import Episode
from vital.episodes.segments import REACH, Segment, tool_paths
from vital.errors import VitalError
from vital.generate.hindsight import beliefs_in, routines_in
from vital.generate.lessons import Lessons
from vital.generate.traces import Trace, trace_of
from vital.geometry.paths import EVENT
from vital.geometry.poses import UP, Array, apply, frame_along, invert, rotation_angle, transform
from vital.world.conditions import At, Condition, On, Struck
from vital.world.task import Task

_SAME_GRASP = (0.06, np.radians(30))  # from the nearest that the policy knows
_WAITING = 0.1  # rad from a waiting posture, where a subtask begins


@dataclass(frozen=True)
class _Taught:
    residual: Residual
    trace: Trace | None


@dataclass(frozen=True)
class Evidence:
    """What one episode shows."""

    taught: list[_Taught]
    heights: list[tuple[float, float]]  # as `offsets_from` takes them


def evidence_in(episode: Episode, task: Task, known: Lessons) -> Evidence:
    """Raises `VitalError` if the episode does not show the task being done with the known skills."""
    reading = _Reading(repertoire_of(task.text, known.skills), known, episode)
    taught = [lesson for routine in routines_in(episode, task) for lesson in reading.routine(routine)]
    return Evidence(taught, reading.height_errors())


def learn_from_cell(known: Lessons, evidence: list[Evidence]) -> tuple[Lessons, Offsets]:
    """The known skills with these episodes' paths, where they show any, and the cell's offsets."""
    taught = [lesson for shown in evidence for lesson in shown.taught]
    heights = [height for shown in evidence for height in shown.heights]
    traces = [
        [lesson.trace for lesson in taught if lesson.trace and lesson.residual.subtask == subtask] or shown
        for subtask, shown in enumerate(known.traces)
    ]
    return Lessons(known.skills, traces), offsets_from([lesson.residual for lesson in taught], heights, len(traces))


class _Reading:
    def __init__(self, repertoire: Repertoire, known: Lessons, episode: Episode) -> None:
        self._repertoire, self._known, self._task, self._frames = repertoire, known, repertoire.task, episode.frames
        self._beliefs, self._tools = beliefs_in(episode), tool_paths(episode, commanded=True)
        self._times = np.array([frame.observation.time for frame in episode.frames])
        no_nudge = np.zeros((len(self._tools), 3))
        self._nudges = np.array(
            [no_nudge if f.residual is None else f.residual for f in episode.frames[:1] + episode.frames[:-1]]
        )

    def height_errors(self) -> list[tuple[float, float]]:
        """For each object at the start: how much too high it is seen, and how far its centre is above its base."""
        early = min(20, len(self._frames) - 1)
        tracks, resting = self._beliefs[early].tracks, self._as_reported(early)
        return [
            (tracks[r].pose[2, 3] - pose[2, 3], self._task.shapes[r].depth_below(pose[2, :3]))
            for r, pose in resting.items()
        ]

    def routine(self, parts: list[Segment]) -> Iterator[_Taught]:
        hold, lesson = self._grasp(parts[0])
        yield lesson
        for part in parts[1:]:
            if part.reaches and (uses := self._repertoire.uses(hold.routine, part.reaches)):
                yield self._move(part, part.reaches, hold, uses)

    def _as_reported(self, frame: int) -> dict[str, Array]:
        """The poses as an open loop has them: filtered here, but with the camera's bias."""
        belief = replace(self._beliefs[frame], bias=np.zeros(3), grips=())
        return belief.poses(self._task, self._frames[frame].observation.joints)

    def _grasp(self, part: Segment) -> tuple[Hold, _Taught]:
        tool, pose = self._tools[part.arm, part.at], self._before_grasp(part)
        if (hold := self._repertoire.recognise(part.role, invert(tool) @ pose, 0.0, as_shown=True)) is None:
            raise VitalError(f"the policy knows no grasp of {part.role}")
        nominal = pose @ invert(hold.tcp_from_object)
        shift = (tool - nominal)[:3, 3]
        if np.linalg.norm(shift) > _SAME_GRASP[0] or rotation_angle(tool, nominal) > _SAME_GRASP[1]:
            raise VitalError(
                f"{part.role} is grasped at {self._times[part.at]:.1f} s in a way that the policy was never shown; "
                "teach a new grasp with `vital record`"
            )
        subtask, grasp_from_tcp = hold.routine.subtask, invert(hold.tcp_from_object @ hold.object_from_grasp)
        return hold, _Taught(Residual(subtask, shift, None), self._trace(part, subtask, invert(grasp_from_tcp)))

    def _before_grasp(self, part: Segment) -> Array:
        """The fingers may push the object as they come, so its pose is read before they are near."""
        places = self._tools[part.arm, :, :3, 3]
        far = np.flatnonzero(np.linalg.norm(places[: part.at] - places[part.at], axis=1) > REACH)
        if (pose := self._as_reported(int(far[-1]) if len(far) else 0).get(part.role)) is None:
            raise VitalError(f"the camera had not seen {part.role} when it was grasped")
        return pose

    def _move(self, part: Segment, goal: Condition, hold: Hold, uses: list[Use]) -> _Taught:
        held = self._tools[part.arm, part.at] @ hold.tcp_from_object
        frames = {use: targets.moving_frame(self._task, hold, goal, use.moves[-1]) for use in uses}
        use = max(uses, key=lambda use: (held @ frames[use])[2, 2])
        move, trace = use.moves[-1], None
        # A policy's marks are not recorded, so a path by way of one teaches only where it ends.
        if len(use.moves) == 1:
            trace = self._trace(part, move.subtask, hold.tcp_from_object @ frames[use])
        return _Taught(self._miss(part, goal, hold, move, frames[use]), trace)

    def _miss(self, part: Segment, goal: Condition, hold: Hold, move: Move, object_from_moving: Array) -> Residual:
        """How far from the goal's spot the held object was brought, as each loop would reckon it."""
        task, tool, before = self._task, self._tools[part.arm, part.at], min(part.secure, part.at - 1)
        belief = self._beliefs[before]
        reported, believed = self._as_reported(before), belief.poses(task, self._frames[before].observation.joints)
        grip, seen = belief.grips[part.arm], goal.anchor is None or goal.anchor in reported
        if not (grip and seen and _has_one_spot(goal)):
            return Residual(move.subtask, None, None)
        blind_spot, watched_spot = (
            targets.anchors(task, poses, goal, move, object_from_moving, crowded=False)[0][0, :3, 3]
            for poses in (reported, believed)
        )
        point, above = object_from_moving[:3, 3], self._event_of(move.subtask)[2] * UP
        blind = apply(tool @ hold.tcp_from_object, point) - blind_spot - above
        if goal.anchor is None:
            # The camera's bias is in the held object's pose, and there is no target's pose for it to cancel against.
            return Residual(move.subtask, blind, None, by_camera=False)
        shape, pose = task.shapes[goal.anchor], believed[goal.anchor]
        grown = (belief.size(goal.anchor, shape, pose) - 1) * (watched_spot[2] - shape.base(pose)[2])
        watched_spot = watched_spot + UP * grown
        watched = apply(tool @ grip.tcp_from_object, grip.size * point) - watched_spot - above
        return Residual(move.subtask, blind, watched)

    def _event_of(self, subtask: int) -> Array:
        """Where the nominal path has its event, in the anchor's frame."""
        place: Array = np.mean([trace.positions[EVENT] for trace in self._known.traces[subtask]], axis=0)
        return place

    def _trace(self, part: Segment, subtask: int, tcp_from_moving: Array) -> Trace:
        begin, tools = self._beginning(part), self._tools[part.arm]
        span, nudges = slice(begin, part.end + 1), self._nudges[:, part.arm]
        # Of a nudge, what goes from its first value to its last is residual. A detour on the way stays in the path.
        change = nudges[part.at] - nudges[begin]
        share = np.clip((nudges[span] - nudges[begin]) @ change / (change @ change + 1e-12), 0, 1)
        frames = transform(-np.outer(share, change)) @ tools[span] @ tcp_from_moving
        event = frames[part.at - begin]
        anchor = transform(event[:3, 3], frame_along(UP, event[:3, 0]))
        frames[:, :3, :3] = frames[:, :3, :3] @ event[:3, :3].T @ anchor[:3, :3]
        anchor = anchor @ transform(-self._event_of(subtask))
        symmetric = self._task.shapes[part.role].round
        return trace_of(
            invert(anchor) @ frames,
            self._times[span],
            part.at - begin,
            part.arm,
            anchor,
            backs_out=part.event == "release",
            symmetric=symmetric,
        )

    def _beginning(self, part: Segment) -> int:
        """A policy goes home between subtasks, and may bend its wrist the other way there; neither is the subtask's."""
        joints = np.array([frame.observation.joints[part.arm] for frame in self._frames[part.begin : part.at]])
        away = np.abs(joints[:, None] - self._task.cell.postures[part.arm]).max(axis=2).min(axis=1)
        waiting = np.flatnonzero((away < _WAITING) & (part.event == "grasp"))
        return part.begin + int(waiting[-1]) if len(waiting) else part.begin


def _has_one_spot(goal: Condition) -> bool:
    """Where any free spot will do, none can be missed."""
    return isinstance(goal, At | Struck) or (isinstance(goal, On) and bool(goal.within or goal.nested))
