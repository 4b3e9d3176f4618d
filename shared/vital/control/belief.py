"""What the executor makes of noisy, biased and missing poses.

A held object is seen at `tool + R h + b`, with `h` its place in the hand and `b` the camera's bias. A Kalman filter
tells the two apart as the hand turns, and `b` then serves every object.
"""

from dataclasses import dataclass, replace

import numpy as np

from vital.control.resting import settled
from vital.control.sightings import Track, alike, tracked
from vital.geometry.poses import Array, invert, transform, turned_toward
from vital.world.shape import Shape, nearest_object
from vital.world.state import Observation
from vital.world.task import Task

NOISE = 0.003  # m; this and the next are standard deviations
_BIAS = 0.015
_BIAS_PER_METRE = 0.02  # a camera that is a degree off is off differently everywhere
_IN_HAND = np.array([0.003, 0.015, 0.015])  # the pads centre an object along x
_SLIP = 0.0007  # from one look to the next
SIZE = 0.046  # of an object, as a share
_SIZES = (0.88, 1.12)  # a width outside these shares is of another part of the object, and says nothing of its size
_CLOSING, _LIFTED = 10, 0.01  # looks and m; until either, the table may keep an object askew between the pads
_UNFELT = 2  # looks without contact, after which an object has been dropped or let go


@dataclass(frozen=True)
class Grip:
    role: str
    tcp_from_object: Array
    size: float  # as a share of the described one
    place: Array  # (3,) of the tool at the last look
    unfelt: int = 0
    closing: int = 0  # looks for which its size may still be read again
    meant: Array | None = None  # tcp_from_object as first thought
    stood: bool = False


@dataclass(frozen=True)
class Belief:
    tracks: dict[str, Track]
    grips: tuple[Grip | None, ...]
    bias: Array  # (3,)
    covariance: Array  # of the bias, and then of each arm's `h`

    @classmethod
    def first(cls, arms: int, bias: Array) -> "Belief":
        return cls({}, (None,) * arms, bias, np.eye(3 + 3 * arms) * _BIAS**2)

    def outdated(self) -> "Belief":
        """Anything may have moved: the old poses serve only until their objects are seen again."""
        tracks = {role: Track(track.pose, 0) for role, track in self.tracks.items()}
        return replace(self, tracks=tracks, grips=(None,) * len(self.grips))

    def poses(self, task: Task, joints: Array) -> dict[str, Array]:
        """Where the objects are, with the arms at these joints."""
        held = {g.role: task.cell.tcp(arm, joints[arm]) @ g.tcp_from_object for arm, g in enumerate(self.grips) if g}
        unbiased = transform(-self.bias)
        return settled(task, {role: unbiased @ t.pose for role, t in self.tracks.items() if role not in held}) | held

    def size(self, role: str, shape: Shape, resting: Array) -> float:
        """A free object's size as a share of the described one, from how high its centre is seen."""
        spread = SIZE * shape.depth_below(resting[2, :3])
        excess = self.tracks[role].pose[2, 3] - self.bias[2] - resting[2, 3]
        return float(np.clip(1 + SIZE * spread * excess / (spread**2 + self.covariance[2, 2] + NOISE**2 / 2), *_SIZES))


def updated(task: Task, belief: Belief, observation: Observation, grasping: dict[int, tuple[str, Array]]) -> Belief:
    """The belief after one more look. `grasping` has the role and tcp_from_object that each arm meant to close on."""
    held = {grip.role for grip in belief.grips if grip}
    seen = {
        role: tracked(belief.tracks.get(role), pose, task.shapes[role])
        for role, pose in observation.poses.items()
        if role not in held
    }
    belief = replace(belief, tracks=belief.tracks | seen)
    for arm, grip in enumerate(belief.grips):
        if observation.holding[arm]:
            tool = task.cell.tcp(arm, observation.joints[arm])
            if grip is None or grip.closing:
                belief = _gripped(task, belief, observation, arm, tool, grasping.get(arm))
            else:
                belief = _carried(task, belief, observation.poses.get(grip.role), arm, grip, tool)
        elif grip:
            belief = _with(belief, arm, replace(grip, unfelt=grip.unfelt + 1) if grip.unfelt + 1 < _UNFELT else None)
    return belief


def glanced(task: Task, belief: Belief, observation: Observation, grasping: dict[int, tuple[str, Array]]) -> Belief:
    """Open loop: the poses are taken as they come, and an object is taken to sit in the hand as it was meant to."""
    belief = replace(belief, tracks=belief.tracks | {role: Track(pose, 1) for role, pose in observation.poses.items()})
    grips = []
    for arm, grip in enumerate(belief.grips):
        tool = task.cell.tcp(arm, observation.joints[arm])
        if observation.holding[arm] and not grip and (found := grasping.get(arm) or _nearest(task, belief, tool)):
            grip = Grip(*found, 1.0, tool[:3, 3])
        grips.append(grip if observation.holding[arm] else None)
    return replace(belief, grips=tuple(grips))


def _nearest(task: Task, belief: Belief, tool: Array) -> tuple[str, Array] | None:
    """What a gripper must have closed on, and tcp_from_object, centred between the pads."""
    held = {grip.role for grip in belief.grips if grip}
    poses = settled(task, {r: transform(-belief.bias) @ t.pose for r, t in belief.tracks.items() if r not in held})
    if not poses:
        return None
    in_hand = invert(tool) @ poses[role := nearest_object(task.shapes, poses, tool[:3, 3])]
    in_hand[0, 3] -= sum(task.shapes[role].span_in(in_hand)) / 2
    return role, in_hand


def _gripped(
    task: Task, belief: Belief, observation: Observation, arm: int, tool: Array, meant: tuple[str, Array] | None
) -> Belief:
    """The pads have just closed, or are still closing: what they hold, how large it is, and how it sits."""
    before = belief.grips[arm]
    meant = (before.role, before.meant) if before and before.meant is not None else meant
    if (found := meant or _nearest(task, belief, tool)) is None:
        return belief
    role, in_hand = found[0], found[1].copy()
    size = _size_between(task.shapes[role], in_hand, observation.widths[arm])
    # If it was seen standing when the pads closed, its height in the hand is known whatever the camera says.
    stood = before.stood if before else meant is not None or belief.tracks[role].looks > 1
    up = tool[2, :3] * stood
    in_hand[:3, 3] += up * (size - 1) * task.shapes[role].depth_below((tool @ in_hand)[2, :3])
    place, looks = (before.place, before.closing) if before else (tool[:3, 3], _CLOSING)
    closing = (looks - 1) * int(np.linalg.norm(tool[:3, 3] - place) < _LIFTED)
    grip = Grip(role, in_hand, size, place, closing=closing, meant=found[1], stood=stood)
    return _with(replace(belief, covariance=_after_grasp(belief.covariance, arm, up)), arm, grip)


def _size_between(shape: Shape, tcp_from_object: Array, width: float) -> float:
    described = shape.width_in(tcp_from_object)
    size = float(width / described) if described else 1.0
    return size if _SIZES[0] < size < _SIZES[1] else 1.0


def _after_grasp(covariance: Array, arm: int, up: Array) -> Array:
    """The covariance with this arm's `h` in doubt afresh, except along `up`, in the tool's frame."""
    covariance, rows, along = covariance.copy(), _rows(arm), np.outer(up, up)
    across = np.eye(3) - along
    covariance[rows], covariance[:, rows] = 0, 0
    covariance[rows, rows] = across @ np.diag(_IN_HAND**2) @ across + along * NOISE**2
    return covariance


def _carried(task: Task, belief: Belief, seen: Array | None, arm: int, grip: Grip, tool: Array) -> Belief:
    """One step of the Kalman filter, for a held object that is `seen` there or else hidden."""
    rows, covariance, in_hand, bias = _rows(arm), belief.covariance.copy(), grip.tcp_from_object, belief.bias
    covariance[:3, :3] += np.eye(3) * _BIAS_PER_METRE**2 * 0.1 * np.linalg.norm(tool[:3, 3] - grip.place)
    covariance[rows, rows] += np.eye(3) * _SLIP**2
    if seen is not None:
        model = np.zeros((3, len(covariance)))
        model[:, :3], model[:, rows] = np.eye(3), tool[:3, :3]
        surprise = (seen - tool @ in_hand)[:3, 3] - bias
        gain = covariance @ model.T @ np.linalg.inv(model @ covariance @ model.T + np.eye(3) * NOISE**2)
        change, covariance = gain @ surprise, covariance - gain @ model @ covariance
        in_hand = turned_toward(in_hand, alike(invert(tool) @ seen, in_hand, task.shapes[grip.role]), 0.5)
        in_hand[:3, 3] += change[rows]
        bias = bias + change[:3]
    # Should it be hidden when it is let go, it is where the hand last had it.
    tracks = belief.tracks | {grip.role: Track(transform(bias) @ tool @ in_hand, 0)}
    return _with(Belief(tracks, belief.grips, bias, covariance), arm, Grip(grip.role, in_hand, grip.size, tool[:3, 3]))


def _rows(arm: int) -> slice:
    return slice(3 + 3 * arm, 6 + 3 * arm)


def _with(belief: Belief, arm: int, grip: Grip | None) -> Belief:
    return replace(belief, grips=(*belief.grips[:arm], grip, *belief.grips[arm + 1 :]))
