"""Distances between an arm, made of spheres, and what surrounds it, made of rounded prisms."""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from vital.arm import body
from vital.arm.gripper import TOOL_LENGTH
from vital.arm.kinematics import D
from vital.geometry.poses import Array

ARM_SPHERES = len(body.SPHERES)
RUN = 10  # waypoints that share one bounding box in the broad phase


@dataclass(frozen=True)
class Prisms:
    """Boxes swollen sideways and all round. That one shape is also a cylinder, a capsule and a sphere."""

    frames: Array  # (..., p, 4, 4)
    sizes: Array  # (p, 5): half x, half y, half z, radius about z, radius all round

    def distance(self, points: Array) -> Array:
        """Signed distances (p, n) from points (3, n) to unbatched prisms."""
        return _prism_distance(self.frames, self.sizes, points[None])


def _placement(links: Array, points: Array) -> Array:
    """The matrix (n, 28) that takes an arm's stacked link frames to points (n, 3) on those links."""
    matrix = np.zeros((len(points), 7, 4), np.float32)
    matrix[np.arange(len(points)), links.astype(int)] = np.c_[points, np.ones(len(points))]
    return matrix.reshape(-1, 28)


_SPHERES = _placement(body.SPHERES[:, 0], body.SPHERES[:, 1:4])
_LINKS = np.array([capsule.link for capsule in body.CAPSULES])
_ENDS = np.array([(capsule.a, capsule.b) for capsule in body.CAPSULES])
_CAPSULE_ENDS = _placement(_LINKS.repeat(2), _ENDS.reshape(-1, 3))
_CAPSULE_RADII = np.array([capsule.radius for capsule in body.CAPSULES])


def sphere_centres(frames: Array, tool_spheres: Array) -> Array:
    """Centres (b, s, 3, k) of the arm's spheres and then of `tool_spheres` (b, t, 4), given in the tool frame."""
    b, k = len(frames), frames.shape[-1]
    stacked = frames.reshape(b, 28, 3 * k)
    local = (tool_spheres * [1, 1, 1, 0] + [0, 0, D[5] + TOOL_LENGTH, 1]).astype(frames.dtype)
    return np.concatenate([_SPHERES @ stacked, local @ stacked[:, 24:]], axis=1).reshape(b, -1, 3, k)


def sphere_radii(tool_spheres: Array) -> Array:
    arm = np.broadcast_to(body.SPHERES[:, 4], (len(tool_spheres), ARM_SPHERES))
    return np.concatenate([arm, tool_spheres[..., 3]], axis=1, dtype=np.float32)


def capsule_ends(frames: Array) -> Array:
    """Both ends (b, c, 2, 3, k) of each of the arm's capsules."""
    b, k = len(frames), frames.shape[-1]
    ends: Array = (_CAPSULE_ENDS @ frames.reshape(b, 28, 3 * k)).reshape(b, -1, 2, 3, k)
    return ends


def self_clearance(frames: Array, centres: Array, radii: Array) -> Array:
    """The least gap (b,) between an arm's outer parts and the inner ones that they can fold onto."""
    ends = capsule_ends(frames)
    gaps = []
    for capsule, outer_link in body.FOLDS:
        first = np.searchsorted(body.SPHERES[:, 0], outer_link)
        axis = ends[:, body.CAPSULES.index(capsule)]
        gaps.append(_capsule_gap(centres[:, first:], radii[:, first:], axis) - capsule.radius)
    least: Array = np.min(gaps, axis=0)
    return least


def arm_clearance(centres: Array, radii: Array, other_frames: Array) -> Array:
    """The least gap (b,) between spheres and another arm that may be moving too."""
    ends = capsule_ends(other_frames).swapaxes(0, 1)
    least: Array = (np.array([_capsule_gap(centres, radii, axis) for axis in ends]).T - _CAPSULE_RADII).min(axis=1)
    return least


def arm_prisms(frames: Array, tool_spheres: Array) -> Prisms:
    """Arms that stand still, from their link frames (b, 7, 4, 3, 1), with the spheres (t, 4) on their tools."""
    ends = capsule_ends(frames)[..., 0]
    half = np.linalg.norm(_ENDS[:, 1] - _ENDS[:, 0], axis=-1) / 2
    z = (ends[:, :, 1] - ends[:, :, 0]) / (2 * half[:, None])
    # Every capsule's axis lies in a plane of its link's frame, so one of that frame's axes is square to it.
    x = frames[:, _LINKS, np.abs(_ENDS[:, 1] - _ENDS[:, 0]).argmin(axis=1)][..., 0]
    capsules = np.stack([x, np.cross(z, x), z, ends.mean(axis=2)], axis=-1)
    low = (tool_spheres[:, :3] - tool_spheres[:, 3:]).min(axis=0)
    high = (tool_spheres[:, :3] + tool_spheres[:, 3:]).max(axis=0)
    tool = frames[:, 6, :, :, 0].swapaxes(1, 2).copy()
    tool[..., 3] += tool[..., :3] @ ((low + high) / 2 + [0, 0, D[5] + TOOL_LENGTH])
    placed = np.zeros((len(frames), len(half) + 1, 4, 4))
    placed[..., :3, :] = np.concatenate([capsules, tool[:, None]], axis=1)
    sizes = np.zeros((len(half) + 1, 5))
    sizes[:-1, 2], sizes[:-1, 4], sizes[-1, :3] = half, _CAPSULE_RADII, (high - low) / 2
    return Prisms(placed, sizes)


def prism_hits(centres: Array, radii: Array, prisms: Prisms, present: Array) -> Array:
    """Whether (b,) spheres (b, s, 3, k) with radii (b, s, k) cut into any prism that is `present` (b, p)."""
    b, s, _, k = centres.shape
    runs = [centres[..., i::RUN] for i in range(RUN)]
    reach = np.maximum(radii[..., ::RUN], radii[..., RUN - 1 :: RUN])[:, :, None]
    low = (reduce(np.minimum, runs) - reach).swapaxes(1, 2).reshape(b, 3, 1, -1)
    high = (reduce(np.maximum, runs) + reach).swapaxes(1, 2).reshape(b, 3, 1, -1)
    frames, sizes = prisms.frames.astype(np.float32), prisms.sizes.astype(np.float32)
    half = sizes[:, :3] + sizes[:, 3:4] * np.array([1, 1, 0], np.float32)
    extent = np.einsum("bpij,pj->bip", np.abs(frames[..., :3, :3]), half) + sizes[:, 4]
    middle = frames[..., :3, 3].swapaxes(1, 2)
    near = ((low < (middle + extent)[..., None]) & (high > (middle - extent)[..., None])).all(axis=1)
    row, prism, sphere, run = np.unravel_index(np.flatnonzero(near & present[..., None]), (b, len(sizes), s, k // RUN))
    points = centres.reshape(b, s, 3, -1, RUN)[row, sphere, :, run]
    distance = _prism_distance(frames[row, prism], sizes[prism], points)
    hits = np.zeros(b, bool)
    hits[row[(distance < radii.reshape(b, s, -1, RUN)[row, sphere, run]).any(axis=1)]] = True
    return hits


def _prism_distance(frames: Array, sizes: Array, points: Array) -> Array:
    """Signed distances (n, k) from points (n, 3, k) to one prism (n, ...) a row."""
    local = frames[:, :3, :3].swapaxes(1, 2) @ (points - frames[:, :3, 3:])
    x, y, z = (np.abs(local) - sizes[:, :3, None]).swapaxes(0, 1)
    distance: Array = _corner_distance(_corner_distance(x, y) - sizes[:, 3:4], z) - sizes[:, 4:]
    return distance


def _corner_distance(a: Array, b: Array) -> Array:
    distance: Array = np.sqrt(np.maximum(a, 0) ** 2 + np.maximum(b, 0) ** 2) + np.minimum(np.maximum(a, b), 0)
    return distance


def _capsule_gap(centres: Array, radii: Array, axis: Array) -> Array:
    """The least distance (b,) from spheres (b, s, 3, k) to a moving segment (b, 2, 3, k)."""
    along, offset = axis[:, 1] - axis[:, 0], centres - axis[:, :1]
    length2 = (along**2).sum(axis=1)[:, None]
    dot = np.einsum("bsck,bck->bsk", offset, along)
    t = np.clip(dot / length2, 0, 1)
    distance2 = np.einsum("bsck,bsck->bsk", offset, offset) - t * (2 * dot - t * length2)
    gap: Array = (np.sqrt(np.maximum(distance2.min(axis=2), 0)) - radii).min(axis=1)
    return gap
