"""Physics for a planned episode: a floating gripper, simulated around each grasp, strike and release.

Between those windows the object keeps its place in the hand, provided that a bound on the grip's load holds; where
it does not, the whole carry is simulated. The screen has already shown that nothing else is touched on the way.
"""

from dataclasses import dataclass

import numpy as np

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.control.motion import Motion, finger_gaps
from vital.geometry.poses import Array, apply, invert, rotation_angle
from vital.twin.floating import CAREFUL_ITERATIONS, QUICK_ITERATIONS, FloatingTwin, tips_of
from vital.twin.world import GRAVITY, STEPS_PER_TICK
from vital.world.goals import Judge
from vital.world.state import Facts, Scene

TIGHTNESS = 0.7  # episodes at the edge of a tolerance are chaotic, so only this share of it is accepted

_WINDOW_TICKS = 60
_WINDOW = 0.005  # m of travel that is simulated before a release or a strike, and after a grasp
_NEAR = 0.03  # m between bounding spheres, for an object to take part in a window
_CLOSING_GAP = 0.008
_MAX_SLIP = (0.005, np.radians(8))
_MAX_DISPLACEMENT = (0.02, np.radians(10))
_GRIP_RADIUS = 0.007  # m; the lever with which a pad resists twisting, less a third for the arm's acceleration
_SETTLE_TICKS = round(2.0 / TICK)


@dataclass(frozen=True)
class Candidate:
    """An episode that passed the kinematic and collision screen."""

    scene: Scene
    motions: list[Motion]


class _RejectedError(Exception):
    pass


def validate(twin: FloatingTwin, candidate: Candidate) -> str | None:
    """Why the episode is rejected, or None."""
    # The quick solver can lose a sound grip on a small object, so a lost grip gets a second look.
    for iterations in (QUICK_ITERATIONS, CAREFUL_ITERATIONS):
        twin.set_iterations(iterations)
        try:
            return _Run(twin, candidate).verdict()
        except _RejectedError as rejection:
            reason = str(rejection)
    return reason


class _Run:
    def __init__(self, twin: FloatingTwin, candidate: Candidate) -> None:
        self._twin, self._task = twin, twin.task
        self._motions = [motion for motion in candidate.motions if motion.event != "park"]
        self._poses = dict(candidate.scene.poses)
        self._in_hand: dict[str, tuple[Array, float]] = {}  # tcp_from_object and the gap, by role
        self._present: list[str] = []
        self._moving: frozenset[str] = frozenset()
        twin.touches.clear()

    def verdict(self) -> str | None:
        strict = Judge(self._task.goal, self._task.shapes, TIGHTNESS)
        for motion in self._motions:
            whole = motion.event != "grasp" and not self._grip_suffices(motion)
            before, after = motion.ticks()
            before = before if whole else before[-1 if motion.event == "grasp" else -_WINDOW_TICKS :]
            tcp = self._task.cell.tcp(motion.arm, np.concatenate([before, after[:_WINDOW_TICKS]]))
            if motion.event == "grasp":
                self._grasp(motion, tcp[0], tcp[1:])
            else:
                self._carry(motion, tcp[: len(before)], tcp[len(before) :], whole=whole)
            if strict.needs_history:
                strict.watch(self._facts())
        if strict.verdict(self._facts()) is None:
            return None
        strict.tightness = 1.0
        return strict.verdict(self._facts()) or "margin"

    def _facts(self) -> Facts:
        held = frozenset(self._in_hand)
        return Facts(dict(self._poses), held, held, self._moving, self._twin.touches)

    def _grasp(self, motion: Motion, event: Array, retreat: Array) -> None:
        twin, force = self._twin, self._task.objects[motion.role].object.grip_force
        planned = invert(event) @ self._poses[motion.role]
        self._stage(motion.role)
        gap = gripper.opening(motion.width, _CLOSING_GAP)
        twin.fingers.reset(gap)
        closing = int((gap - motion.width) / gripper.SPEED / TICK) + 4
        lift = retreat[: _ticks_within(retreat, event)]
        twin.follow(
            tips_of(np.concatenate([event[None].repeat(closing, axis=0), lift]), motion.width), 0.0, force, jump=True
        )
        self._check_grip(motion, lift[-1], planned)
        self._poses[motion.role] = motion.end @ self._in_hand[motion.role][0]

    def _carry(self, motion: Motion, approach: Array, retreat: Array, *, whole: bool) -> None:
        twin, force, role = self._twin, self._task.objects[motion.role].object.grip_force, motion.role
        in_hand, width = self._in_hand[role]
        event = approach[-1]
        # A strike lands before its event, by the length of the follow-through.
        lead = max(0.0, (motion.anchor @ motion.moving_from_tcp)[2, 3] - event[2, 3])
        if not whole:
            approach = approach[-_ticks_within(approach[::-1], event, lead) - 1 :]
        self._poses[role] = event @ in_hand
        self._stage(role)
        twin.place({role: approach[0] @ in_hand})
        twin.fingers.reset(width)
        if motion.event == "mark":
            away = retreat[: _ticks_within(retreat, event, lead)]
            twin.follow(tips_of(np.concatenate([approach, away]), width), 0.0, force, jump=True, carried=role)
            self._check_grip(motion, away[-1], in_hand, slack=2.0)
            self._poses[role] = motion.end @ self._in_hand[role][0]
            twin.put_away([role])
            self._present.remove(role)
        else:
            twin.follow(tips_of(approach, width), 0.0, force, jump=True, carried=role)
            self._check_grip(motion, event, in_hand)
            del self._in_hand[role]
            twin.follow(tips_of(event[None].repeat(4, axis=0), width), finger_gaps("release", width)[1], force)
        self._settle()
        if motion.event == "release" and motion is not self._motions[-1]:
            # What follows was planned around the object standing where it was let go.
            expected = event @ in_hand
            shift, turn = np.hypot(*(self._poses[role] - expected)[:2, 3]), rotation_angle(self._poses[role], expected)
            if shift > _MAX_DISPLACEMENT[0] or (turn > _MAX_DISPLACEMENT[1] and not self._task.shapes[role].round):
                raise _RejectedError("displaced")

    def _stage(self, role: str) -> None:
        """Bring in the objects near this one, and whatever may be holding those up."""
        others = [other for other in self._poses if other != role and other not in self._in_hand]
        self._present = [role]
        for present in self._present:
            near = [other for other in others if other not in self._present and self._near(present, other)]
            self._present += [
                other for other in near if present == role or self._base(other) < self._base(present) - 0.001
            ]
        self._twin.put_away(other for other in self._poses if other not in self._present)
        self._twin.place({present: self._poses[present] for present in self._present})

    def _base(self, role: str) -> float:
        return float(self._task.shapes[role].base(self._poses[role])[2])

    def _near(self, a: str, b: str) -> bool:
        """Whether their boxes along the cell's axes come within a few centimetres."""
        reach = sum(np.abs(self._poses[role][:3, :3]) @ self._task.shapes[role].half for role in (a, b))
        return bool((np.abs(self._poses[a] - self._poses[b])[:3, 3] < reach + _NEAR).all())

    def _check_grip(self, motion: Motion, tcp: Array, expected: Array, slack: float = 1.0) -> None:
        twin, role = self._twin, motion.role
        if twin.bodies[role] not in twin.fingers.squeezed():
            raise _RejectedError("missed_grasp" if motion.event == "grasp" else "dropped")
        in_hand = invert(tcp) @ twin.pose(role)
        shift = np.linalg.norm((in_hand @ invert(expected))[:3, 3])
        if shift > slack * _MAX_SLIP[0] or rotation_angle(in_hand, expected) > slack * _MAX_SLIP[1]:
            raise _RejectedError("slipped")
        self._in_hand[role] = in_hand, twin.fingers.width
        self._poses |= {other: twin.pose(other) for other in self._present}

    def _grip_suffices(self, motion: Motion) -> bool:
        """Whether friction surely holds the object's weight and its twist about the closing axis, all the way."""
        thing = self._task.objects[motion.role].object
        weight = GRAVITY * thing.mass
        friction = 2 * thing.grip_force * thing.friction * gripper.PAD_FRICTION
        _, y, z = apply(self._in_hand[motion.role][0], thing.shape.mass_distribution[0])
        return bool(weight * (1 + np.hypot(y, z) / _GRIP_RADIUS) < friction)

    def _settle(self) -> None:
        twin = self._twin
        twin.put_gripper_away()
        quiet = 0
        for _ in range(_SETTLE_TICKS):
            for _ in range(STEPS_PER_TICK):
                twin.step()
            # A topple starts slowly, so rest is judged strictly here and must last.
            quiet = 0 if twin.moving(self._present, share=0.25) else quiet + 1
            if quiet == 3:
                break
        self._moving = (self._moving - set(self._present)) | twin.moving(self._present)
        self._poses |= {role: twin.pose(role) for role in self._present}


def _ticks_within(tcp: Array, event: Array, extra: float = 0.0) -> int:
    """How many of these frames, at least two, pass before the tool is out of the window around the event."""
    outside = np.linalg.norm(tcp[:, :3, 3] - event[:3, 3], axis=1) > _WINDOW + extra
    return max(2, int(outside.argmax()) + 1 if outside.any() else len(tcp))
