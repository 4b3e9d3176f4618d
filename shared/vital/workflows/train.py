"""From datasets to a stored policy."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from vital.control.attempts import Propose, Queries
from vital.control.skills import Skills
from vital.errors import VitalError
from vital.generate.dataset import Dataset
from vital.generate.traces import traces_to_arrays
from vital.geometry.paths import EVENT
from vital.geometry.poses import Array
from vital.policy.models import Model, build, restored
from vital.policy.policy import CELLS, WEIGHTS, Policy
from vital.policy.samples import SPLITS, samples_of, split_episodes
from vital.policy.training import Batch, Source, best_device, fit
from vital.store.catalog import Catalog
from vital.store.files import checksum, write_atomically
from vital.store.records import PolicyRecord, Training
from vital.store.workspace import Workspace, make_id
from vital.workflows.progress import bar, say
from vital.world.task import task_from_text

MIN_EPISODES = 10

_TUNING = (8, 0.1)  # epochs, and the share of the learning rate, when starting from a trained policy


@dataclass(frozen=True)
class Mix:
    """A cell's own dataset, and its share of the samples that are drawn."""

    dataset: str
    share: float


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
    torch.manual_seed(seed)
    model = (
        None
        if name == "replay"
        else restored(name, start.weights())
        if start
        else build(name, len(job.skills.subtasks))
    )
    twin = _read_samples(dataset, seed, model)
    drawn, cell, cells = [(twin, 1.0)], "", dict(start.record.cells) if start else {}
    if mix:
        own = Dataset(workspace.path("datasets", mix.dataset))
        own_job, _ = own.job()
        assert own_job.cell
        assert own_job.offsets
        drawn = [(twin, 1 - mix.share), (_read_samples(own, seed, model), mix.share)]
        cell, cells[own_job.cell] = own_job.cell, own_job.offsets
    arrays = traces_to_arrays(lessons.traces) | {
        k: v for k, v in (start.arrays if start else {}).items() if k.startswith(CELLS)
    }
    training = Training(
        train_loss=[], validation_loss=[], best_epoch=0, test_error_mm=0, split={}, device=best_device().type
    )
    if model:
        sources = [
            Source(s.train, s.validation, share, s is not twin)
            for s, share in drawn
            if share and s.train and s.validation
        ]
        recipe = replace(model.recipe, epochs=epochs or model.recipe.epochs)
        if start:
            recipe = replace(recipe, epochs=epochs or _TUNING[0], learning_rate=_TUNING[1] * recipe.learning_rate)
        else:
            # The first source sets the means, so that the other's differences are left to the cell's term.
            for source in reversed(sources):
                model.standardise(*source.train)
        with bar("train", recipe.epochs, "epoch") as advance:
            result = fit(model, sources, recipe, advance)
        training.train_loss, training.validation_loss, training.best_epoch = (
            result.train_loss,
            result.validation_loss,
            result.best_epoch,
        )
        arrays |= {WEIGHTS + key: tensor.numpy() for key, tensor in model.state_dict().items()}
        arrays |= {CELLS + cell: result.cell_term.numpy()} if mix else {}
    record = PolicyRecord(
        task=job.task,
        model=name,
        dataset=item,
        origins=job.origins,
        seed=seed,
        skills=start.record.skills
        if start
        else _validated(job.skills, {i for s, share in drawn if share for i in s.trained}),
        training=training,
        generation=dataset.manifest(),
        cells=cells,
    )
    policy = Policy(record, arrays)
    record.training.test_error_mm = _event_error_mm(policy.proposer(), twin)
    record.training.split = dict(zip(SPLITS, np.bincount(twin.split).tolist(), strict=True))
    return policy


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
