"""The scripted operator: it sees the scene, decides on a motion, and acts it out with a person's imperfect hands."""

from collections import deque

import numpy as np

from vital.arm import gripper
from vital.arm.timing import TICK
from vital.control.grasps import Repertoire
from vital.control.memory import Memory
from vital.control.motion import Motion
from vital.control.retarget import FRAME, SCALE, TICKS_PER_FRAME, Hands
from vital.control.sequencer import next_motion
from vital.geometry.poses import Array, rotation_exp, transform
from vital.twin.script import Script, Sketcher
from vital.world.state import Observation
from vital.world.task import Task

_TREMOR = np.array([0.0005] * 3 + [0.002] * 3)  # m and rad, standard deviation at the tool
_TREMOR_MEMORY = 0.9


class ScriptedOperator:
    def __init__(self, task: Task, script: Script, turn: int, rng: np.random.Generator) -> None:
        self._task, self._rng = task, rng
        self._sketcher = Sketcher(task, script, turn, rng)
        self._repertoire = Repertoire(task, self._sketcher.skills)
        self._memory = Memory()
        self._frames: deque[tuple[int, Array, str]] = deque()  # arm, world_from_tcp, button
        self._tools: Array | None = None
        self._tremor = np.zeros((2, len(task.cell.arms), 6))

    @property
    def gave_up(self) -> str | None:
        return self._memory.gave_up

    @property
    def between_motions(self) -> bool:
        return not self._frames

    def __call__(self, observation: Observation) -> Hands | None:
        """The next frame of hand poses and presses; None when there is nothing more to show."""
        cell = self._task.cell
        if self._tools is None:
            self._tools = np.array([cell.tcp(arm, joints) for arm, joints in enumerate(observation.joints)])
            self._frames.extend([(0, self._tools[0].copy(), "")] * 8)
        if not self._frames:
            # Hands lead the tool, not the joints, so they cannot bend the wrist the other way.
            motion, self._memory = next_motion(
                self._repertoire, self._sketcher, observation, self._memory, self._rng, may_flip=False
            )
            if motion is None:
                return None
            self._act_out(motion)
        arm, self._tools[arm], button = self._frames.popleft()
        # Noise smoothed twice wanders like a hand, without jerks.
        keep = _TREMOR_MEMORY
        self._tremor[0] = keep * self._tremor[0] + np.sqrt(1 - keep**2) * self._rng.normal(size=self._tremor.shape[1:])
        self._tremor[1] += 0.5 * (self._tremor[0] * _TREMOR - self._tremor[1])
        positions = (self._tools[:, :3, 3] + self._tremor[1, :, :3]) / SCALE
        poses = transform(positions, rotation_exp(self._tremor[1, :, 3:]) @ self._tools[:, :3, :3])
        active = np.arange(len(poses)) == arm
        return Hands(poses, active & (button == "grip"), active & (button == "mark"))

    def _act_out(self, motion: Motion) -> None:
        before, after = motion.ticks()
        strike = motion.event == "mark"
        approach = self._task.cell.tcp(motion.arm, self._uneven(np.concatenate([motion.joints[:1], before])))
        if motion.event != "park":
            # Overshoot toward the end of the transit, and come back before the last centimetres.
            progress = np.linspace(0, 1, len(approach))[:, None]
            heading = (approach[-1] - approach[0])[:3, 3] * [1, 1, 0]
            swell = np.sin(np.pi * np.clip((progress - 0.35) / 0.45, 0, 1)) ** 2
            approach[:, :3, 3] += swell * heading * self._rng.uniform(0, 0.03)
        tools = [(tool, "") for tool in approach]
        if strike:
            tools[-1] = (approach[-1], "mark")
        elif motion.event != "park":
            tools += self._pause(approach[-1], 0.1, 0.4)
            tools.append((approach[-1], "grip"))
            travel = (gripper.STROKE - motion.width if motion.event == "grasp" else gripper.RELEASE_GAP) / gripper.SPEED
            tools += self._pause(approach[-1], travel + 0.2, travel + 0.5)
        tools += [(tool, "") for tool in self._task.cell.tcp(motion.arm, self._uneven(after))]
        tools += self._pause(tools[-1][0], 0.15, 0.5)
        self._frames.extend((motion.arm, tool, button) for tool, button in tools)

    def _uneven(self, ticks: Array) -> Array:
        """Joints at the operator's frames: now slower, now faster, and as meant over the last stretch."""
        phase, period, depth = self._rng.uniform((0, 0.8, 0.1), (2 * np.pi, 1.6, 0.35))
        last, places = len(ticks) - 1, [0.0]
        while places[-1] < last:
            freedom = min(1.0, max(0.0, (last - places[-1]) * TICK - 0.5))
            slowing = depth * freedom * (1 + np.sin(phase + 2 * np.pi * len(places) * FRAME / period)) / 2
            places.append(places[-1] + TICKS_PER_FRAME * (1 - slowing))
        return np.column_stack([np.interp(places, np.arange(len(ticks)), joint) for joint in ticks.T])

    def _pause(self, tool: Array, shortest: float, longest: float) -> list[tuple[Array, str]]:
        return [(tool, "")] * round(self._rng.uniform(shortest, longest) / FRAME)
