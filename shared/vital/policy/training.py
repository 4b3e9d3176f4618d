"""Behavioural cloning: Adam on mean squared error, with early stopping, on CUDA when there is one."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vital.policy.models import Model, Recipe

Batch = tuple[Tensor, Tensor]  # inputs and targets

_EVALUATION_BATCH = 512
_TERM_UNIT = 0.01  # keeps Adam's steps on a cell's term well under a millimetre


@dataclass(frozen=True)
class Source:
    """The samples of one dataset, and how often they are drawn."""

    train: Batch
    validation: Batch
    share: float
    of_cell: bool = False


@dataclass(frozen=True)
class Fit:
    train_loss: list[float]
    validation_loss: list[float]
    best_epoch: int
    cell_term: Tensor  # shaped as the model's `output_mean`


class _WithCell(nn.Module):
    """The cell is an input: its samples get a term of their own, so they teach it without changing the twin's paths."""

    def __init__(self, model: Model, term: Tensor) -> None:
        super().__init__()
        self.model, self.term = model, nn.Parameter(term / _TERM_UNIT)

    def forward(self, inputs: Tensor, targets: Tensor, of_cell: Tensor) -> Tensor:
        if of_cell.any():
            targets = targets - _TERM_UNIT * self.term[inputs[:, 0].long()] * of_cell[:, None, None]
        return self.model.loss(inputs, targets)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(model: Model, sources: list[Source], recipe: Recipe, advance: Callable[[int], object]) -> Fit:
    """Train, and leave the model on the CPU as it was at its best epoch."""
    device, threads = best_device(), torch.get_num_threads()
    torch.set_num_threads(recipe.threads or threads)
    learner = _WithCell(model, _first_term(model, sources)).to(device)
    train = [tensor.to(device) for tensor in _joined(sources, [source.train for source in sources])]
    validation = _joined(sources, [source.validation for source in sources])
    judged = _drawn(sources, [len(source.validation[0]) for source in sources])
    optimiser = torch.optim.Adam(learner.parameters(), recipe.learning_rate, fused=True)
    train_losses: list[float] = []
    validation_losses: list[float] = []
    best, weights = 0, {}
    for epoch in range(recipe.epochs):
        total = torch.zeros((), device=device)
        order = _drawn(sources, [len(source.train[0]) for source in sources]).to(device)
        for rows in torch.split(order, recipe.batch):
            loss = learner(*(tensor[rows] for tensor in train))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            total += loss.detach() * len(rows)
        train_losses.append(total.item() / len(order))
        with torch.no_grad():
            parts = torch.split(judged, _EVALUATION_BATCH)
            losses = [learner(*(tensor[rows].to(device) for tensor in validation)).item() * len(rows) for rows in parts]
        validation_losses.append(sum(losses) / len(judged))
        advance(1)
        if epoch == 0 or validation_losses[-1] < validation_losses[best]:
            best, weights = epoch, deepcopy(learner.state_dict())
        elif epoch - best >= recipe.patience:
            break
    learner.load_state_dict(weights)
    learner.cpu().eval()
    torch.set_num_threads(threads)
    return Fit(train_losses, validation_losses, best, _TERM_UNIT * learner.term.detach())


@torch.no_grad()
def _first_term(model: Model, sources: list[Source]) -> Tensor:
    """The cell's mean difference from the model, so that the shared network is not first pulled toward it."""
    term = torch.zeros_like(model.output_mean)
    if any(not source.of_cell for source in sources):
        for inputs, targets in (source.train for source in sources if source.of_cell):
            misses = targets - torch.cat([model(part) for part in torch.split(inputs, _EVALUATION_BATCH)])
            for subtask in torch.unique(inputs[:, 0]).long():
                term[subtask] = misses[inputs[:, 0] == subtask].mean(0)
    return term


def _joined(sources: list[Source], batches: list[Batch]) -> list[Tensor]:
    of_cell = [torch.full((len(batch[0]),), float(s.of_cell)) for s, batch in zip(sources, batches, strict=True)]
    return [torch.cat(list(column)) for column in (*zip(*batches, strict=True), of_cell)]


def _drawn(sources: list[Source], sizes: list[int]) -> Tensor:
    """One epoch's rows in a random order: each source has its share, and a small one is gone through more than once."""
    rows, first = [], 0
    for source, size in zip(sources, sizes, strict=True):
        count = round(source.share * sum(sizes))
        rows.append(first + torch.randperm(size).repeat(count // size + 1)[:count])
        first += size
    return torch.cat(rows)[torch.randperm(sum(map(len, rows)))]
