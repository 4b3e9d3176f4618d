"""Joint targets that follow a moving aim as closely as the limits allow."""

import numpy as np

from vital.arm.timing import TICK
from vital.geometry.poses import Array
from vital.world.cell import Limits

_GAIN = 20.0  # 1/s, on the joints' lag


class Tracker:
    def __init__(self, limits: Limits, joints: Array, shares: tuple[float, float]) -> None:
        """It starts at rest, and uses these shares of the limits on speed and on acceleration."""
        self._speed, self._acceleration = shares[0] * limits.joint_speed, shares[1] * limits.joint_acceleration
        self.joints, self._velocity = joints, np.zeros_like(joints)

    @property
    def at_rest(self) -> bool:
        return not self._velocity.any()

    def follow(self, aim: Array, pace: Array) -> Array:
        """The next tick's targets, for an aim that is here now and moves at this pace."""
        lag = aim - self.joints
        catching_up = np.sign(lag) * np.minimum(_GAIN * np.abs(lag), np.sqrt(self._acceleration * np.abs(lag)))
        change = np.clip(pace + catching_up, -self._speed, self._speed) - self._velocity
        return self._advance(np.clip(change, -self._acceleration * TICK, self._acceleration * TICK))

    def brake(self) -> Array:
        """The next tick's targets on a straight way to rest."""
        return self._advance(-self._velocity / max(1.0, np.abs(self._velocity).max() / (self._acceleration * TICK)))

    def _advance(self, change: Array) -> Array:
        self._velocity = self._velocity + change
        self.joints = self.joints + self._velocity * TICK
        return self.joints
