"""The planner's questions, answered in batches: which poses are in reach, and which motions pass the screen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vital.arm import kinematics, timing
from vital.arm.gripper import TOOL_LENGTH, finger_spheres
from vital.control.grasps import Hold
from vital.control.motion import Event, Motion, finger_gaps
from vital.geometry.curves import smoothstep
from vital.geometry.paths import EVENT, GATE, TRANSIT_PROGRESS, Paths, step_lengths
from vital.geometry.poses import IDENTITY, Array, invert
from vital.world.cell import MIN_DEXTERITY, Cell
from vital.world.screen import Leg, crowding, screen
from vital.world.task import Task

MAX_JOINT_STEP = 0.35  # rad between waypoints
_LIMIT_MARGIN = 0.1
_PARK_SPEED = 2.2  # rad/s
_PARK_PROGRESS = np.linspace(0, 1, 30)[:, None]
_JOINT_COSTS = np.array([1.0, 1.0, 1.0, 0.6, 0.6, 0.4])
_DISTANCE_COST = 4.0  # rad for each metre from the base
_CROWDING_COST = 100.0  # rad for each metre by which the gripper is too near something
_CLOSED = finger_spheres(0.0)
_CLOSED_TIPS = np.column_stack([_CLOSED[:, :3], np.ones(len(_CLOSED))])
_ARCH = smoothstep(3 * TRANSIT_PROGRESS) * smoothstep(3 * (1 - TRANSIT_PROGRESS))


@dataclass(frozen=True)
class Queries:
    """What a model is asked: for each row, a path from a start to an anchor."""

    subtasks: Array  # (b,)
    arms: Array  # (b,)
    starts: Array  # (b, 4, 4) anchor_from_moving
    anchors: Array  # (b, 4, 4) world_from_anchor


Propose = Callable[[Queries], Paths]


@dataclass(frozen=True)
class Probe:
    """What would it cost to reach these tool poses? Infinite where an arm cannot."""

    arms: Array  # (n,)
    joints: Array  # (arms, 6)
    world_from_tcp: Array  # (n, 4, 4)
    poses: dict[str, Array]
    subjects: Array  # (n,) the role that each pose grasps or carries


@dataclass(frozen=True)
class Attempt:
    """Does this subtask work out, with the middle of its transit moved by `detour`?"""

    event: Event
    subtask: int
    arm: int
    joints: Array  # (arms, 6)
    poses: dict[str, Array]
    hold: Hold  # as it is, or as it will be after the grasp
    anchor: Array
    moving_from_tcp: Array
    arrival: float = 0.0  # m/s that it should still have on coming level with the anchor
    detour: tuple[float, float] = (0.0, 0.0)  # m toward the arm's base, and up

    @property
    def placed(self) -> dict[str, Array]:
        """The objects once the held one has been let go at the anchor."""
        return self.poses | {self.hold.role: self.anchor @ self.moving_from_tcp @ self.hold.tcp_from_object}


@dataclass(frozen=True)
class Park:
    """Does the way to a waiting posture work out, if the tool first heads `rise` up and `back` backward?"""

    arm: int
    joints: Array
    width: float
    poses: dict[str, Array]
    posture: Array  # (6,)
    rise: float
    back: float


def probe(task: Task, probes: list[Probe]) -> list[Array]:
    cell = task.cell
    arms = np.concatenate([p.arms for p in probes])
    starts = np.concatenate([p.joints[p.arms] for p in probes])
    targets = invert(cell.bases)[arms] @ np.concatenate([p.world_from_tcp for p in probes])
    joints, reached = kinematics.inverse(targets, starts, TOOL_LENGTH)
    dexterity = kinematics.dexterity(joints)
    costs = np.abs(joints - starts) @ _JOINT_COSTS + 6 * np.maximum(0, 0.6 - dexterity)
    # Other things being equal, the nearer arm does the work.
    costs += _DISTANCE_COST * np.linalg.norm(targets[:, :3, 3], axis=1)
    costs[~reached | (dexterity < MIN_DEXTERITY)] = np.inf
    answers = np.split(costs, np.cumsum([len(p.arms) for p in probes[:-1]], dtype=int))
    for p, answer in zip(probes, answers, strict=True):
        able = np.isfinite(answer)
        answer[able] += _CROWDING_COST * crowding(task, p.poses, p.world_from_tcp[able], p.subjects[able])
    return answers


def attempt(task: Task, propose: Propose, attempts: list[Attempt]) -> list[Motion | str]:
    """A motion for each attempt, or the reason why there is none."""
    cell = task.cell
    arms, starts = np.array([a.arm for a in attempts]), np.array([a.joints[a.arm] for a in attempts])
    anchors, moving_from_tcp = np.array([a.anchor for a in attempts]), np.array([a.moving_from_tcp for a in attempts])
    base_from_anchor = invert(cell.bases)[arms] @ anchors
    first = invert(moving_from_tcp @ invert(kinematics.forward(IDENTITY, starts, TOOL_LENGTH)) @ base_from_anchor)
    paths = propose(Queries(np.array([a.subtask for a in attempts]), arms, first, anchors))
    frames = paths.frames.copy()
    inward = invert(base_from_anchor)[:, :2, 3] - frames[:, GATE // 2, :2, 3]
    inward /= np.linalg.norm(inward, axis=1, keepdims=True) + 1e-9
    detours = np.array([a.detour for a in attempts])
    frames[..., :3, 3] += np.column_stack([inward * detours[:, :1], detours[:, 1]])[:, None] * _ARCH[:, None]
    tcp = (frames.reshape(len(frames), -1, 4) @ moving_from_tcp).reshape(frames.shape)
    joints, reached = kinematics.follow(base_from_anchor[:, None] @ tcp, starts, TOOL_LENGTH)
    reasons = _kinematic_faults(starts, joints, reached)
    # The supervisor lets no gripper close whose tips would reach the table if they found nothing.
    lowest_tips = (anchors[:, None, 2:3] @ tcp[:, EVENT, None] @ _CLOSED_TIPS[:, :, None])[..., 0, 0] - _CLOSED[:, 3]
    for i in np.flatnonzero(lowest_tips.min(axis=1) < 0.001).tolist():
        reasons[i] = reasons[i] or "collision"

    from_event = np.linalg.norm(frames[..., :3, 3] - frames[:, EVENT, None, :3, 3], axis=-1)
    # A strike follows through, so its contact is above its event.
    from_event += 1.5 * np.minimum(frames[:, EVENT, 2, 3:], 0)
    sound = [i for i, reason in enumerate(reasons) if reason is None]
    hits = screen(task, [leg for i in sound for leg in _legs(attempts[i], joints[i], from_event[i])])
    for i, before, after in zip(sound, hits[::2], hits[1::2], strict=True):
        reasons[i] = "collision" if before or after else None

    speeds, slowed_pace = _scaled(cell, joints, frames, paths.speeds)
    for i, a in enumerate(attempts):
        if a.arrival and not reasons[i]:
            depth = -frames[i, GATE : EVENT + 1, 2, 3]
            shown, kept = (np.interp(0, depth, pace[i, GATE : EVENT + 1]) for pace in (paths.speeds, slowed_pace))
            # The joints' limits must not take the force out of a strike; a gentle one stays as gentle as it was shown.
            reasons[i] = "too_slow" if kept < min(a.arrival, 0.9 * shown) else None
    return [
        reason
        or Motion(a.event, a.arm, q, v, a.subtask, a.hold.role, a.hold.width, a.anchor, a.moving_from_tcp, pace, end)
        for a, reason, q, v, pace, end in zip(
            attempts, reasons, joints, speeds, paths.speeds, anchors @ tcp[:, -1], strict=True
        )
    ]


def park(task: Task, parks: list[Park]) -> list[Motion | str]:
    cell = task.cell
    arms, starts = np.array([p.arm for p in parks]), np.array([p.joints[p.arm] for p in parks])
    homes = np.array([p.posture for p in parks])
    away = kinematics.forward(IDENTITY, starts, TOOL_LENGTH)
    away[:, :3, 3] += cell.bases[arms, 2, :3] * [[p.rise] for p in parks] - away[:, :3, 2] * [[p.back] for p in parks]
    via, reached = kinematics.inverse(away, starts, TOOL_LENGTH)
    via = np.where(reached[:, None], via, (starts + homes) / 2)
    u = _PARK_PROGRESS
    joints = (1 - u) ** 3 * starts[:, None] + 3 * u * (1 - u) * via[:, None] + u**3 * homes[:, None]
    hits = screen(task, [Leg(p.arm, q, p.joints, p.width, p.poses) for p, q in zip(parks, joints, strict=True)])
    pace = np.full(joints.shape[:2], _PARK_SPEED)
    speeds = timing.scale(joints, pace, 0.95 * cell.limits.joint_speed, cell.limits.joint_acceleration)
    return [
        "collision" if hit else Motion("park", p.arm, q, v, -1, "", p.width, IDENTITY, IDENTITY, pace[0], IDENTITY)
        for p, hit, q, v in zip(parks, hits, joints, speeds, strict=True)
    ]


def _kinematic_faults(starts: Array, joints: Array, reached: Array) -> list[str | None]:
    begins_elsewhere = np.abs(joints[:, 0] - starts).max(axis=1) > 1e-4
    faults = {
        "unreachable": ~reached,
        "joint_jump": begins_elsewhere | (timing.step_sizes(joints).max(axis=1) > MAX_JOINT_STEP),
        "joint_limit": (np.abs(joints) > kinematics.JOINT_LIMITS - _LIMIT_MARGIN).any(axis=(1, 2)),
        # An arm that stands near a singularity may still leave it.
        "singularity": kinematics.dexterity(joints[:, 5:].astype(np.float32)).min(axis=1) < MIN_DEXTERITY,
    }
    return [next((name for name, found in faults.items() if found[i]), None) for i in range(len(joints))]


def _legs(a: Attempt, path: Array, from_event: Array) -> tuple[Leg, Leg]:
    """The approach and the retreat, which differ in what the gripper holds."""
    before, after = finger_gaps(a.event, a.hold.width)
    carried = (a.hold.role, a.hold.tcp_from_object)
    cut, released = EVENT + 1, a.event == "release"
    return (
        Leg(a.arm, path[:cut], a.joints, before, a.poses, None if a.event == "grasp" else carried, from_event[:cut]),
        Leg(
            a.arm,
            path[cut:],
            a.joints,
            after,
            a.placed if released else a.poses,
            None if released else carried,
            from_event[cut:],
        ),
    )


def _scaled(cell: Cell, joints: Array, frames: Array, pace: Array) -> tuple[Array, Array]:
    """Joint path speeds that keep the pace where the limits allow and stop at the event, and the pace that results."""
    ratio = timing.step_sizes(joints) / np.maximum(step_lengths(frames), 1e-9)
    ratio = np.concatenate([ratio[:, :1], (ratio[:, 1:] + ratio[:, :-1]) / 2, ratio[:, -1:]], axis=1)
    wanted = np.maximum(pace * ratio, 0.02)
    wanted[:, EVENT] = 0
    speeds = timing.scale(joints, wanted, 0.95 * cell.limits.joint_speed, cell.limits.joint_acceleration)
    return speeds, speeds / ratio
