"""The scripted operator's know-how: a YAML script of grasps, turned into skills and sketched paths."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from vital.arm import gripper
from vital.control.attempts import Queries
from vital.control.skills import Move, Routine, Skills, Spot, Use, quaternion_of
from vital.errors import VitalError, unknown_name
from vital.geometry.paths import EVENT, GATE, TRANSIT_PROGRESS, WAYPOINTS, Paths, blend
from vital.geometry.poses import IDENTITY, UP, Array, about_z, frame_along, from_rpy_deg, invert
from vital.world import library
from vital.world.conditions import Condition, Held, Released, Struck
from vital.world.goals import ACTIONS
from vital.world.parts import Vector
from vital.world.shape import Shape
from vital.world.spec import Spec, read_spec
from vital.world.task import Task


class Grasp(Spec):
    pitch_deg: Annotated[float, Field(ge=0, le=90)]  # 0 is level, from the side; 90 is straight down
    at: Vector  # the tool point, from the middle of the object's base
    yaw_deg: float = 0.0  # which way the gripper faces, in the object's frame; the fingers close across it


class Script(Spec):
    """Grasps by object name; demonstrations take turns among them. Other objects get one that suits their shape."""

    grasps: dict[str, Annotated[tuple[Grasp, ...], Field(min_length=1)]] = Field(default_factory=dict)
    speed: Annotated[float, Field(ge=0.1, le=1)] = 0.6  # m/s through free space
    strike_speed: Annotated[float, Field(ge=0.1, le=1)] = 0.42
    follow_through: Annotated[float, Field(ge=0, le=0.025)] = 0.017  # m past the point of a strike
    carry_height: Annotated[float, Field(ge=0, le=0.6)] = 0.0  # m above the place that it goes to, at the least
    drop: Annotated[float, Field(ge=0, le=0.1)] = 0.003  # m above its support at which an object is let go


def load_script(task: Task, name: str | None) -> Script:
    """The named script, or the built-in one for the task, or else the default."""
    path: Path = library.find("operator", name or (task.name if task.name in library.names("operator") else "default"))
    script, objects = read_spec(path, Script), {role.object.name for role in task.objects.values()}
    if name and (strangers := sorted(set(script.grasps) - objects)):
        raise VitalError(f"{path}: grasps: {unknown_name('object', strangers[0], objects)}")
    return script


@dataclass(frozen=True)
class _Stroke:
    """The straight way into an event and out of it, in the anchor's frame."""

    gate: Array
    event: Array
    away: Array
    speed: float
    height: float  # of the transit, at the least


class Sketcher:
    """One demonstration's skills and paths. Each draws its own grasp angle, detours and pace."""

    def __init__(self, task: Task, script: Script, turn: int, rng: np.random.Generator) -> None:
        self._task, self._script, self._rng = task, script, rng
        self._strokes: list[_Stroke] = []
        by_object: dict[str, list[Condition]] = {}
        for condition in task.goal.conditions:
            if isinstance(condition, ACTIONS):
                by_object.setdefault(task.objects[condition.subject].object.name, []).append(condition)
        routines = tuple(self._routine(name, conditions, turn) for name, conditions in by_object.items())
        self.skills = Skills(subtasks=("",) * len(self._strokes), routines=routines)

    def __call__(self, queries: Queries) -> Paths:
        frames, speeds = blend(queries.starts), np.empty((len(queries.starts), WAYPOINTS))
        u = TRANSIT_PROGRESS[: GATE + 1, None]
        for i, subtask in enumerate(queries.subtasks):
            stroke, start = self._strokes[subtask], queries.starts[i, :3, 3]
            # Rise first, and arrive at the gate already heading for the event.
            reach = np.linalg.norm(stroke.gate - start)
            detour = self._rng.normal(0, 0.05 * reach, (2, 3)) * [1, 1, 0.3]
            leave = start + (stroke.gate - start) * [0.15, 0.15, 0] + UP * max(0, 1.2 * (stroke.gate - start)[2])
            arrive = stroke.gate + (stroke.gate - stroke.event) * min(1.0, 2 * reach)
            if stroke.height:
                # A curve rises three quarters of the way to its control points.
                leave[2], arrive[2] = np.maximum([leave[2], arrive[2]], (4 * stroke.height - stroke.gate[2]) / 3)
            leave, arrive = leave + detour[0], arrive + detour[1] * 0.3
            transit = (1 - u) ** 3 * start + 3 * u * (1 - u) * ((1 - u) * leave + u * arrive) + u**3 * stroke.gate
            tail = np.linspace(stroke.gate, stroke.event, EVENT - GATE + 1)[1:]
            retreat = np.linspace(stroke.event, stroke.away, WAYPOINTS - EVENT)[1:]
            frames[i, :, :3, 3] = np.concatenate([transit, tail, retreat])
            cruise = self._script.speed * self._rng.uniform(0.85, 1.1)
            knots = [0, GATE - 12, GATE, EVENT, EVENT + 5, WAYPOINTS - 1]
            arrival = stroke.speed or 0.08
            speeds[i] = np.interp(np.arange(WAYPOINTS), knots, [cruise, cruise, 0.3, arrival, 0.2, 0.35])
        return Paths(frames, speeds)

    def _routine(self, name: str, conditions: list[Condition], turn: int) -> Routine:
        shape = self._task.shapes[conditions[0].subject]
        options = self._script.grasps.get(name) or (_suitable_grasp(shape),)
        grasp = options[turn % len(options)]
        wobble = self._rng.uniform(-1, 1, 2)
        pitch = np.radians(grasp.pitch_deg + 3 * wobble[0] * (grasp.pitch_deg < 80))
        approach = np.array([np.cos(pitch), 0, -np.sin(pitch)])
        object_from_grasp = about_z(np.radians(grasp.yaw_deg))
        point = grasp.at + UP * (0.03 * wobble[1] - 1) * shape.half[2]
        subtask = self._stroke(-0.14 * approach, np.zeros(3), 0.15 * UP)
        uses = [c for c in [*conditions, Released(object=conditions[0].subject)] if not isinstance(c, Held)]
        by_kind = {(c.kind, c.subject in self._task.goal.kept_in_hand): c for c in uses}
        return Routine(
            object=name,
            round=shape.round,
            subtask=subtask,
            spot=Spot.of(point, shape),
            rotation=quaternion_of(object_from_grasp),
            tool_rotation=quaternion_of(frame_along(approach, np.array([0.0, 1.0, 0.0]))),
            uses=tuple(self._use(condition, shape, object_from_grasp, approach) for condition in by_kind.values()),
        )

    def _use(self, condition: Condition, shape: Shape, object_from_grasp: Array, approach: Array) -> Use:
        if isinstance(condition, Struck):
            up = -object_from_grasp[:3, :3].T @ shape.sites[condition.object.partition(".")[2]][1]
            rotation = frame_along(up, approach + np.array([0.01, 0.02, 0]))
            subtask = self._stroke(0.12 * UP, -self._script.follow_through * UP, 0.1 * UP, self._script.strike_speed)
            move = Move(subtask=subtask, event="mark", rotation=quaternion_of(rotation))
        elif condition.subject in self._task.goal.kept_in_hand and not isinstance(condition, Released):
            subtask = self._stroke(0.1 * UP, np.zeros(3), np.zeros(3))
            move = Move(subtask=subtask, event="mark", rotation=quaternion_of(IDENTITY))
        else:
            subtask = self._stroke(
                0.1 * UP, self._script.drop * UP, 0.02 * UP - 0.14 * approach, height=self._script.carry_height
            )
            yaw = np.arctan2(object_from_grasp[1, 0], object_from_grasp[0, 0])
            move = Move(subtask=subtask, event="release", rotation=quaternion_of(IDENTITY), yaw=yaw)
        return Use(kind=condition.kind, target=None, moves=(move,))

    def _stroke(self, gate: Array, event: Array, away: Array, speed: float = 0.0, height: float = 0.0) -> int:
        self._strokes.append(_Stroke(gate, event, away, speed, height))
        return len(self._strokes) - 1


def _suitable_grasp(shape: Shape) -> Grasp:
    """Tall things from the side, the rest from above; across the narrower side, near the centre of mass."""
    x, y, z = (shape.mass_distribution[0] + UP * shape.half[2]).tolist()
    height = 2 * float(shape.half[2])
    pitch, level = (28.0, max(z, 0.6 * height)) if height > 0.1 else (90.0, max(height - 0.022, 0.041))

    def width(yaw: float) -> float:
        tool = from_rpy_deg((x, y, level - shape.half[2]), (0, 0, yaw)) @ from_rpy_deg((0, 0, 0), (90 + pitch, 0, 90))
        return round(shape.width_in(invert(tool)), 2) or gripper.STROKE

    return Grasp(pitch_deg=pitch, at=(x, y, level), yaw_deg=min((0.0, 90.0), key=width))
