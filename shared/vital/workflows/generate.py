"""From stored demonstrations to a finished, audited dataset."""

from collections import Counter

from filelock import FileLock, Timeout

from vital.episodes import log
from vital.errors import VitalError
from vital.generate import job
from vital.generate.cluster import Cluster
from vital.generate.dataset import Dataset
from vital.generate.lessons import Lessons, learn_lessons
from vital.store.records import Job, Manifest
from vital.store.workspace import Workspace, make_id
from vital.workflows.progress import bar, say
from vital.workflows.record import own_demonstrations
from vital.world.task import Task


def default_demonstrations(workspace: Workspace, task: Task) -> list[str]:
    """The user's own demonstrations or, failing those, any that `learn` made."""
    if found := own_demonstrations(workspace, task.name) or workspace.ids("episodes", task.name):
        return found
    raise VitalError(f"{workspace.root} has no demonstration of {task.name}; make some with `vital record`")


def prepare(
    workspace: Workspace, task: Task, demonstrations: list[str], episodes: int, seed: int
) -> tuple[Job, Lessons]:
    """Read and segment the demonstrations. Any that cannot be learned from is refused here, before work starts."""
    demonstrations = sorted(demonstrations)
    paths = [workspace.path("episodes", item) for item in demonstrations]
    origins: Counter[str] = Counter(log.read_header(path).origin for path in paths)
    lessons = learn_lessons(task, ((str(path), log.read(path)) for path in paths))
    recipe = Job(
        task=task.name,
        task_text=task.text,
        demonstrations=demonstrations,
        origins=origins,
        skills=lessons.skills,
        episodes=episodes,
        seed=seed,
    )
    return recipe, lessons


def generate(
    workspace: Workspace, cluster: Cluster, recipe: Job, lessons: Lessons, audited: int = job.AUDITED
) -> tuple[str, Manifest]:
    """The same recipe names the same dataset, so running it again goes on from the chunks that are there."""
    item = make_id(recipe.task, "datasets", recipe.model_dump_json(exclude={"created"}))
    dataset = Dataset(workspace.path("datasets", item))
    dataset.begin(recipe, lessons)
    try:
        with FileLock(dataset.folder / ".lock", timeout=0):
            manifest = _fill(cluster, dataset, recipe.episodes, audited)
    except Timeout:
        raise VitalError(f"{dataset.folder}: another process is generating this dataset; wait for it") from None
    workspace.make_current(recipe.task, dataset=item)
    return item, manifest


def _fill(cluster: Cluster, dataset: Dataset, episodes: int, audited: int) -> Manifest:
    if kept := len(list(dataset.folder.glob("chunk-*"))):
        say(f"Keeping {kept} finished chunks of {dataset.folder.name}.")
    with bar("generate", episodes, "episode") as advance:
        checksums, sizes, rejected = job.generate(cluster, dataset, advance)
    with bar("audit", min(audited, episodes), "episode") as advance:
        audit = job.audit_sample(cluster, dataset, sizes, audited, advance)
    manifest = job.manifest_of(checksums, episodes, rejected, audit)
    dataset.finish(manifest)
    return manifest
