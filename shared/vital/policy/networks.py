"""The networks. Each maps a row of inputs, the first of which is the subtask, to seven channels along a path."""

import torch
from torch import Tensor, nn

from vital.geometry.paths import WAYPOINTS

INPUTS = 15
CHANNELS = 7


class Perceptron(nn.Module):
    """Spline coefficients from the start's place and turn in the anchor's frame, for each subtask and arm."""

    def __init__(self, subtasks: int, inputs: int, coefficients: int) -> None:
        super().__init__()
        width = 96
        self.subtask = nn.Embedding(subtasks, width)
        self.first = nn.Linear(inputs - 1, width)
        last = nn.Linear(width, coefficients * CHANNELS)
        # It begins as the mean of each subtask, and learns how that changes with the start.
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.rest = nn.Sequential(nn.GELU(), nn.Linear(width, width), nn.GELU(), last)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.rest(self.first(inputs[:, 1:]) + self.subtask(inputs[:, 0].long()))
        return outputs.reshape(len(inputs), -1, CHANNELS)


class Recurrent(nn.Module):
    """Two layers of 50 units that see the same input at every waypoint."""

    def __init__(self, kind: type[nn.LSTM] | type[nn.GRU]) -> None:
        super().__init__()
        self.layers = kind(INPUTS, 50, num_layers=2, batch_first=True)
        self.head = nn.Linear(50, CHANNELS)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.layers(inputs[:, None].expand(-1, WAYPOINTS, -1))[0])
        return outputs


class Transformer(nn.Module):
    """Two encoder and two decoder layers, four heads, 128 wide; one learned query for each waypoint."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(INPUTS, 128)
        self.queries = nn.Parameter(0.1 * torch.randn(WAYPOINTS, 128))
        self.layers = nn.Transformer(128, 4, 2, 2, dim_feedforward=256, dropout=0.0, batch_first=True)
        self.head = nn.Linear(128, CHANNELS)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.head(self.layers(self.embed(inputs)[:, None], self.queries.expand(len(inputs), -1, -1)))
        return outputs
