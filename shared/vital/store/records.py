"""What each stored dataset and policy says about itself and about what it was made from."""

import hashlib
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from vital.control.offsets import Offsets
from vital.control.skills import Skills
from vital.world.task import Task


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def edition(task: Task) -> str:
    """Tells apart tasks of one name: it changes with the objects, their regions and the goal, and with nothing else."""
    return hashlib.sha256(task.model_dump_json(include={"objects", "goal"}, exclude_none=True).encode()).hexdigest()[:9]


class Job(BaseModel):
    """A dataset's recipe. It is written first, so that an interrupted job can go on."""

    task: str
    task_text: str
    demonstrations: list[str]
    origins: dict[str, int]  # how many demonstrations of each origin
    skills: Skills
    episodes: int
    seed: int
    cell: str | None = None  # the identity of the cell whose own episodes it is made from, as against the twin's
    offsets: Offsets | None = None  # and what that cell adds to its paths
    created: str = Field(default_factory=now)


class Audit(BaseModel):
    checked: int
    failed: int
    causes: dict[str, int]


class Manifest(BaseModel):
    """A dataset's result. It is written last, and a dataset without one is unfinished."""

    chunks: list[str]  # checksums
    accepted: int
    attempted: int
    rejected: dict[str, int]
    digest: str
    audit: Audit
    task_edition: str | None = None


class Chunk(BaseModel):
    rejections: list[str | None]  # for each scene in turn; None is accepted


class Training(BaseModel):
    train_loss: list[float]
    validation_loss: list[float]
    best_epoch: int
    test_error_mm: float  # at the event, 95th percentile
    split: dict[str, int]  # episodes
    device: str


class Round(BaseModel):
    """One fine-tuning, and how the policy did before and after it on the same scenes of the cell."""

    cell: str
    open_loop: bool
    episodes: list[str]  # the corrections that were new in this round
    interventions: int  # times in them that the person stepped in
    human_share: float  # of their frames
    trials: int
    before: int  # successes
    after: int


class Mix(BaseModel):
    """A cell's own dataset, and its share of the samples that are drawn."""

    dataset: str
    share: float


class PolicyRecord(BaseModel):
    task: str
    model: str
    dataset: str
    mix: Mix | None = None  # drawn beside that dataset
    origins: dict[str, int]
    seed: int
    skills: Skills
    training: Training
    generation: Manifest
    cells: dict[str, Offsets] = {}  # by identity; any other cell counts as the twin
    parent: str | None = None  # the policy that this one was fine-tuned from
    rounds: list[Round] = []
    created: str = Field(default_factory=now)


class Current(BaseModel):
    """What a task's commands use when nothing is named."""

    dataset: str | None = None
    policy: str | None = None
    earlier: list[str] = Field(default_factory=list)  # the policies promoted before, the latest last
    names: dict[str, str] = Field(default_factory=dict)  # that the user gave to policies, by id
