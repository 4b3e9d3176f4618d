"""The work on one chunk of a dataset. A chunk has its own seed and world, so any worker gives the same result."""

import numpy as np

from vital.control.grasps import repertoire_of
from vital.control.motion import command_for
from vital.control.planner import Planner, initial_state, solve
from vital.generate.augment import Augmenter
from vital.generate.dataset import encode_chunk
from vital.generate.lessons import Lessons
from vital.generate.validate import Candidate, validate
from vital.twin.floating import FloatingTwin
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Command, Scene
from vital.world.task import task_from_text

METHOD = 2  # part of a dataset's id: raise it when a change alters what a seed gives, so that no job mixes the two
CHUNK = 100  # scenes
_START_SPREAD = 0.2  # rad around the home joints
_BUDGET = 120  # refused motions, after which a scene is not worth more work


def augment_chunk(task_text: str, lessons: Lessons, seed: int, index: int) -> list[Candidate | str]:
    """For each scene of the chunk, an episode that passes the screen, or the reason why none was found."""
    task, rng = task_from_text(task_text), stream(Purpose.GENERATION, seed, index)
    repertoire = repertoire_of(task_text, lessons.skills)
    scenes = [_varied_start(draw_scene(task, rng), rng) for _ in range(CHUNK)]
    planners = [Planner(repertoire, rng, _BUDGET) for _ in scenes]
    searches = [planner.episode(initial_state(task, scene)) for planner, scene in zip(planners, scenes, strict=True)]
    plans = solve(task, Augmenter(lessons.traces, rng), searches)
    return [
        Candidate(scene, [step.motion for step in plan]) if plan else planner.reason if plan is None else "already_done"
        for scene, plan, planner in zip(scenes, plans, planners, strict=True)
    ]


def validate_chunk(task_text: str, candidates: list[Candidate | str]) -> bytes:
    """The chunk's file: the episodes that physics accepts, and the reason for each of the others."""
    task = task_from_text(task_text)
    with FloatingTwin(task) as twin:
        return encode_chunk(task, [c if isinstance(c, str) else validate(twin, c) or c for c in candidates])


def audit(task_text: str, candidate: Candidate) -> str | None:
    """Run an accepted episode, open loop, in the full twin. Gives its cause of failure, or None."""
    task = task_from_text(task_text)
    commands = [Command.rest(candidate.scene.joints)]
    for motion in candidate.motions:
        commands.append(command_for(task, motion, commands[-1]))
    queue = iter(commands)
    with Twin(task, candidate.scene) as twin:
        return run_trial(twin, lambda _: next(queue, None))


def _varied_start(scene: Scene, rng: np.random.Generator) -> Scene:
    return Scene(scene.poses, scene.joints + rng.uniform(-_START_SPREAD, _START_SPREAD, scene.joints.shape))
