"""The trained stacking policy at work in a simulated cell, and what truly happens there."""

from dataclasses import dataclass, field

import numpy as np

from making import task_named
from vital.arm.timing import TICK
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.policy.run import Run
from vital.store.workspace import Workspace
from vital.twin.cells import open_cell
from vital.twin.trial import run_trial
from vital.workflows.evaluate import Trials
from vital.world.gap import Gap

FLAWLESS = {
    "camera_shift": (0, 0, 0),
    "camera_turn_deg": 0,
    "tool_offset": 0,
    "command_delay": 0,
    "gripper_delay": 0,
    "noise": 0,
    "size": (1, 1),
    "mass": (1, 1),
    "friction": (1, 1),
}


def stacking_with(**errors):
    """Stacking in a gap cell that has these errors and no others."""
    task = task_named("stacking")
    return task.changed(cell=task.cell.changed(name="lab", gap=Gap(**FLAWLESS | errors)))


def stored_policy(root, item):
    return Policy.read(Workspace(root).path("policies", item))


def scene_of(task, index):
    return Trials(0).scene(task, index)[0]


@dataclass
class Watched:
    """A run of stacking. The two offsets are level, and are None until their event."""

    run: Run
    failure: str | None = None
    arm: int | None = None
    role: str | None = None
    grasp: np.ndarray | None = None  # of the tool as the fingers first close, from where the can stood
    placing: np.ndarray | None = None  # of the carried can as they first open, from the other
    events: list[str] = field(default_factory=list)  # of each subtask that was begun


def watched(policy, task, index, *, open_loop=False, meddle=lambda twin, run: None):
    """`meddle` is called after every tick."""
    scene, seen = scene_of(task, index), Watched(Run(Executor(policy, task, open_loop=open_loop)))
    last = None
    with open_cell(task, scene) as twin:

        def controller(observation):
            nonlocal last
            command = seen.run(observation)
            if (intent := seen.run.memory.intent) is not last:
                seen.events.append((last := intent).event)
            return command

        def clock():
            meddle(twin, seen.run)
            course = seen.run.memory.course
            if not course or course.event < 0 or round((twin.time - course.time) / TICK) <= course.event:
                return
            truth = twin.truth()
            if last.event == "grasp" and seen.grasp is None:
                tool = task.cell.tcp(last.arm, truth.joints[last.arm])
                seen.arm, seen.role, seen.grasp = last.arm, last.role, (tool - scene.poses[last.role])[:2, 3]
            elif last.event == "release" and seen.placing is None:
                seen.placing = (truth.poses[last.role] - truth.poses[last.target])[:2, 3]

        seen.failure = seen.run.cause(run_trial(twin, controller, clock))
    return seen
