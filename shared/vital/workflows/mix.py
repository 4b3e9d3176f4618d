"""Training on demonstrations from the twin and from a cell, at a given ratio."""

from vital.errors import VitalError
from vital.generate.dataset import Dataset
from vital.generate.job import AUDITED
from vital.workflows import cell_data
from vital.workflows.generate import generate
from vital.workflows.record import demonstrations
from vital.workflows.site import Site
from vital.world.cell import is_exact
from vital.world.task import task_from_text

_MOST_EPISODES = 1000  # for the cell's dataset; how often they are drawn is what makes the ratio


def cell_dataset(site: Site, twin_dataset: str, cell: str | None, seed: int) -> str:
    """The dataset of the cell's demonstrations that goes with the twin's, generated if it is not there."""
    workspace = site.workspace
    job, known = Dataset(workspace.path("datasets", twin_dataset)).job()
    found = {item: h for item, h in demonstrations(workspace, job.task).items() if not is_exact(h.cell)}
    if not found:
        raise VitalError(f"--mix needs demonstrations of {job.task} made in a cell; record some with `--cell gap`")
    items = site.chosen("cell demonstrations", lambda: cell_data.of_one_cell(found, "demonstrations", cell))
    task = cell_data.in_its_cell(workspace, task_from_text(job.task_text), items[-1])
    recipe, lessons = cell_data.prepare(workspace, task, known, items, min(job.episodes, _MOST_EPISODES), seed)
    return generate(workspace, site.cluster, recipe, lessons, AUDITED)[0]
