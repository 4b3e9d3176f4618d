"""One policy on one task, ready to answer."""

import numpy as np

from vital.arm import gripper
from vital.control.grasps import Repertoire
from vital.control.memory import Memory
from vital.control.planner import Planner, initial_state, solve
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Observation
from vital.world.task import Task
from vital_policy.plans import Plans
from vital_policy.subtasks import subtasks_of

_REFUSALS = 100  # after which a trial plan is not worth more time


class Served:
    def __init__(self, item: str, policy: Policy, task: Task, cell: str) -> None:
        """`cell` is the identity of the cell whose corrections apply. Both uses of the model are in this class."""
        self.id, self.policy, self.task, self.cell = item, policy, task, cell
        self.subtasks = subtasks_of(task, policy.record.skills)
        # A client that says where it sees the carried object has taken the camera's bias out by that alone.
        offsets = [policy.offsets(cell, open_loop=True) - policy.bias(cell), policy.offsets(cell, open_loop=False)]
        self.plans = Plans(policy.tracker(cell), np.array(offsets), task, self.subtasks)
        self.exercised = False
        self._executors: dict[bool, Executor] = {}

    def executor(self, *, open_loop: bool) -> Executor:
        if open_loop not in self._executors:
            self._executors[open_loop] = Executor(self.policy, self.task, open_loop=open_loop, cell=self.cell)
        return self._executors[open_loop]

    def exercise(self) -> None:
        """Plan a whole scene and take a first step, so that every object's geometry has been worked out."""
        self.exercised = True
        scene, arms = draw_scene(self.task, stream(Purpose.CHECK, 0, 0)), len(self.task.cell.arms)
        planner = Planner(Repertoire(self.task, self.policy.record.skills), budget=_REFUSALS)
        solve(self.task, self.policy.proposer(), [planner.episode(initial_state(self.task, scene))])
        observation = Observation(0.0, scene.joints, np.full(arms, gripper.STROKE), np.zeros(arms, bool), scene.poses)
        self.executor(open_loop=False).step(observation, Memory())
