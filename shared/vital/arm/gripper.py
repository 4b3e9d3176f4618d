"""The Robotiq 2F-140. In the tool frame z points out of the gripper and the fingers close along x."""

import math
from functools import lru_cache

import numpy as np

from vital.geometry.poses import Array

STROKE = 0.140
SPEED = 0.25  # m/s, of the gap
MIN_FORCE, MAX_FORCE = 10.0, 125.0
MASS = 1.025
PAYLOAD = 2.5

TOOL_LENGTH = 0.21  # flange to tool point, coupling included: about the middle of the pads
PAD = np.array([0.010, 0.027, 0.065])  # thickness, width, length
PAD_FRICTION = 1.0
# The linkage behind each pad, as a capsule: its ends, from the middle of the pad's tip edge, and its radius.
FINGER = (np.array([0.018, 0.0, -0.068]), np.array([0.024, 0.0, -0.125]), 0.017)

RELEASE_GAP = 0.03  # how much wider than the object the fingers open to let go, so that they miss its neighbours
APPROACH_GAP = 0.06


def tip_reach(width: float) -> float:
    """Flange to fingertips. The fingers swing on 100 mm links, so the tips advance as they close."""
    return 0.1442 + math.sqrt(0.1**2 - (width / 2) ** 2)


def opening(object_width: float, gap: float) -> float:
    return min(STROKE, object_width + gap)


@lru_cache(maxsize=512)
def finger_spheres(width: float) -> Array:
    """Spheres (n, 4) of x, y, z and radius that fill both fingers, in the tool frame."""
    corner = 0.005
    tips = [(corner, side * (PAD[1] / 2 - corner), -corner, corner * 1.4) for side in (-1, 1)]
    pads = [(0.009, 0.0, -depth, 0.014) for depth in (0.016, 0.034, 0.052)]
    links = [(*centre, FINGER[2] * 1.25) for centre in np.linspace(FINGER[0], FINGER[1], 3)]
    finger = np.array(tips + pads + links) + np.array([width / 2, 0.0, tip_reach(width) - TOOL_LENGTH, 0.0])
    return np.concatenate([finger, finger * [-1, 1, 1, 1]])
