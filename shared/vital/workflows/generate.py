"""From stored demonstrations to a finished, audited dataset."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from vital.episodes import log
from vital.episodes.episode import Episode
from vital.errors import VitalError, tally
from vital.generate import job
from vital.generate.chunks import METHOD
from vital.generate.cluster import Cluster
from vital.generate.dataset import Dataset
from vital.generate.lessons import Lessons, learn_lessons
from vital.store.files import held
from vital.store.records import Job, Manifest, edition
from vital.store.workspace import Workspace, make_id
from vital.workflows.progress import bar, say
from vital.workflows.record import demonstrations, own_demonstrations
from vital.world.task import Task, task_from_text

_UNSOUND = 0.25  # share of failed audits past which a dataset is not used unasked


def default_demonstrations(workspace: Workspace, task: Task) -> list[str]:
    """The user's own demonstrations or, failing those, any that `learn` made for the task as it now is."""
    if own := own_demonstrations(workspace, task.name):
        return own
    stored = list(demonstrations(workspace, task.name))
    if made := [item for item in stored if edition(log.read(workspace.path("episodes", item)).task) == edition(task)]:
        return made
    raise VitalError(
        f"{workspace.root} has no demonstration of {task.name}{' as it is now' if stored else ''}; "
        "make some with `vital record`"
    )


def prepare(workspace: Workspace, task: Task, items: list[str], episodes: int, seed: int) -> tuple[Job, Lessons]:
    """Read and segment the demonstrations. Any that cannot be learned from is refused here, before work starts."""
    paths = [workspace.path("episodes", item) for item in sorted(items)]
    origins: Counter[str] = Counter(log.read_header(path).origin for path in paths)
    lessons = learn_lessons(task, shown_in(task, paths))
    recipe = Job(
        task=task.name,
        task_text=task.text,
        demonstrations=sorted(items),
        origins=origins,
        skills=lessons.skills,
        episodes=episodes,
        seed=seed,
    )
    return recipe, lessons


def generate(
    workspace: Workspace,
    connect: Callable[[], AbstractContextManager[Cluster]],
    recipe: Job,
    lessons: Lessons,
    audited: int = job.AUDITED,
) -> tuple[str, Manifest]:
    """The same recipe names the same dataset, so running it again goes on from the whole chunks that are there.

    It connects to a cluster only if there is work left.
    """
    item = make_id(recipe.task, "datasets", METHOD, recipe.model_dump_json(exclude={"created"}))
    dataset = Dataset(workspace.path("datasets", item))
    dataset.folder.mkdir(parents=True, exist_ok=True)
    with held(dataset.folder):
        dataset.begin(recipe, lessons)
        for path in dataset.mend():
            say(f"{path} is damaged or missing, and is made again.")
        if dataset.finished and dataset.manifest().audit.checked >= min(audited, recipe.episodes):
            say(f"{item} is finished already; another --seed gives other episodes.")
        else:
            with connect() as cluster:
                _fill(cluster, dataset, recipe, audited)
        manifest = dataset.manifest()
    audit = manifest.audit
    if audit.failed > max(2, _UNSOUND * audit.checked):
        causes, anyway = tally(audit.causes), f", or train on it all the same with `vital train --dataset {item}`"
        raise VitalError(
            f"{dataset.folder}: {audit.failed} of {audit.checked} accepted episodes fail in the full twin ({causes}); "
            f"demonstrate with a firmer grasp{'' if recipe.cell else anyway}"
        )
    if recipe.cell is None:
        workspace.make_current(recipe.task, dataset=item)
    return item, manifest


def shown_in(task: Task, paths: list[Path]) -> Iterator[tuple[str, Episode]]:
    """Demonstrations are found by the task's name, which another file may share and an edit leaves alone."""
    earlier = 0
    for path in paths:
        episode = log.read(path)
        if (then := _cast(episode.task)) != (now := _cast(task)):
            raise VitalError(
                f"{path}: this demonstration shows {then}, but {task.name} now has {now}; "
                f"give the task another name, or run `vital remove {path.stem}`"
            )
        earlier += edition(episode.task) != edition(task)
        yield str(path), episode
    if earlier:
        say(
            f"The objects, regions or goal of {task.name} have changed since {earlier} of its {len(paths)} "
            "demonstrations were recorded. Episodes are generated and judged for the task as it is now."
        )


def _cast(task: Task) -> str:
    return ", ".join(f"{name} ({role.object.name})" for name, role in sorted(task.objects.items()))


def _fill(cluster: Cluster, dataset: Dataset, recipe: Job, audited: int) -> None:
    if kept := len(dataset.stored_chunks()):
        say(f"Keeping {kept} finished chunk{'s' * (kept > 1)} of {dataset.folder.name}.")
    with bar("generate", recipe.episodes, "episode") as advance:
        checksums, sizes, rejected = job.generate(cluster, dataset, advance)
    with bar("audit", min(audited, recipe.episodes), "episode") as advance:
        audit = job.audit_sample(cluster, dataset, sizes, audited, advance)
    manifest = job.manifest_of(checksums, recipe.episodes, rejected, audit)
    dataset.finish(manifest.model_copy(update={"task_edition": edition(task_from_text(recipe.task_text))}))
