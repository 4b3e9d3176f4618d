"""Behavioural cloning: Adam on mean squared error, with early stopping, on CUDA when there is one."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor

from vital.policy.models import Model

Batch = tuple[Tensor, Tensor]  # inputs and targets

_EVALUATION_BATCH = 512


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit(
    model: Model, train: Batch, validation: Batch, epochs: int, advance: Callable[[int], object]
) -> tuple[list[float], list[float], int]:
    """Train, and leave the model on the CPU as it was at its best epoch. Gives both loss curves and that epoch."""
    device, recipe = best_device(), model.recipe
    threads = torch.get_num_threads()
    torch.set_num_threads(recipe.threads or threads)
    model.standardise(*train)
    model.to(device)
    inputs, targets = (tensor.to(device) for tensor in train)
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, fused=True)
    train_losses: list[float] = []
    validation_losses: list[float] = []
    best, weights = 0, {}
    for epoch in range(epochs):
        total = torch.zeros((), device=device)
        for rows in torch.split(torch.randperm(len(inputs)).to(device), recipe.batch):
            loss = model.loss(inputs[rows], targets[rows])
            optimiser.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            total += loss.detach() * len(rows)
        train_losses.append(total.item() / len(inputs))
        validation_losses.append(_mean_loss(model, validation, device))
        advance(1)
        if epoch == 0 or validation_losses[-1] < validation_losses[best]:
            best, weights = epoch, deepcopy(model.state_dict())
        elif epoch - best >= recipe.patience:
            break
    model.load_state_dict(weights)
    model.cpu().eval()
    torch.set_num_threads(threads)
    return train_losses, validation_losses, best


@torch.no_grad()
def _mean_loss(model: Model, batch: Batch, device: torch.device) -> float:
    parts = zip(*(torch.split(tensor, _EVALUATION_BATCH) for tensor in batch), strict=True)
    return sum(model.loss(x.to(device), y.to(device)).item() * len(x) for x, y in parts) / len(batch[0])
