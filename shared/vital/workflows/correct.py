"""Finding a policy's failures, and having the scripted corrector put them right."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vital.control.blending import Blender, Corrector, Outlook
from vital.control.retarget import Hands
from vital.episodes import log
from vital.episodes.episode import Episode, Header
from vital.errors import VitalError, tally
from vital.generate.cluster import Cluster
from vital.geometry.poses import transform
from vital.policy.executor import Executor
from vital.policy.policy import Policy
from vital.policy.run import Run
from vital.store.files import write_atomically
from vital.store.workspace import Workspace, make_id
from vital.twin.cells import open_cell
from vital.twin.corrector import ScriptedCorrector
from vital.twin.demonstrate import framed_trial
from vital.twin.script import Script
from vital.workflows.evaluate import Trials, run_one
from vital.workflows.progress import bar, say
from vital.world.scenes import Purpose
from vital.world.state import Observation, Scene
from vital.world.task import Task, task_from_text

SEARCHED = 20  # scenes for each correction that is asked for, at most

_TRIES = 3  # at one failure


@dataclass(frozen=True)
class _Case:
    """A policy in a cell."""

    task_text: str
    item: str
    policy: Policy
    open_loop: bool
    script: Script
    seed: int


@dataclass(frozen=True)
class _Stored:
    id: str
    header: Header
    data: bytes


def correct(
    workspace: Workspace,
    cluster: Cluster,
    task: Task,
    item: str,
    script: Script,
    count: int,
    seed: int,
    *,
    open_loop: bool,
) -> dict[str, Any]:
    """Run new scenes until `count` failures are corrected. Each failure is stored too, as its correction's parent."""
    case = _Case(task.text, item, Policy.read(workspace.path("policies", item)), open_loop, script, seed)
    found: list[tuple[_Stored, _Stored]] = []
    searched = 0
    with bar("correct", count, "failure") as advance:
        for pair in _searched(cluster, case, SEARCHED * count):
            searched += 1
            if pair:
                found.append(pair)
                for stored in pair:
                    write_atomically(workspace.path("episodes", stored.id), stored.data)
                advance(pair[1].header.failure is None)
            if sum(correction.header.failure is None for _, correction in found) == count:
                break
    if not found:
        say(f"{item} did not fail in {searched} scene{'s' * (searched > 1)}, so there is nothing to correct.")
    elif len(found) < count:
        say(f"{item} failed in only {len(found)} of {searched} scenes.")
    failed = [failure.id for failure, _ in found]
    return _summary([correction for _, correction in found]) | {
        "failed_episodes": failed,
        "searched": searched,
        "seed": seed,
    }


def recorded_failure(workspace: Workspace, task: Task, item: str, cell: str | None) -> Episode:
    episode = log.read(workspace.path(workspace.find(item, ("episodes",)), item))
    header = episode.header
    if header.task != task.name:
        raise VitalError(f"{item} is an episode of {header.task}, not of {task.name}")
    if header.failure is None:
        raise VitalError(f"{item} succeeded, so there is nothing to correct; see `vital list --outcome failure`")
    if cell not in (None, header.cell):
        raise VitalError(f"{item} was recorded in {header.cell}, and is played again there; leave --cell out")
    return episode


def replay(
    workspace: Workspace,
    cluster: Cluster,
    parent: str,
    failed: Episode,
    item: str,
    script: Script,
    seed: int,
    *,
    open_loop: bool,
) -> dict[str, Any]:
    """Play a recorded failure again, in its cell and from its scene, with the corrector at hand."""
    case = _Case(failed.task.text, item, Policy.read(workspace.path("policies", item)), open_loop, script, seed)
    correction = cluster.get(cluster.submit("validate", _corrected, case, failed.scene, parent))
    write_atomically(workspace.path("episodes", correction.id), correction.data)
    return _summary([correction]) | {"failed_episodes": [parent], "searched": 0, "seed": seed}


def _summary(corrections: list[_Stored]) -> dict[str, Any]:
    kept = [c.id for c in corrections if c.header.failure is None and c.header.origin == "corrected"]
    causes = Counter(c.header.failure or "no_intervention" for c in corrections if c.id not in kept)
    if causes and not kept:
        raise VitalError(f"no correction succeeded ({tally(causes)}), so there is nothing new to fine-tune on")
    if causes:
        say(f"{causes.total()} of the corrections did not succeed ({tally(causes)}) and will not be learned from.")
    return {"episodes": kept, "uncorrected": dict(causes)}


def _searched(cluster: Cluster, case: _Case, most: int) -> Iterator[tuple[_Stored, _Stored] | None]:
    """Scenes are taken in order, so the result does not depend on the number of workers."""
    case_ref = cluster.put(case)
    running: deque[Any] = deque()
    for index in range(most):
        while len(running) <= cluster.workers and index + len(running) < most:
            running.append(cluster.submit("validate", _search_one, case_ref, index + len(running)))
        yield cluster.get(running.popleft())


def _search_one(case: _Case, index: int) -> tuple[_Stored, _Stored] | None:
    task, trials = task_from_text(case.task_text), Trials(case.seed, case.open_loop, purpose=Purpose.CORRECTION)
    # Most runs succeed, and are quicker unrecorded.
    if not run_one(task, Executor(case.policy, task, open_loop=case.open_loop), trials, index).failure:
        return None
    scene, _ = trials.scene(task, index)
    failure = _stored(case, _recorded(case, scene, None))
    return (failure, _corrected(case, scene, failure.id)) if failure.header.failure else None


def _corrected(case: _Case, scene: Scene, parent: str) -> _Stored:
    for attempt in range(_TRIES):
        episode = _recorded(case, scene, np.random.default_rng([case.seed, scene.seed, attempt]))
        if episode.header.failure is None:
            break
    return _stored(case, replace(episode, header=episode.header.changed(parent=parent)))


def _recorded(case: _Case, scene: Scene, corrector_rng: np.random.Generator | None) -> Episode:
    task = task_from_text(case.task_text)
    run = Run(Executor(case.policy, task, open_loop=case.open_loop))
    with open_cell(task, scene) as twin:
        corrector: Corrector = _onlooker
        if corrector_rng:
            corrector = ScriptedCorrector(task, twin, case.script, lambda: run.memory, corrector_rng)
        frames, failure = framed_trial(twin, Blender(task, run, corrector))
    header = Header(
        task=task.name,
        origin="corrected" if any(frame.source != "policy" for frame in frames) else "policy",
        seed=case.seed,
        cell=task.cell.identity,
        failure=run.cause(failure),
        duration=frames[-1].observation.time,
        policy=case.item,
        open_loop=case.open_loop,
    )
    return Episode(header, task, frames, scene)


def _onlooker(observation: Observation, outlook: Outlook) -> Hands | None:
    return None if outlook.idle else Hands.idle(transform(np.zeros((len(observation.joints), 3))))


def _stored(case: _Case, episode: Episode) -> _Stored:
    motion = np.concatenate([frame.targets for frame in episode.frames]).tobytes()
    item = make_id(
        episode.task.name, "episodes", case.task_text, episode.header.model_dump_json(), episode.scene.seed, motion
    )
    return _Stored(item, episode.header, log.encode(episode))
