"""The executor: one function from what is observed to the next command."""

import msgpack
import numpy as np

from vital.arm import gripper
from vital.control.grasps import Repertoire
from vital.control.memory import Memory
from vital.control.motion import command_for
from vital.control.sequencer import held_role, next_motion
from vital.policy.policy import Policy
from vital.world.state import Command, Observation
from vital.world.task import Task


class Executor:
    """A policy at work on a task, which need not be the one that it was taught."""

    def __init__(self, policy: Policy, task: Task, *, open_loop: bool = False) -> None:
        self._task, self._propose = task, policy.proposer()
        self._repertoire = Repertoire(task, policy.record.skills)

    def step(self, observation: Observation, memory: Memory) -> tuple[Command | None, Memory]:
        """One whole subtask. There is no command when the task is done, or when `memory.gave_up` says why not."""
        motion, memory = next_motion(self._repertoire, self._propose, observation, memory)
        return command_for(self._task, motion, self._standing(observation)) if motion else None, memory

    def pack(self, memory: Memory) -> bytes:
        history = [self._task.goal.conditions.index(condition) for condition in memory.history]
        packed: bytes = msgpack.packb([history, memory.moves_done, memory.grasps, memory.flipped])
        return packed

    def unpack(self, packed: bytes) -> Memory:
        """From what `pack` gave, for the same task and policy."""
        history, *rest = msgpack.unpackb(packed)
        return Memory(frozenset(self._task.goal.conditions[i] for i in history), *rest)

    def _standing(self, observation: Observation) -> Command:
        """The command that changes nothing: a gripper that holds something keeps squeezing."""
        roles = [held_role(self._task, observation, arm) for arm in range(len(observation.joints))]
        forces = [self._task.objects[role].object.grip_force if role else gripper.MIN_FORCE for role in roles]
        widths = np.where(observation.holding, 0.0, observation.widths.clip(0, gripper.STROKE))
        return Command(observation.joints[None], widths[None], np.array(forces))
