"""The generation job: chunks go through augmentation and validation on Ray, and to disk as each is finished."""

import hashlib
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from vital.errors import VitalError, tally
from vital.generate.chunks import CHUNK, audit, augment_chunk, validate_chunk
from vital.generate.cluster import Cluster
from vital.generate.dataset import Dataset, decode_episodes
from vital.store.files import write_atomically
from vital.store.records import Audit, Manifest
from vital.world.task import task_from_text

AUDITED = 30

_HOPELESS = (200, 0.05)  # after this many scenes, a yield under this stops the job

Advance = Callable[[int], object]


def generate(cluster: Cluster, dataset: Dataset, advance: Advance) -> tuple[list[str], list[int], Counter[str]]:
    """Fill the dataset with chunks, keeping any that it has. Gives their checksums, their sizes and the rejections.

    Chunks are counted strictly in order, so the result does not depend on which worker finished first.
    """
    job, lessons = dataset.job()
    task_ref, lessons_ref = cluster.put(job.task_text), cluster.put(lessons)
    running: dict[Any, int] = {}
    checksums: list[str] = []
    sizes: list[int] = []
    rejected: Counter[str] = Counter()
    accepted = 0
    for index in count():
        while not dataset.chunk_path(index).exists():
            rate = max(accepted, 1) / max(accepted + rejected.total(), 1)
            needed = int(np.ceil((job.episodes - accepted) / (rate * CHUNK)))
            for ahead in range(index, index + min(needed, 2 * max(cluster.workers, 1) + 1)):
                if ahead not in running.values() and not dataset.chunk_path(ahead).exists():
                    candidates = cluster.submit("augment", augment_chunk, task_ref, lessons_ref, job.seed, ahead)
                    running[cluster.submit("validate", validate_chunk, task_ref, candidates)] = ahead
            done = cluster.first_done(list(running))
            write_atomically(dataset.chunk_path(running.pop(done)), cluster.get(done))
        chunk, _, checksum = dataset.chunk(index)
        before = accepted
        for reason in chunk.rejections:
            if accepted == job.episodes:
                break
            accepted += reason is None
            rejected.update([reason] if reason else [])
        checksums.append(checksum)
        sizes.append(accepted - before)
        advance(sizes[-1])
        if accepted == job.episodes:
            break
        _stop_if_hopeless(job.task, accepted, rejected)
    return checksums, sizes, rejected


def audit_sample(cluster: Cluster, dataset: Dataset, sizes: list[int], wanted: int, advance: Advance) -> Audit:
    """Run episodes from all over the dataset, as they were stored, in the full twin."""
    job, _ = dataset.job()
    task, task_ref = task_from_text(job.task_text), cluster.put(job.task_text)
    picks = np.linspace(0, job.episodes - 1, min(wanted, job.episodes)).round().astype(int)
    sample = []
    for index, end in enumerate(np.cumsum(sizes)):
        if len(within := picks[(picks >= end - sizes[index]) & (picks < end)] - (end - sizes[index])):
            episodes = list(decode_episodes(task, dataset.chunk(index)[1]))
            sample += [cluster.submit("validate", audit, task_ref, episodes[i]) for i in within]
    causes: Counter[str] = Counter()
    for ref in sample:
        cause = cluster.get(ref)
        causes.update([cause] if cause else [])
        advance(1)
    return Audit(checked=len(sample), failed=causes.total(), causes=dict(causes.most_common()))


def manifest_of(checksums: list[str], accepted: int, rejected: Counter[str], audited: Audit) -> Manifest:
    return Manifest(
        chunks=checksums,
        accepted=accepted,
        attempted=accepted + rejected.total(),
        rejected=dict(rejected.most_common()),
        digest=hashlib.sha256(f"{accepted}{checksums}".encode()).hexdigest(),
        audit=audited,
    )


def _stop_if_hopeless(task: str, accepted: int, rejected: Counter[str]) -> None:
    attempted = accepted + rejected.total()
    if attempted >= _HOPELESS[0] and accepted < _HOPELESS[1] * attempted:
        raise VitalError(
            f"generation for {task} stopped: only {accepted} of {attempted} episodes passed ({tally(rejected, 3)}); "
            "try `vital tasks check`, or demonstrate with more clearance and a firmer grasp"
        )
