"""The UR5e's links and the gripper's housing: masses, torques, and capsules that enclose them."""

from typing import NamedTuple

import numpy as np

from vital.arm.kinematics import D
from vital.geometry.poses import Array

Point = tuple[float, float, float]


class Capsule(NamedTuple):
    link: int  # 0 is the base; ends are in that link's frame
    a: Point
    b: Point
    radius: float


BASE = Capsule(0, (0, 0, 0.077), (0, 0, 0.15), 0.075)
SHOULDER = Capsule(1, (0, 0, D[0]), (0, -0.14, D[0]), 0.062)
UPPER_ARM = Capsule(2, (0, 0, 0.138), (-0.425, 0, 0.138), 0.056)
ELBOW = Capsule(3, (0, 0, 0.02), (0, 0, 0.14), 0.058)
FOREARM = Capsule(3, (0, 0, 0.007), (-0.3922, 0, 0.007), 0.042)
CAPSULES = (
    BASE,
    SHOULDER,
    UPPER_ARM,
    ELBOW,
    FOREARM,
    Capsule(4, (0, 0, -0.005), (0, 0, D[3]), 0.042),
    Capsule(5, (0, 0, -0.015), (0, 0, D[4]), 0.042),
    Capsule(6, (0, 0, -0.015), (0, 0, D[5] + 0.04), 0.042),
    Capsule(6, (-0.025, 0, D[5] + 0.065), (0.025, 0, D[5] + 0.065), 0.042),
)
# Which capsules a link can fold onto: every link from the given one outward can reach that capsule.
FOLDS = ((BASE, 4), (SHOULDER, 4), (UPPER_ARM, 4), (ELBOW, 6), (FOREARM, 6))

LINK_MASSES = (3.761, 8.058, 2.846, 1.37, 1.3, 0.365)
LINK_CENTRES: tuple[Point, ...] = (
    (0, -0.00193, D[0] - 0.02561),
    (-0.2125, 0, 0.11336),
    (-0.2422, 0, 0.0265),
    (0, -0.01634, D[3] - 0.0018),
    (0, 0.01634, D[4] - 0.0018),
    (0, 0, D[5] - 0.001159),
)
TORQUES = (150.0, 150.0, 150.0, 28.0, 28.0, 28.0)


def _spheres_along(capsule: Capsule) -> Array:
    """Rows of link, x, y, z and radius; the spheres swell just enough to close the gaps between them."""
    length = float(np.linalg.norm(np.subtract(capsule.b, capsule.a)))
    gaps = int(np.ceil(length / (1.1 * capsule.radius)))
    radius = np.hypot(capsule.radius, length / gaps / 2)
    return np.array([(capsule.link, *centre, radius) for centre in np.linspace(capsule.a, capsule.b, gaps + 1)])


SPHERES = np.concatenate([_spheres_along(capsule) for capsule in CAPSULES[1:]])
