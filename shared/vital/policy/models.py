"""Learned models: how paths become a network's inputs and targets, and its outputs become paths again."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from vital.control.attempts import Queries
from vital.geometry.paths import EVENT, METRES_PER_RADIAN, WAYPOINTS, Paths, blend, to_channels
from vital.geometry.poses import IDENTITY, Array, to_pose
from vital.geometry.tracks import Tracks, from_channels
from vital.policy import networks, spline

# Metres for each unit of a channel, so that one squared error serves offsets, turns and log speed.
_METRES = torch.tensor([1.0, 1.0, 1.0, *[METRES_PER_RADIAN] * 3, 0.03])


@dataclass(frozen=True)
class Recipe:
    epochs: int = 100
    batch: int = 32
    learning_rate: float = 0.001
    patience: int = 10
    threads: int | None = None  # a small network only loses time by sharing out its work


class Model(nn.Module):
    """Predicts each waypoint itself, in the anchor's frame, from 15 numbers: subtask, start pose and anchor pose."""

    recipe = Recipe()
    input_mean: Tensor
    input_scale: Tensor
    output_mean: Tensor
    output_scale: Tensor

    def __init__(self, network: nn.Module, subtasks: int, inputs: int = networks.INPUTS, rows: int = WAYPOINTS) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("input_mean", torch.zeros(inputs))
        self.register_buffer("input_scale", torch.ones(inputs))
        self.register_buffer("output_mean", torch.zeros(subtasks, rows, networks.CHANNELS))
        self.register_buffer("output_scale", torch.ones(subtasks, rows, networks.CHANNELS))

    def inputs(self, queries: Queries) -> Array:
        return np.column_stack([queries.subtasks, to_pose(queries.starts), to_pose(queries.anchors)])

    def targets(self, queries: Queries, paths: Paths) -> Array:
        return to_channels(paths, IDENTITY)

    def decode(self, queries: Queries, inputs: Array, outputs: Array) -> Tracks:
        return from_channels(outputs.transpose(2, 0, 1), queries.starts)

    def standardise(self, inputs: Tensor, targets: Tensor) -> None:
        """Take the scales from the training set: of the inputs, and of each subtask's outputs."""
        self.input_mean[1:], self.input_scale[1:] = inputs[:, 1:].mean(0), inputs[:, 1:].std(0, correction=0) + 0.01
        # An input that never varied taught nothing, such as the arm in a one-armed cell; it is kept at zero.
        self.input_scale[1:][inputs[:, 1:].std(0, correction=0) < 1e-6] = torch.inf
        for subtask in torch.unique(inputs[:, 0]).long():
            mine = targets[inputs[:, 0] == subtask]
            self.output_mean[subtask], self.output_scale[subtask] = mine.mean(0), mine.std(0, correction=0)

    def forward(self, inputs: Tensor) -> Tensor:
        subtasks = inputs[:, 0].long()
        outputs: Tensor = self.network((inputs - self.input_mean) / self.input_scale)
        return self.output_mean[subtasks] + self.output_scale[subtasks] * outputs

    def loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Mean squared error, in cm²."""
        error: Tensor = 100 * (self(inputs) - targets) * _METRES.to(inputs.device)
        return error.square().mean()

    @torch.no_grad()
    def tracks(self, queries: Queries) -> Tracks:
        inputs = self.inputs(queries)
        outputs = self(torch.from_numpy(inputs).float().to(self.input_mean.device))
        return self.decode(queries, inputs, outputs.cpu().double().numpy())

    def propose(self, queries: Queries) -> Paths:
        return self.tracks(queries).paths()


class Spline(Model):
    """Predicts spline coefficients of the residual on a blend from start to anchor.

    A stored policy runs as `spline.SplineNetwork`, which must be changed along with this.
    """

    recipe = Recipe(epochs=60, batch=128, learning_rate=0.003, patience=8, threads=1)

    def __init__(self, subtasks: int) -> None:
        inputs, rows = spline.INPUTS, spline.basis().shape[1]
        super().__init__(networks.Perceptron(subtasks, inputs, rows), subtasks, inputs, rows)

    def inputs(self, queries: Queries) -> Array:
        return spline.inputs(queries)

    def targets(self, queries: Queries, paths: Paths) -> Array:
        coefficients: Array = _fit() @ to_channels(paths, blend(queries.starts))
        return coefficients

    def decode(self, queries: Queries, inputs: Array, outputs: Array) -> Tracks:
        return spline.tracks(queries, inputs, outputs)


def build(name: str, subtasks: int) -> Model:
    if name == "spline":
        return Spline(subtasks)
    recurrent: dict[str, type[nn.LSTM] | type[nn.GRU]] = {"lstm": nn.LSTM, "gru": nn.GRU}
    return Model(networks.Transformer() if name == "transformer" else networks.Recurrent(recurrent[name]), subtasks)


def restored(name: str, weights: dict[str, Array]) -> Model:
    model = build(name, len(weights["output_mean"]))
    model.load_state_dict({key: torch.tensor(array) for key, array in weights.items()})
    return model


@cache
def _fit() -> Array:
    """Least squares onto the basis, with the start and the event weighted so that the fit passes through them."""
    weights = np.ones(WAYPOINTS)
    weights[[0, EVENT]] = 30
    fit: Array = np.linalg.pinv(spline.basis() * weights[:, None]) * weights
    return fit
