"""A dataset on disk: its job, its chunks of accepted episodes, and the manifest that marks it finished."""

from collections.abc import Iterator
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
from vital.store.files import pack, read_record, unpack, write_atomically, write_record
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
        if not (path := self.folder / "job.safetensors").exists():
            write_atomically(path, pack(job, traces_to_arrays(lessons.traces)))

    def finish(self, manifest: Manifest) -> None:
        write_record(self.folder / "manifest.json", manifest)

    def job(self) -> tuple[Job, Lessons]:
        job, arrays, _ = unpack("dataset", self.folder / "job.safetensors", Job)
        return job, Lessons(job.skills, traces_from_arrays(arrays))

    def manifest(self) -> Manifest:
        if not self.finished:
            raise VitalError(f"{self.folder}: this dataset is unfinished; run the same `vital generate` again")
        return read_record("dataset", self.folder / "manifest.json", Manifest)

    def chunk_path(self, index: int) -> Path:
        return self.folder / f"chunk-{index:05d}.safetensors"

    def chunk(self, index: int) -> tuple[Chunk, dict[str, Array], str]:
        return unpack("dataset chunk", self.chunk_path(index), Chunk)

    def chunks(self, task: Task) -> Iterator[list[Candidate]]:
        """The episodes, a chunk at a time. The last chunk may hold more than were asked for; those are left out."""
        manifest = self.manifest()
        left = manifest.accepted
        for index, expected in enumerate(manifest.chunks):
            _, arrays, checksum = self.chunk(index)
            if checksum != expected:
                raise VitalError(f"{self.chunk_path(index)}: this chunk belongs to another dataset")
            episodes = list(islice(decode_episodes(task, arrays), left))
            left -= len(episodes)
            yield episodes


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
