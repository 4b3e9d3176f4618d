"""From datasets to a stored policy."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from vital.control.attempts import Propose, Queries
from vital.control.offsets import Offsets
from vital.control.skills import Skills
from vital.errors import VitalError
from vital.generate.dataset import Dataset
from vital.generate.traces import traces_to_arrays
from vital.geometry.paths import EVENT
from vital.geometry.poses import Array
from vital.policy.models import Model, build, restored
from vital.policy.policy import CELLS, WEIGHTS, Policy
from vital.policy.samples import SPLITS, samples_of, split_episodes
from vital.policy.training import Batch, Fit, Source, best_device, fit
from vital.store.catalog import Catalog
from vital.store.files import checksum, write_atomically
from vital.store.records import Mix, PolicyRecord, Training
from vital.store.workspace import Workspace, make_id
from vital.workflows.progress import bar, say
from vital.world.task import task_from_text

MIN_EPISODES = 10

_TUNING = (8, 0.1)  # epochs, and the share of the learning rate, when starting from a trained policy


@dataclass(frozen=True)
class _Samples:
    train: Batch | None
    validation: Batch | None
    test: Queries
    test_events: Array  # where each test path has its event
    trained: set[int]  # subtasks that have a training sample
    split: Array


def train(
    workspace: Workspace, item: str, name: str, seed: int, epochs: int | None = None, mix: Mix | None = None
) -> tuple[str, Policy]:
    """A new policy, stored and promoted."""
    policy = fitted(workspace, item, name, seed, epochs, mix)
    policy_id = store(workspace, policy)
    if Catalog(workspace).episodes(policy.record.task, "corrected", "success"):
        say(f"{policy_id} starts without the corrections of {policy.record.task}; `vital finetune` adds them.")
    workspace.make_current(policy.record.task, policy=policy_id)
    return policy_id, policy


def store(workspace: Workspace, policy: Policy) -> str:
    record = policy.record
    made_from = record.model_dump_json(include={"dataset", "model", "seed", "cells", "rounds"})
    item = make_id(record.task, "policies", made_from, checksum("", policy.arrays))
    write_atomically(workspace.path("policies", item), policy.encode())
    return item


def fitted(
    workspace: Workspace,
    item: str,
    name: str,
    seed: int,
    epochs: int | None,
    mix: Mix | None,
    start: Policy | None = None,
) -> Policy:
    """Trained on the twin's dataset `item` and any `mix`, afresh or from the weights of `start`."""
    dataset = Dataset(workspace.path("datasets", item))
    job, lessons = dataset.job()
    model = _model(name, len(job.skills.subtasks), seed, start)
    twin = _read_samples(dataset, seed, model)
    drawn, cells, cell = [(twin, 1.0)], dict(start.record.cells) if start else {}, None
    if mix:
        own = Dataset(workspace.path("datasets", mix.dataset))
        drawn = [(twin, 1 - mix.share), (_read_samples(own, seed, model), mix.share)]
        cell, offsets = _cell_of(own)
        cells[cell] = offsets
    other_cells = {key: array for key, array in start.arrays.items() if key.startswith(CELLS)} if start else {}
    arrays, result = traces_to_arrays(lessons.traces) | other_cells, None
    if model:
        result = _fit(model, drawn, epochs, afresh=start is None)
        arrays |= {WEIGHTS + key: tensor.numpy() for key, tensor in model.state_dict().items()}
        arrays |= {CELLS + cell: result.cell_term.numpy()} if cell else {}
    trained = {subtask for samples, share in drawn if share for subtask in samples.trained}
    record = PolicyRecord(
        task=job.task,
        model=name,
        dataset=item,
        mix=mix,
        origins=job.origins,
        seed=seed,
        skills=start.record.skills if start else _validated(job.skills, trained),
        training=_training(result, twin),
        generation=dataset.manifest(),
        cells=cells,
    )
    policy = Policy(record, arrays)
    record.training.test_error_mm = _event_error_mm(policy.proposer(), twin)
    return policy


def _model(name: str, subtasks: int, seed: int, start: Policy | None) -> Model | None:
    torch.manual_seed(seed)
    if name == "replay":
        return None
    return restored(name, start.weights()) if start else build(name, subtasks)


def _cell_of(dataset: Dataset) -> tuple[str, Offsets]:
    job, _ = dataset.job()
    if not (job.cell and job.offsets):
        raise VitalError(f"{dataset.folder}: this dataset is not made from a cell's own episodes")
    return job.cell, job.offsets


def _fit(model: Model, drawn: list[tuple[_Samples, float]], epochs: int | None, *, afresh: bool) -> Fit:
    """`drawn` has the twin's samples and then any of a cell, each with its share."""
    sources = [
        Source(samples.train, samples.validation, share, of_cell=index > 0)
        for index, (samples, share) in enumerate(drawn)
        if share and samples.train and samples.validation
    ]
    recipe = model.recipe
    if afresh:
        # The first source sets the means, so that the other's differences are left to the cell's term.
        for source in reversed(sources):
            model.standardise(*source.train)
    else:
        recipe = replace(recipe, epochs=_TUNING[0], learning_rate=_TUNING[1] * recipe.learning_rate)
    recipe = replace(recipe, epochs=epochs or recipe.epochs)
    with bar("train", recipe.epochs, "epoch") as advance:
        return fit(model, sources, recipe, advance)


def _training(result: Fit | None, samples: _Samples) -> Training:
    return Training(
        train_loss=result.train_loss if result else [],
        validation_loss=result.validation_loss if result else [],
        best_epoch=result.best_epoch if result else 0,
        test_error_mm=0,
        split=dict(zip(SPLITS, np.bincount(samples.split).tolist(), strict=True)),
        device=best_device().type,
    )


def _read_samples(dataset: Dataset, seed: int, model: Model | None) -> _Samples:
    """One chunk is in memory at a time; only the model's own inputs and targets are kept."""
    task, accepted = task_from_text(dataset.job()[0].task_text), dataset.manifest().accepted
    if accepted < MIN_EPISODES:
        raise VitalError(f"{dataset.folder}: {accepted} episodes are too few to split; generate {MIN_EPISODES} or more")
    split = split_episodes(accepted, seed)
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
    return _Samples(batches[0], batches[1], Queries(*test[:4]), test[4], trained, split)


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
