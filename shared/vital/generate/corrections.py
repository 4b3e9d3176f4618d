"""A cell's own episodes, corrected or demonstrated, taken apart into nominal paths and residuals in the world.

The nominal path meets its anchor, so it is augmented and validated like any other. The residual, which may be there to
make up for the cell's errors and would miss in the twin, is kept aside and is never mirrored.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from vital.control import targets
from vital.control.grasps import Hold, Repertoire
from vital.control.offsets import Offsets, Residual, offsets_from
from vital.control.skills import Use
from vital.episodes.episode import Episode
from vital.episodes.segments import REACH, Segment, tool_paths
from vital.errors import VitalError
from vital.generate.hindsight import beliefs_in, routines_in
from vital.generate.lessons import Lessons
from vital.generate.traces import Trace, trace_of
from vital.geometry.paths import EVENT
from vital.geometry.poses import UP, Array, apply, frame_along, invert, rotation_angle, transform
from vital.world.conditions import At, On, Struck
from vital.world.task import Task

_SAME_GRASP = (0.06, np.radians(30))  # from the nearest that the policy knows
_WAITING = 0.1  # rad from a waiting posture, where a subtask begins


@dataclass(frozen=True)
class _Taught:
    residual: Residual
    trace: Trace | None


def learn_from_cell(task: Task, known: Lessons, episodes: Iterable[tuple[str, Episode]]) -> tuple[Lessons, Offsets]:
    """The known skills with these episodes' paths, where they show any, and the cell's offsets."""
    repertoire, taught, heights = Repertoire(task, known.skills), [], []
    for name, episode in episodes:
        try:
            reading = _Reading(repertoire, known, episode)
            taught += [lesson for routine in routines_in(episode, task) for lesson in reading.routine(routine)]
        except VitalError as error:
            raise VitalError(f"{name}: cannot learn from this episode: {error}") from None
        heights += reading.height_errors()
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
                yield self._move(part, hold, uses)

    def _as_reported(self, frame: int) -> dict[str, Array]:
        """The poses as an open loop has them: filtered here, but with the camera's bias."""
        belief = replace(self._beliefs[frame], bias=np.zeros(3), grips=())
        return belief.poses(self._task, self._frames[frame].observation.joints)

    def _grasp(self, part: Segment) -> tuple[Hold, _Taught]:
        tools = self._tools[part.arm]
        # The fingers may push the object as they come, so its pose is read before they are near.
        far = np.flatnonzero(np.linalg.norm((tools[: part.at] - tools[part.at])[:, :3, 3], axis=1) > REACH)
        pose = self._as_reported(int(far[-1]) if len(far) else 0).get(part.role)
        found = (
            None
            if pose is None
            else self._repertoire.recognise(part.role, invert(tools[part.at]) @ pose, 0.0, as_shown=True)
        )
        if pose is None or found is None:
            raise VitalError(f"the policy knows no grasp of {part.role}, or the camera never saw it")
        nominal = pose @ invert(found.tcp_from_object)
        shift = (tools[part.at] - nominal)[:3, 3]
        if np.linalg.norm(shift) > _SAME_GRASP[0] or rotation_angle(tools[part.at], nominal) > _SAME_GRASP[1]:
            raise VitalError(
                f"{part.role} is grasped at {self._times[part.at]:.1f} s in a way that the policy was never shown; "
                "teach a new grasp with `vital record`"
            )
        grasp_from_tcp = invert(found.tcp_from_object @ found.object_from_grasp)
        subtask = found.routine.subtask
        return found, _Taught(Residual(subtask, shift, None), self._trace(part, subtask, invert(grasp_from_tcp)))

    def _move(self, part: Segment, hold: Hold, uses: list[Use]) -> _Taught:
        task, tool, goal = self._task, self._tools[part.arm, part.at], part.reaches
        assert goal is not None
        frames = {use: targets.moving_frame(task, hold, goal, use.moves[-1]) for use in uses}
        use = max(uses, key=lambda use: (tool @ hold.tcp_from_object @ frames[use])[2, 2])
        move, object_from_moving = use.moves[-1], frames[use]
        # A policy's marks are not recorded, so a path by way of one teaches only where it ends.
        trace = (
            self._trace(part, move.subtask, hold.tcp_from_object @ object_from_moving) if len(use.moves) == 1 else None
        )
        belief = self._beliefs[min(part.secure, part.at - 1)]
        grip = belief.grips[part.arm]
        if not grip or not (isinstance(goal, At | Struck) or (isinstance(goal, On) and (goal.within or goal.nested))):
            return _Taught(Residual(move.subtask, None, None), trace)  # Any free spot will do, so none was missed.
        point, above = object_from_moving[:3, 3], self._event_of(move.subtask)[2] * UP
        before = min(part.secure, part.at - 1)
        reported, believed = self._as_reported(before), belief.poses(task, self._frames[before].observation.joints)
        spots = [
            targets.anchors(task, poses, goal, move, object_from_moving, crowded=False)[0][0, :3, 3]
            for poses in (reported, believed)
        ]
        if goal.anchor:
            shape, pose = task.shapes[goal.anchor], believed[goal.anchor]
            spots[1] = spots[1] + UP * (belief.size(goal.anchor, shape, pose) - 1) * (spots[1][2] - shape.base(pose)[2])
        blind = apply(tool @ hold.tcp_from_object, point) - spots[0] - above
        watched = apply(tool @ grip.tcp_from_object, grip.size * point) - spots[1] - above
        return _Taught(Residual(move.subtask, blind, watched), trace)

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
