"""What a report is made from. Lengths are metres in the world frame: z is up and the table is at z = 0."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from vital.store.records import Round


@dataclass(frozen=True)
class Trial:
    cause: str | None  # None means success
    positions: dict[str, tuple[float, float]]  # each object's starting x, y


@dataclass(frozen=True)
class Generation:
    attempted: int
    accepted: int
    rejected: dict[str, int]  # by reason
    audit_checked: int  # accepted episodes replayed in the full twin
    audit_failed: int


@dataclass(frozen=True)
class Training:
    """The loss lists are empty for the `replay` model, which learns nothing."""

    train_loss: list[float]
    validation_loss: list[float]
    best_epoch: int  # 0-based
    test_error_mm: float  # p95 position error at the grasp, release or strike, on the test split


@dataclass(frozen=True)
class PathPair:
    name: str
    demonstrated: NDArray[np.floating]  # (n, 3)
    predicted: NDArray[np.floating]  # (m, 3)


@dataclass(frozen=True)
class Body:
    name: str
    color: tuple[float, float, float]  # 0..1
    pieces: list[NDArray[np.floating]]  # (k, 3) each: points in the body's frame, whose convex hull is drawn
    poses: NDArray[np.floating]  # (frames, 7): x y z qx qy qz qw


@dataclass(frozen=True)
class Animation:
    period: float  # seconds a frame
    bodies: list[Body]
    caption: str


@dataclass(frozen=True)
class RunReport:
    task: str
    cell: str
    policy: str
    model: str
    seed: int
    demonstrations: str  # e.g. "5 scripted"
    trials: list[Trial]
    regions: dict[str, tuple[float, float, float, float]]  # role -> xmin, xmax, ymin, ymax
    arm_bases: dict[str, tuple[float, float]]
    generation: Generation | None
    training: Training | None
    paths: list[PathPair]
    animation: Animation | None
    seconds: dict[str, float]  # wall time by stage
    rounds: list[Round] = field(default_factory=list)  # of corrections and fine-tuning
