"""Demonstrated grasps, laid out on the objects of a task with all their symmetries."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from vital.arm import gripper
from vital.control.skills import Routine, Skills, Use
from vital.geometry.paths import METRES_PER_RADIAN
from vital.geometry.poses import Array, about_z, from_pose, invert, rotation_angle, transform
from vital.world.conditions import Condition, Held, Released, Struck
from vital.world.task import Task, task_from_text

FLIPS = about_z([0, np.pi])  # the gripper is the same after half a turn
_QUARTERS = about_z(np.arange(4) * np.pi / 2)


@dataclass(frozen=True)
class Hold:
    """An object in a gripper."""

    role: str
    routine: Routine
    object_from_grasp: Array
    tcp_from_object: Array
    width: float


@dataclass(frozen=True)
class Grasps:
    """Every way to do one routine's grasp on one object."""

    routine: Routine
    object_from_grasp: Array  # (n, 4, 4)
    grasp_from_tcp: Array  # (n, 4, 4)
    object_from_tcp: Array  # (n, 4, 4)
    widths: Array  # (n,)


class Repertoire:
    """Skills as they apply to one task, which need not be the task that they were shown on."""

    def __init__(self, task: Task, skills: Skills) -> None:
        self.task, self.skills = task, skills
        self._grasps: dict[tuple[str, int], Grasps] = {}

    def uses(self, routine: Routine, condition: Condition) -> list[Use]:
        """The routine's uses that suit a condition best. One placement can stand in for another."""
        target = condition.anchor and self.task.objects[condition.anchor].object.name
        strikes = isinstance(condition, Struck)
        lets_go = not strikes and (
            isinstance(condition, Released) or condition.subject not in self.task.goal.kept_in_hand
        )
        able = [
            u for u in routine.uses if (u.kind == Struck.kind, u.moves[-1].event == "release") == (strikes, lets_go)
        ]
        able = [use for use in able if all(not move.via or move.via[0] in self.task.objects for move in use.moves)]
        same_kind = [use for use in able if use.kind == condition.kind]
        return [use for use in same_kind if use.target == target] or same_kind or able

    def grasps_for(self, condition: Condition) -> list[Grasps]:
        """Grasps shown on this very kind of object or, failing those, on any."""
        able = [r for r in self.skills.routines if isinstance(condition, Held) or self.uses(r, condition)]
        return self._best(condition.subject, able)

    def recognise(self, role: str, tcp_from_object: Array, width: float, *, as_shown: bool = False) -> Hold | None:
        """The grasp that best explains how an object is seen to sit in the gripper, if any fits it.

        The hold has the object where it is seen or, `as_shown`, where that grasp would have it.
        """
        seen = invert(tcp_from_object)
        matches = []
        for grasps in (g for g in self._best(role, list(self.skills.routines)) if len(g.widths)):
            distances = np.linalg.norm(grasps.object_from_tcp[:, :3, 3] - seen[:3, 3], axis=1)
            distances += METRES_PER_RADIAN * rotation_angle(grasps.object_from_tcp, seen)
            best = distances.argmin()
            in_hand = invert(grasps.object_from_tcp[best]) if as_shown else tcp_from_object
            hold = Hold(role, grasps.routine, grasps.object_from_grasp[best], in_hand, width)
            matches.append((distances.min(), hold))
        return min(matches, key=lambda match: match[0])[1] if matches else None

    def _best(self, role: str, routines: list[Routine]) -> list[Grasps]:
        own = [routine for routine in routines if routine.object == self.task.objects[role].object.name]
        for routine in own or routines:
            if (role, routine.subtask) not in self._grasps:
                self._grasps[role, routine.subtask] = self._lay_out(role, routine)
        return [self._grasps[role, routine.subtask] for routine in own or routines]

    def _lay_out(self, role: str, routine: Routine) -> Grasps:
        shape = self.task.shapes[role]
        point, rotation = routine.spot.on(shape), from_pose((0, 0, 0, *routine.rotation))
        if routine.round and not shape.round:
            frames = transform((0, 0, point[2])) @ _QUARTERS @ rotation
        else:
            frames = shape.symmetries[:: 4 if shape.round else 1] @ transform(point) @ rotation
        tools = np.tile(from_pose((0, 0, 0, *routine.tool_rotation)) @ FLIPS, (len(frames), 1, 1))
        frames = frames.repeat(2, axis=0)
        poses = frames @ tools
        widths = np.array([shape.width_in(invert(pose)) for pose in poses])
        fits = (widths > 0) & (widths < gripper.STROKE - 0.006)
        return Grasps(routine, frames[fits], tools[fits], poses[fits], widths[fits])


@lru_cache(maxsize=8)
def repertoire_of(task_text: str, skills: Skills) -> Repertoire:
    """Built once a process, since laying grasps out takes longer than a trial's planning."""
    return Repertoire(task_from_text(task_text), skills)
