"""From a dataset to a stored, promoted policy."""

from dataclasses import dataclass

import numpy as np
import torch

from vital.control.attempts import Propose, Queries
from vital.control.skills import Skills
from vital.errors import VitalError
from vital.generate.augment import Augmenter
from vital.generate.dataset import Dataset
from vital.generate.traces import traces_to_arrays
from vital.geometry.paths import EVENT
from vital.geometry.poses import Array
from vital.policy.models import Model, build
from vital.policy.policy import WEIGHTS, Policy
from vital.policy.samples import SPLITS, samples_of, split_episodes
from vital.policy.training import Batch, best_device, fit
from vital.store.files import checksum, write_atomically
from vital.store.records import PolicyRecord, Training
from vital.store.workspace import Workspace, make_id
from vital.workflows.progress import bar, say
from vital.world.task import Task, task_from_text

MIN_EPISODES = 10


@dataclass(frozen=True)
class _Samples:
    train: Batch | None
    validation: Batch | None
    test: Queries
    test_events: Array  # where each test path has its event
    trained: set[int]  # subtasks that have a training sample


def train(workspace: Workspace, item: str, name: str, seed: int, epochs: int | None = None) -> tuple[str, Policy]:
    dataset = Dataset(workspace.path("datasets", item))
    (job, lessons), manifest = dataset.job(), dataset.manifest()
    if manifest.accepted < MIN_EPISODES:
        raise VitalError(
            f"{dataset.folder}: {manifest.accepted} episodes are too few to split; generate {MIN_EPISODES} or more"
        )
    torch.manual_seed(seed)
    model = None if name == "replay" else build(name, len(job.skills.subtasks))
    split = split_episodes(manifest.accepted, seed)
    samples = _read_samples(dataset, task_from_text(job.task_text), split, model)
    arrays = traces_to_arrays(lessons.traces)
    propose: Propose = Augmenter(lessons.traces, None)
    curves: tuple[list[float], list[float], int] = [], [], 0
    if model and samples.train and samples.validation:
        epochs = epochs or model.recipe.epochs
        with bar("train", epochs, "epoch") as advance:
            curves = fit(model, samples.train, samples.validation, epochs, advance)
        propose = model.propose
        arrays |= {WEIGHTS + key: tensor.numpy() for key, tensor in model.state_dict().items()}
    training = Training(
        train_loss=curves[0],
        validation_loss=curves[1],
        best_epoch=curves[2],
        test_error_mm=_event_error_mm(propose, samples),
        split=dict(zip(SPLITS, np.bincount(split).tolist(), strict=True)),
        device=best_device().type,
    )
    skills = _validated(job.skills, samples.trained)
    record = PolicyRecord(
        task=job.task,
        model=name,
        dataset=item,
        origins=job.origins,
        seed=seed,
        skills=skills,
        training=training,
        generation=manifest,
    )
    policy, policy_id = Policy(record, arrays), make_id(job.task, "policies", item, name, seed, checksum("", arrays))
    write_atomically(workspace.path("policies", policy_id), policy.encode())
    workspace.make_current(job.task, policy=policy_id)
    return policy_id, policy


def _read_samples(dataset: Dataset, task: Task, split: Array, model: Model | None) -> _Samples:
    """One chunk is in memory at a time; only the model's own inputs and targets are kept."""
    parts: list[list[tuple[Array, ...]]] = [[], [], []]
    trained: set[int] = set()
    done = 0
    for episodes in filter(None, dataset.chunks(task)):
        queries, paths, episode = samples_of(task.cell, episodes)
        side, done = split[done + episode], done + len(episodes)
        trained.update(queries.subtasks[side == 0].tolist())
        if model:
            learned = model.inputs(queries).astype(np.float32), model.targets(queries, paths).astype(np.float32)
            for index in (0, 1):
                parts[index].append(tuple(array[side == index] for array in learned))
        asked = queries.subtasks, queries.arms, queries.starts, queries.anchors, paths.frames[:, EVENT, :3, 3]
        parts[2].append(tuple(array[side == 2] for array in asked))
    train, validation, test = ([np.concatenate(column) for column in zip(*part, strict=True)] for part in parts)
    batches = [(torch.from_numpy(side[0]), torch.from_numpy(side[1])) if side else None for side in (train, validation)]
    return _Samples(batches[0], batches[1], Queries(*test[:4]), test[4], trained)


def _event_error_mm(propose: Propose, samples: _Samples) -> float:
    test, errors = samples.test, []
    for rows in np.array_split(np.arange(len(test.arms)), len(test.arms) // 500 + 1):
        paths = propose(Queries(test.subtasks[rows], test.arms[rows], test.starts[rows], test.anchors[rows]))
        errors.append(np.linalg.norm(paths.frames[:, EVENT, :3, 3] - samples.test_events[rows], axis=1))
    return float(1000 * np.percentile(np.concatenate(errors), 95))


def _validated(skills: Skills, trained: set[int]) -> Skills:
    """A policy only does what it has a validated sample of."""
    if left_out := [name for i, name in enumerate(skills.subtasks) if i not in trained]:
        say(f"No generated episode uses {'; '.join(left_out)}, so the policy leaves that out.")
    routines = [
        routine.model_copy(update={"uses": tuple(u for u in routine.uses if {m.subtask for m in u.moves} <= trained)})
        for routine in skills.routines
        if routine.subtask in trained
    ]
    return Skills(subtasks=skills.subtasks, routines=tuple(routines))
