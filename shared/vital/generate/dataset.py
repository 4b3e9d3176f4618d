"""A dataset on disk: its job, its chunks of accepted episodes, and the manifest that marks it finished."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from vital.control.motion import EVENTS, Motion
from vital.errors import VitalError
from vital.generate.lessons import Lessons
from vital.generate.traces import traces_from_arrays, traces_to_arrays
from vital.generate.validate import Candidate
from vital.geometry.poses import Array, from_pose, to_pose
from vital.store.files import pack, read_record, sweep, unpack, write_atomically, write_record
from vital.store.records import Chunk, Job, Manifest
from vital.world.state import Scene
from vital.world.task import Task


@dataclass(frozen=True)
class Dataset:
    folder: Path

    @property
    def finished(self) -> bool:
        return (self.folder / "manifest.json").exists()

    def begin(self, job: Job, lessons: Lessons) -> None:
        """Write the job, unless it is there and whole."""
        try:
            self.job()
        except VitalError:
            write_atomically(self.folder / "job.safetensors", pack(job, traces_to_arrays(lessons.traces)))

    def mend(self) -> list[Path]:
        """Delete the damaged chunks, and a manifest that no longer holds, for the job to make again. Gives the former.

        Only the process that holds the dataset may do so.
        """
        sweep(self.folder)
        try:
            expected = dict(enumerate(self.manifest().chunks))
        except VitalError:
            expected = {}
        damaged = []
        for index in sorted({*expected, *self.stored_chunks()}):
            try:
                self.chunk(index, expected.get(index))
            except VitalError:
                damaged.append(index)
        if not expected or expected.keys() & damaged:
            (self.folder / "manifest.json").unlink(missing_ok=True)
        for index in damaged:
            self.chunk_path(index).unlink(missing_ok=True)
        return [self.chunk_path(index) for index in damaged]

    def finish(self, manifest: Manifest) -> None:
        write_record(self.folder / "manifest.json", manifest)

    def job(self) -> tuple[Job, Lessons]:
        with _remakeable():
            job, arrays, _ = unpack("dataset", self.folder / "job.safetensors", Job)
        return job, Lessons(job.skills, traces_from_arrays(arrays))

    def manifest(self) -> Manifest:
        if not self.finished:
            raise VitalError(f"{self.folder}: this dataset is unfinished; run the same `vital generate` again")
        with _remakeable():
            return read_record("dataset", self.folder / "manifest.json", Manifest)

    def chunk_path(self, index: int) -> Path:
        return self.folder / f"chunk-{index:05d}.safetensors"

    def stored_chunks(self) -> list[int]:
        return sorted(int(path.stem[-5:]) for path in self.folder.glob(f"chunk-{'[0-9]' * 5}.safetensors"))

    def chunk(self, index: int, expected: str | None = None) -> tuple[Chunk, dict[str, Array], str]:
        """A chunk's record, arrays and checksum, which must be the `expected` one if that is given."""
        with _remakeable():
            record, arrays, checksum = unpack("dataset chunk", self.chunk_path(index), Chunk)
            if expected not in (None, checksum):
                raise VitalError(f"{self.chunk_path(index)}: this is not the chunk that the manifest lists; restore it")
        return record, arrays, checksum

    def chunks(self, task: Task) -> Iterator[list[Candidate]]:
        """The episodes, a chunk at a time. The last chunk may hold more than were asked for; those are left out."""
        manifest = self.manifest()
        left = manifest.accepted
        for index, expected in enumerate(manifest.chunks):
            episodes = list(islice(decode_episodes(task, self.chunk(index, expected)[1]), left))
            left -= len(episodes)
            yield episodes


@contextmanager
def _remakeable() -> Iterator[None]:
    try:
        yield
    except VitalError as error:
        raise VitalError(f"{error}; the same `vital generate` makes it again") from error


def encode_chunk(task: Task, entries: list[Candidate | str]) -> bytes:
    episodes = [entry for entry in entries if isinstance(entry, Candidate)]
    record = Chunk(rejections=[entry if isinstance(entry, str) else None for entry in entries])
    if not episodes:
        return pack(record, {})
    roles, motions = list(task.objects), [motion for episode in episodes for motion in episode.motions]
    labels = [
        (i, EVENTS.index(m.event), m.arm, m.subtask, roles.index(m.role) if m.role else -1, len(m.joints))
        for i, episode in enumerate(episodes)
        for m in episode.motions
    ]
    arrays = {
        "scene_poses": to_pose(np.array([[episode.scene.poses[role] for role in roles] for episode in episodes])),
        "scene_joints": np.array([episode.scene.joints for episode in episodes]),
        "motions": np.array(labels, np.int32),
        "widths": np.array([m.width for m in motions]),
        "frames": to_pose(np.array([(m.anchor, m.moving_from_tcp, m.end) for m in motions])),
        "waypoints": np.concatenate([np.column_stack([m.joints, m.speeds, m.pace]) for m in motions], dtype=np.float32),
    }
    return pack(record, arrays)


def decode_episodes(task: Task, arrays: dict[str, Array]) -> Iterator[Candidate]:
    if not arrays:
        return
    roles, labels = [*task.objects, ""], arrays["motions"]
    paths = np.split(arrays["waypoints"].astype(float), labels[:-1, 5].cumsum())
    motions: list[list[Motion]] = [[] for _ in arrays["scene_joints"]]
    rows = zip(labels.tolist(), arrays["widths"].tolist(), from_pose(arrays["frames"]), paths, strict=True)
    for (episode, event, arm, subtask, role, _), width, (anchor, tool, end), path in rows:
        joints, speeds, pace = path[:, :6], path[:, 6], path[:, 7]
        motions[episode].append(
            Motion(EVENTS[event], arm, joints, speeds, subtask, roles[role], width, anchor, tool, pace, end)
        )
    for poses, joints, planned in zip(from_pose(arrays["scene_poses"]), arrays["scene_joints"], motions, strict=True):
        yield Candidate(Scene(dict(zip(task.objects, poses, strict=True)), joints), planned)
