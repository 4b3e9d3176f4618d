"""The two fingers of a simulated 2F-140: coupled, speed-limited, and squeezing with a set force."""

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.twin.engine import bullet

_TOP_SPEED = gripper.SPEED / 2  # of one finger


class Fingers:
    def __init__(self, client: int, body: int, links: tuple[int, int]) -> None:
        self._client, self._body, self._links = client, body, links
        self.closing = False
        origin = (0, 0, 0)
        # Without the gear, two saturated motors would let the object drift sideways.
        gear = bullet.createConstraint(
            body, links[0], body, links[1], bullet.JOINT_GEAR, (1, 0, 0), origin, origin, physicsClientId=client
        )
        bullet.changeConstraint(gear, gearRatio=-1, erp=0.5, maxForce=1000, physicsClientId=client)
        for link in links:
            bullet.changeDynamics(
                body,
                link,
                lateralFriction=gripper.PAD_FRICTION,
                spinningFriction=0.01,
                frictionAnchor=1,
                physicsClientId=client,
            )

    @property
    def width(self) -> float:
        a, b = bullet.getJointStates(self._body, self._links, self._client)
        return float(a[0] + b[0])

    def reset(self, width: float) -> None:
        for link in self._links:
            bullet.resetJointState(self._body, link, width / 2, 0, self._client)

    def drive(self, width: float, target: float, force: float) -> None:
        """Head from `width` for `target`. Velocity control, as a speed-limited position motor would under-grip."""
        speed = max(-_TOP_SPEED, min(_TOP_SPEED, (target - width) / (2 * TICK)))
        closing = target < width - 0.001
        if self.closing and not closing:
            # Bullet now and then stores a contact with its normal reversed, which glues a pad to the object.
            # Setting a link's collision filter, here to what it was, makes it forget its contacts.
            for link in self._links:
                bullet.setCollisionFilterGroupMask(self._body, link, 1, -1, self._client)
        self.closing = closing
        bullet.setJointMotorControlArray(
            self._body,
            self._links,
            bullet.VELOCITY_CONTROL,
            targetVelocities=(speed, speed),
            forces=(force, force),
            physicsClientId=self._client,
        )

    def squeezed(self) -> set[int]:
        """The bodies that both fingers press on."""
        a, b = (
            {
                point[2]
                for point in bullet.getContactPoints(self._body, -1, link, physicsClientId=self._client)
                if point[9] > 0
            }
            for link in self._links
        )
        return (a & b) - {self._body}
