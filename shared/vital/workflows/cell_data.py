"""A cell's own dataset: its corrections or demonstrations, augmented and validated on the twin's skills."""

from collections import Counter

from vital.episodes import log
from vital.episodes.episode import Header
from vital.errors import VitalError, tally
from vital.generate.corrections import Evidence, evidence_in, learn_from_cell
from vital.generate.dataset import Dataset
from vital.generate.lessons import Lessons
from vital.store.records import Job
from vital.store.workspace import Workspace
from vital.workflows.generate import shown_in
from vital.workflows.progress import say
from vital.world.task import Task


def of_one_cell(found: dict[str, Header], what: str, cell: str | None) -> list[str]:
    """Those of the episodes, oldest first, that are of this cell, or else of the cell of the newest."""
    cells = Counter(header.cell for header in found.values())
    cell = cell or list(found.values())[-1].cell
    if cell not in cells:
        raise VitalError(f"there are no {what} in the cell {cell}, only in others ({tally(cells)}); see --cell-seed")
    if others := cells.total() - cells[cell]:
        say(f"Using the {what} made in {cell}; {others} of other cells are left out.")
    return [item for item, header in found.items() if header.cell == cell]


def in_its_cell(workspace: Workspace, task: Task, episode: str) -> Task:
    return task.changed(cell=log.read(workspace.path("episodes", episode)).task.cell)


def prepare(
    workspace: Workspace, task: Task, known: Lessons, items: list[str], episodes: int, seed: int
) -> tuple[Job, Lessons]:
    """The job's `demonstrations` are those of the episodes that can be learned from."""
    paths = {item: workspace.path("episodes", item) for item in sorted(items)}
    evidence, refusals = dict[str, Evidence](), list[str]()
    for (name, episode), item in zip(shown_in(task, list(paths.values())), paths, strict=True):
        try:
            evidence[item] = evidence_in(episode, task, known)
        except VitalError as error:
            refusals.append(f"{name}: cannot learn from this episode: {error}")
    if not evidence:
        raise VitalError(refusals[0])
    for refusal in refusals:
        say(f"Leaving out {refusal}.")
    lessons, offsets = learn_from_cell(known, list(evidence.values()))
    recipe = Job(
        task=task.name,
        task_text=task.text,
        demonstrations=list(evidence),
        origins=Counter(log.read_header(paths[item]).origin for item in evidence),
        skills=lessons.skills,
        episodes=episodes,
        seed=seed,
        cell=task.cell.identity,
        offsets=offsets,
    )
    return recipe, lessons


def twin_dataset(workspace: Workspace, item: str) -> Dataset:
    if item not in workspace.ids("datasets"):
        raise VitalError(f"the dataset {item}, which the policy was trained on, is gone; run `vital learn` again")
    return Dataset(workspace.path("datasets", item))
