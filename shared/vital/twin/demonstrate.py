"""A run in a simulated cell, frame by frame: a demonstration, or a policy with or without a person's corrections."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import numpy as np

from vital.control.retarget import Hands, Retargeter
from vital.control.source import Source
from vital.episodes.episode import Frame
from vital.geometry.poses import Array
from vital.twin.cells import open_cell
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.state import Command, Observation, Scene
from vital.world.task import Task

Operator = Callable[[Observation], Hands | None]


class Driver(Protocol):
    """A controller with a person's hands on it, which gives a frame's ticks at a time."""

    hands: Hands | None

    @property
    def source(self) -> Source: ...

    @property
    def residual(self) -> Array | None: ...

    def __call__(self, observation: Observation) -> Command | None: ...


class _Teleoperation:
    source: Source = "human"
    residual = None

    def __init__(self, task: Task, twin: Twin, operator: Operator) -> None:
        self._task, self._twin, self._operator = task, twin, operator
        self._retargeter: Retargeter | None = None
        self.hands: Hands | None = None

    def __call__(self, observation: Observation) -> Command | None:
        self.hands = self._operator(self._twin.truth())
        if self.hands is None:
            return None
        self._retargeter = self._retargeter or Retargeter(self._task, observation, self.hands)
        return self._retargeter.command(observation, self.hands)


def demonstrate(task: Task, scene: Scene, operator: Operator) -> tuple[list[Frame], str | None]:
    """The operator sees the true scene, as a person would; the frames hold what the cell reported."""
    with open_cell(task, scene) as twin:
        return framed_trial(twin, _Teleoperation(task, twin, operator))


def framed_trial(twin: Twin, driver: Driver) -> tuple[list[Frame], str | None]:
    """The frames, the last of which shows the settled scene, and the cause of failure if there was one."""
    frames: list[Frame] = []

    def controller(observation: Observation) -> Command | None:
        if (command := driver(observation)) and (hands := driver.hands):
            done = hands.poses, command.widths[-1] == 0, hands.mark, command.joints, command.widths[-1], command.forces
            frames.append(Frame(observation, twin.facts(), *done, driver.source, driver.residual))
        return command

    failure = run_trial(twin, controller)
    if frames:
        last = frames[-1]
        settled = replace(last, observation=twin.observe(), facts=twin.facts())
        frames.append(replace(settled, marks=np.zeros_like(last.marks), targets=last.targets[-1:]))
    return frames, failure
