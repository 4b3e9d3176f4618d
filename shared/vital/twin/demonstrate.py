"""One demonstration in the twin: an operator's hands, through retargeting and the supervisor, into frames."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vital.control.retarget import Hands, Retargeter
from vital.episodes.episode import Frame
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.state import Command, Observation, Scene
from vital.world.task import Task

Operator = Callable[[Observation], Hands | None]


def demonstrate(task: Task, scene: Scene, operator: Operator) -> tuple[list[Frame], str | None]:
    """The frames, the last of which shows the settled scene, and the cause of failure if there was one."""
    frames: list[Frame] = []
    retargeter: Retargeter | None = None
    with Twin(task, scene) as twin:

        def controller(observation: Observation) -> Command | None:
            nonlocal retargeter
            if (hands := operator(observation)) is None:
                return None
            retargeter = retargeter or Retargeter(task, observation, hands)
            command = retargeter.command(observation, hands)
            buttons = retargeter.closed.copy(), hands.mark
            frames.append(
                Frame(
                    observation, twin.facts(), hands.poses, *buttons, command.joints, command.widths[0], command.forces
                )
            )
            return command

        failure = run_trial(twin, controller)
        if frames:
            last = frames[-1]
            frames.append(
                replace(
                    last,
                    observation=twin.observe(),
                    facts=twin.facts(),
                    marks=np.zeros_like(last.marks),
                    targets=last.targets[-1:],
                )
            )
    return frames, failure
