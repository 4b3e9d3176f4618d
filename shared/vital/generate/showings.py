"""One segment of a demonstration, restated in the frames of its anchor and of the object in hand."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from vital.control.grasps import FLIPS
from vital.control.skills import Spot
from vital.control.targets import held_point
from vital.episodes.episode import Episode
from vital.episodes.segments import Segment, tool_paths
from vital.generate.traces import Trace, trace_of
from vital.geometry.paths import GATE
from vital.geometry.poses import IDENTITY, UP, Array, about_z, apply, frame_along, invert, rotation_angle, transform
from vital.world.conditions import At, Inside, On, Struck, site_or_top

_SAME_TURN = np.radians(20)
_SAME_PLACE = 0.03  # m
_SAME_WAY_IN = 0.09  # m between gates
_SAME_SIDE = 1.0  # between the points of two marks, in half sizes of the object that they pass
_SNAP = np.cos(np.radians(10))


@dataclass(frozen=True)
class Showing:
    event: Literal["grasp", "mark", "release"]
    frame: Array  # object_from_grasp for a grasp; grasp_from_moving for a move
    tool: Array  # grasp_from_tcp for a grasp
    trace: Trace
    yaw: float = 0.0
    via: tuple[str, Spot] | None = None

    def is_like(self, other: "Showing") -> bool:
        return bool(
            (self.event, self.via and self.via[0]) == (other.event, other.via and other.via[0])
            and max(rotation_angle(self.frame, other.frame), rotation_angle(self.tool, other.tool)) < _SAME_TURN
            and np.linalg.norm((self.frame - other.frame)[:3, 3]) < _SAME_PLACE
            and not (self.via and other.via and np.linalg.norm(_side(self.via[1]) - _side(other.via[1])) > _SAME_SIDE)
            and np.linalg.norm(self.trace.positions[GATE] - other.trace.positions[GATE]) < _SAME_WAY_IN
        )


class Reader:
    def __init__(self, episode: Episode) -> None:
        self._frames, self._shapes, self._tools = episode.frames, episode.task.shapes, tool_paths(episode)
        self._commanded = tool_paths(episode, commanded=True)
        self._times = np.array([frame.observation.time for frame in episode.frames])

    def grasp(self, part: Segment, like: Showing | None) -> tuple[Showing, Array]:
        """The grasp, turned by the object's symmetry to be nearest to `like`, and object_from_grasp as it was."""
        shape = self._shapes[part.role]
        # Closing centres the object between the pads, so the grasp is read once it is secure.
        object_from_tcp = invert(self._tcp_from_object(part))
        up = _snapped(self._frames[part.at].facts.poses[part.role][2, :3])
        object_from_grasp = transform(object_from_tcp[:3, 3], frame_along(up, _heading(object_from_tcp, up)))
        turn = IDENTITY
        if shape.round and abs(up[2]) == 1:
            turn = about_z(-np.arctan2(object_from_grasp[1, 0], object_from_grasp[0, 0]))
        elif like:
            angles = rotation_angle(shape.symmetries[:, None] @ object_from_tcp @ FLIPS, like.frame @ like.tool)
            turn = shape.symmetries[angles.min(axis=1).argmin()]
            object_from_grasp[:3, :3] = frame_along(up, turn[:3, :3].T @ like.frame[:3, 0] + 1e-6)
        grasp_from_tcp = invert(object_from_grasp) @ object_from_tcp
        flip = FLIPS[rotation_angle(grasp_from_tcp @ FLIPS, like.tool).argmin()] if like else IDENTITY
        # The path is told from where the tool really was when it closed.
        anchor = self._tools[part.arm, part.at] @ invert(grasp_from_tcp)
        trace = self._trace(part, self._tools, anchor, invert(grasp_from_tcp), symmetric=shape.round)
        return Showing("grasp", turn @ object_from_grasp, grasp_from_tcp @ flip, trace), object_from_grasp

    def move(self, part: Segment, object_from_grasp: Array) -> Showing:
        shape, poses = self._shapes[part.role], self._frames[part.secure].facts.poses
        tcp_from_object = self._tcp_from_object(part)
        # A strike is learned as it was meant: the target stops the tool, but the swing went on past it.
        tools = self._commanded if isinstance(part.reaches, Struck) else self._tools
        world_from_object = tools[part.arm, part.at] @ tcp_from_object
        up = _snapped(world_from_object[2, :3])
        # Where it can, the moving frame faces as the grasp did; a tool that was rolled faces as the gripper does.
        facing = (
            object_from_grasp[:3, 0]
            if abs(up @ object_from_grasp[:3, 2]) > 0.7
            else _heading(invert(tcp_from_object), up)
        )
        object_from_moving = transform(held_point(part.reaches, shape, up), frame_along(up, facing))
        event = world_from_object @ object_from_moving
        anchor = transform(event[:3, 3], frame_along(UP, event[:3, 0]))
        reference, via = poses[part.anchor] if part.anchor else IDENTITY, None
        if part.reaches:
            # The goal says where; the hand's aim was only ever near it. The height of the release is the hand's own.
            anchor[2, 3] = self._support(part, poses, event[:3, 3])
        elif part.anchor:
            via = part.anchor, Spot.of(apply(invert(reference), event[:3, 3]), self._shapes[part.anchor])
        yaw = np.arctan2(anchor[1, 0], anchor[0, 0]) - np.arctan2(reference[1, 0], reference[0, 0])
        # A hand is never quite level either; the path ends as level as it was meant to.
        tcp_from_moving = invert(tools[part.arm, part.at]) @ transform(event[:3, 3], anchor[:3, :3])
        trace = self._trace(part, tools, anchor, tcp_from_moving, symmetric=shape.round)
        grasp_from_moving = transform(rotation=object_from_grasp[:3, :3].T @ object_from_moving[:3, :3])
        return Showing(part.event, grasp_from_moving, IDENTITY, trace, float(yaw), via)

    def _support(self, part: Segment, poses: dict[str, Array], point: Array) -> float:
        """The height of what a move brought the object to."""
        goal = part.reaches
        if isinstance(goal, At):
            return float(goal.spot(poses, self._shapes)[2])
        if not part.anchor or not isinstance(goal, On | Inside | Struck):
            return 0.0
        if isinstance(goal, Struck) or (isinstance(goal, On) and (goal.within or goal.nested)):
            return float(apply(poses[part.anchor], site_or_top(goal.target, self._shapes))[2])
        xy = apply(invert(poses[part.anchor]), point)[:2]
        level = self._shapes[part.anchor].surface.level(xy, float(self._shapes[part.role].half[:2].min()))
        return min(float(apply(poses[part.anchor], np.r_[xy, level])[2]), float(point[2]))

    def _tcp_from_object(self, part: Segment) -> Array:
        frame: Array = invert(self._tools[part.arm, part.secure]) @ self._frames[part.secure].facts.poses[part.role]
        return frame

    def _trace(self, part: Segment, tools: Array, anchor: Array, tcp_from_moving: Array, *, symmetric: bool) -> Trace:
        span = slice(part.begin, part.end + 1)
        frames = invert(anchor) @ tools[part.arm, span] @ tcp_from_moving
        at, backs_out = part.at - part.begin, part.event == "release"
        return trace_of(frames, self._times[span], at, part.arm, anchor, backs_out=backs_out, symmetric=symmetric)


def _side(spot: Spot) -> Array:
    return np.array(spot.share)


def _snapped(up: Array) -> Array:
    """An object held within 10° of one of its axes was meant to be on it."""
    return np.sign(up) * (np.abs(up) > _SNAP) if np.abs(up).max() > _SNAP else up


def _heading(object_from_tcp: Array, up: Array) -> Array:
    """Which way the gripper faces, square to `up`: where it points or, from above, across its closing direction."""
    closing, pointing = object_from_tcp[:3, 0], object_from_tcp[:3, 2]
    if abs(closing @ up) > 0.7:
        return pointing
    across = np.cross(closing, up)
    return -across if across @ pointing < -0.3 else across
