"""A policy: the skills that demonstrations showed, and a model that gives their paths."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vital.control.attempts import Propose, Queries
from vital.generate.augment import Augmenter
from vital.generate.traces import Trace, traces_from_arrays
from vital.geometry.paths import TO_TURN, Paths
from vital.geometry.poses import Array
from vital.geometry.tracks import Tracks
from vital.policy.spline import SplineNetwork
from vital.store.files import pack, unpack
from vital.store.records import PolicyRecord

WEIGHTS = "weights."
CELLS = "cells."  # followed by a cell's identity: what that cell adds to the network's outputs
OFFSET_SHARES = 1 - TO_TURN[:, None]  # by waypoint: an offset grows along the transit, and is whole by the gate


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

    def bias(self, cell: str) -> Array:
        """By how much (3,) that cell's poses are known to be off."""
        return -np.array(offsets.shared) if (offsets := self.record.cells.get(cell)) else np.zeros(3)

    def offsets(self, cell: str, *, open_loop: bool) -> Array:
        """What (subtasks, 3) that cell adds to each event in the world, beyond making up for its `bias`."""
        known = self.record.cells.get(cell)
        return known.of_subtasks(open_loop=open_loop) if known else np.zeros((len(self.record.skills.subtasks), 3))

    def proposer(self, cell: str = "", *, open_loop: bool = False) -> Propose:
        """The model with the cell's `offsets`, for anchors from which its `bias` has been taken."""
        tracker, offsets = self.tracker(cell), self.offsets(cell, open_loop=open_loop)

        def propose(queries: Queries) -> Paths:
            paths = tracker(queries).paths()
            shifts = np.einsum("bij,bi->bj", queries.anchors[:, :3, :3], offsets[queries.subtasks])
            paths.frames[..., :3, 3] += shifts[:, None] * OFFSET_SHARES
            return paths

        return propose

    def weights(self, cell: str = "") -> dict[str, Array]:
        weights = {name.removeprefix(WEIGHTS): array for name, array in self.arrays.items() if name.startswith(WEIGHTS)}
        return weights | {"output_mean": weights["output_mean"] + self.arrays.get(CELLS + cell, 0)}

    def tracker(self, cell: str = "") -> Callable[[Queries], Tracks]:
        """The model's nominal paths. `replay` learns nothing: it re-anchors the demonstration that began nearest."""
        if self.record.model == "replay":
            augmenter = Augmenter(self.traces, None)
            return lambda queries: Tracks.of(augmenter(queries))
        if self.record.model == "spline":
            return SplineNetwork(self.weights(cell))
        from vital.policy.models import restored

        return restored(self.record.model, self.weights(cell)).eval().tracks
