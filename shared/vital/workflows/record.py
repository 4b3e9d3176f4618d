"""Recording scripted demonstrations, and choosing which stored ones to learn from."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from vital.episodes import log
from vital.episodes.episode import Episode, Frame, Header
from vital.errors import VitalError
from vital.generate.cluster import Cluster
from vital.store.files import write_atomically
from vital.store.workspace import Workspace, make_id
from vital.twin.demonstrate import Operator, demonstrate
from vital.twin.retakes import first_good_take
from vital.twin.script import Script
from vital.workflows import limits
from vital.workflows.progress import bar, say
from vital.world.cell import is_exact
from vital.world.state import Scene
from vital.world.task import Task, task_from_text


@dataclass(frozen=True)
class _Take:
    id: str
    data: bytes


def record(
    workspace: Workspace,
    cluster: Cluster,
    task: Task,
    script: Script,
    count: int,
    seed: int,
    *,
    automatic: bool = False,
) -> list[str]:
    """Store `count` successful demonstrations. The operator discards a failed one and starts again on a new scene."""
    takes = [cluster.submit("validate", _record_one, task.text, script, seed, i, automatic) for i in range(count)]
    ids, repeats = [], 0
    with bar("demonstrate", count, "demo") as advance:
        for ref in takes:
            take = cluster.get(ref)
            if (path := workspace.path("episodes", take.id)).exists() and path.read_bytes() == take.data:
                repeats += 1
            else:
                write_atomically(path, take.data)
            ids.append(take.id)
            advance(1)
    if repeats and not automatic:
        say(f"Seed {seed} had already given {repeats} of these; leave --seed out to add new demonstrations.")
    return ids


def headers(workspace: Workspace, task: str) -> dict[str, Header]:
    """The task's stored episodes, oldest first."""
    return {item: log.read_header(workspace.path("episodes", item)) for item in workspace.ids("episodes", task)}


def demonstrations(workspace: Workspace, task: str) -> dict[str, Header]:
    """Those that show the task being done: no failure, no policy's run and no correction."""
    found = headers(workspace, task).items()
    return {item: h for item, h in found if h.failure is None and h.origin not in ("policy", "corrected")}


def own_demonstrations(workspace: Workspace, task: str) -> list[str]:
    """Those that the user recorded, as against those that `learn` made for itself.

    If any is from the twin, those from a cell are left for `--mix`, since their poses carry that cell's errors.
    """
    own = {item: header for item, header in demonstrations(workspace, task).items() if not header.automatic}
    return [item for item, header in own.items() if is_exact(header.cell)] or list(own)


def unused_seed(workspace: Workspace, task: str) -> int:
    """A seed whose scenes have not been shown yet, so that recording or correcting again adds something."""
    used = [-1]
    for item in workspace.ids("episodes", task):
        with suppress(VitalError):  # A damaged episode does not stop the recording of others.
            if not (header := log.read_header(workspace.path("episodes", item))).automatic:
                used.append(header.seed)
    return (max(used) + 1) % len(limits.SEED)


def _record_one(task_text: str, script: Script, seed: int, turn: int, automatic: bool) -> _Take:
    task = task_from_text(task_text)

    def perform(scene: Scene, operator: Operator) -> tuple[tuple[Scene, list[Frame]], str | None]:
        frames, failure = demonstrate(task, scene, operator)
        return (scene, frames), failure or (None if any(frame.closed.any() for frame in frames) else "already_done")

    scene, frames = first_good_take(task, script, seed, turn, perform)
    header = Header(
        task=task.name,
        origin="scripted",
        automatic=automatic,
        seed=seed,
        cell=task.cell.identity,
        duration=frames[-1].observation.time,
    )
    motion = np.concatenate([frame.targets for frame in frames]).tobytes()
    item = make_id(task.name, "episodes", task_text, automatic, motion)
    return _Take(item, log.encode(Episode(header, task, frames, scene)))
