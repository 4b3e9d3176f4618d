"""A policy: the skills that demonstrations showed, and a model that gives their paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from vital.control.attempts import Propose, Queries
from vital.generate.augment import Augmenter
from vital.generate.traces import Trace, traces_from_arrays
from vital.geometry.poses import Array
from vital.geometry.tracks import Tracks
from vital.policy.spline import SplineNetwork
from vital.store.files import pack, unpack
from vital.store.records import PolicyRecord

WEIGHTS = "weights."


@dataclass(frozen=True)
class Policy:
    record: PolicyRecord
    arrays: dict[str, Array]  # the demonstrated traces and, under `WEIGHTS`, the network

    @classmethod
    def read(cls, path: Path) -> "Policy":
        return cls(*unpack("policy", path, PolicyRecord)[:2])

    def encode(self) -> bytes:
        return pack(self.record, self.arrays)

    @cached_property
    def traces(self) -> list[list[Trace]]:
        return traces_from_arrays(self.arrays)

    def proposer(self) -> Propose:
        """The model. `replay` learns nothing: it re-anchors the demonstration that began nearest."""
        if self.record.model == "replay":
            return Augmenter(self.traces, None)
        tracker = self.tracker()
        return lambda queries: tracker(queries).paths()

    def tracker(self) -> Callable[[Queries], Tracks]:
        """The same model, with its answers as quaternions. Only the sequence models need torch."""
        if self.record.model == "replay":
            propose = self.proposer()
            return lambda queries: Tracks.of(propose(queries))
        weights = {name.removeprefix(WEIGHTS): array for name, array in self.arrays.items() if name.startswith(WEIGHTS)}
        if self.record.model == "spline":
            return SplineNetwork(weights)
        import torch

        from vital.policy.models import build

        model = build(self.record.model, len(self.record.skills.subtasks))
        model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        return model.eval().tracks
