"""A subtask's command while it is carried out, and the smooth changes that can be made to the rest of it."""

from dataclasses import dataclass, replace

import numpy as np

from vital.arm import gripper, kinematics, timing
from vital.arm.timing import TICK
from vital.control.intent import Intent
from vital.control.supervisor import obstruction
from vital.errors import VitalError
from vital.geometry.curves import smoothstep
from vital.geometry.poses import Array, invert, rotation_exp, rotation_log, transform
from vital.world.cell import MIN_DEXTERITY, Cell
from vital.world.screen import Leg, screen
from vital.world.state import LEAD, Command
from vital.world.task import Task

_EARLY = 12  # ticks before the event by which a bend is best done, so that the last approach is as it was shown
_BEND_ACCELERATION = 2.0  # m/s², at the tool
_LONGEST_BEND = 30  # ticks; it need not be gentler than that


@dataclass(frozen=True)
class Course:
    time: float  # at which the first row begins
    joints: Array  # (n, arms, 6)
    widths: Array  # (n, arms)
    forces: Array
    event: int = -1  # the row that reaches the event; negative once it has passed, or if there is none
    retreat: int = -1  # the first row after the wait for the gripper
    waited: int = 0  # ticks that were added to that wait
    done: bool = False  # it has run out, and only its last row is kept

    def command(self, look_after: int | None) -> Command:
        # The last look before the end would come too late to change anything.
        soon = look_after if look_after and len(self.joints) > look_after + LEAD else None
        return Command(self.joints, self.widths, self.forces, soon)

    def at(self, time: float) -> "Course":
        """What is left at this time."""
        if (ticks := round((time - self.time) / TICK)) < 0:
            raise VitalError(f"the time has gone back from {self.time:.3f} s to {time:.3f} s within one run")
        rest = slice(min(ticks, len(self.joints) - 1), None)
        done = ticks >= len(self.joints)
        return Course(
            time,
            self.joints[rest],
            self.widths[rest],
            self.forces,
            self.event - ticks,
            self.retreat - ticks,
            self.waited,
            done,
        )

    def braked(self, cell: Cell) -> "Course":
        """It slows to rest as soon as it may, and the grippers stay as they are."""
        kept = self.joints[:LEAD]
        joints = np.concatenate([kept, timing.braking(kept[-2:], cell.limits.joint_acceleration)])
        widths = self.widths[np.minimum(np.arange(len(joints)), LEAD - 1)]
        return Course(self.time, joints, widths, self.forces)

    def waiting(self, ticks: int) -> "Course":
        """With a longer wait at the event."""
        rows = np.insert(np.arange(len(self.joints)), self.retreat, [self.retreat - 1] * ticks)
        return replace(
            self,
            joints=self.joints[rows],
            widths=self.widths[rows],
            retreat=self.retreat + ticks,
            waited=self.waited + ticks,
        )

    def bent(self, cell: Cell, arm: int, wanted: Array) -> "Course | None":
        """With its event at the tool pose `wanted`; None if there is too little time, or it would pass a limit."""
        tools = cell.tcp(arm, self.joints[LEAD:, arm])
        event = tools[self.event - LEAD]
        shift, turn = (wanted - event)[:3, 3], rotation_log(wanted[:3, :3] @ event[:3, :3].T)
        needed = np.sqrt(6 * (np.linalg.norm(shift) + 0.2 * np.linalg.norm(turn)) / _BEND_ACCELERATION) / TICK
        if needed > (left := self.event - LEAD):
            return None
        span = max(needed, min(left - _EARLY, max(_LONGEST_BEND, 1.5 * needed)), min(left, _EARLY))
        share = smoothstep(np.arange(len(tools)) / span)[:, None]
        tools = transform(tools[:, :3, 3] + share * shift, rotation_exp(share * turn) @ tools[:, :3, :3])
        path, reached = kinematics.inverse(
            invert(cell.bases[arm]) @ tools, self.joints[LEAD:, arm], gripper.TOOL_LENGTH
        )
        joints = self.joints.copy()
        joints[LEAD:, arm] = path
        sound = (
            reached.all()
            and (np.abs(path) < kinematics.JOINT_LIMITS).all()
            and kinematics.dexterity(path).min() > 0.7 * MIN_DEXTERITY
            and np.abs(np.diff(joints, axis=0)).max() < cell.limits.joint_speed * TICK
            and np.abs(np.diff(joints, 2, axis=0)).max() < cell.limits.joint_acceleration * TICK**2
        )
        return replace(self, joints=joints) if sound else None

    def is_admissible(self, cell: Cell, holding: Array, widths: Array) -> bool:
        """Whether the robot keeps clear of the table, the cell and itself, as the supervisor will ask."""
        narrowest = np.where(holding, widths, self.widths.min(axis=0))
        rows = self.joints[np.r_[self.event, LEAD : len(self.joints) : 2]]
        return not any(
            obstruction(cell, rows, gaps) for gaps in (narrowest, np.maximum(self.widths.max(axis=0), widths))
        )

    def is_clear(self, task: Task, intent: Intent, poses: dict[str, Array], in_hand: Array | None) -> bool:
        """Whether the way to the event passes the screen among the objects as they now stand."""
        last = self.event if self.event > LEAD else len(self.joints) - 1
        path = self.joints[np.linspace(LEAD, last, 60).round().astype(int), intent.arm]
        places = task.cell.tcp(intent.arm, path)[:, :3, 3]
        # Sizes differ from those described, so the last centimetres of a carry are left unjudged.
        away = np.linalg.norm(places - places[-1], axis=1) - 0.05
        carried = None if in_hand is None else (intent.role, in_hand)
        width = intent.width if carried else float(self.widths[LEAD, intent.arm])
        return not screen(task, [Leg(intent.arm, path, self.joints[LEAD], width, poses, carried, away)])[0]
