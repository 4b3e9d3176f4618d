"""Stored files: written atomically, versioned, and checked on reading."""

import hashlib
import json
import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import safetensors.numpy
from filelock import FileLock, Timeout
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from vital.errors import VitalError, damaged_as, require_version

if TYPE_CHECKING:
    from vital.geometry.poses import Array

VERSION = 1

_ABANDONED_S = 3600  # no write takes this long

R = TypeVar("R", bound=BaseModel)


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash the file is there whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sweep(path.parent, _ABANDONED_S)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise VitalError(f"{path}: cannot write the file ({error.strerror})") from error
    finally:
        partial.unlink(missing_ok=True)


def sweep(folder: Path, older_than_s: float = -math.inf) -> None:
    """Delete the partial files that killed writers left."""
    for partial in folder.glob(".*.partial"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime > older_than_s:
                partial.unlink()


@contextmanager
def held(dataset: Path) -> Iterator[None]:
    """Keep other processes from changing a dataset's folder."""
    try:
        lock = FileLock(dataset / ".lock").acquire(timeout=0)
    except Timeout:
        raise VitalError(f"{dataset}: another process is generating this dataset; wait for it, or stop it") from None
    with lock:
        yield


def write_record(path: Path, record: BaseModel) -> None:
    write_atomically(path, json.dumps({"version": VERSION} | record.model_dump(mode="json"), indent=1).encode())


def read_record(kind: str, path: Path, model: type[R]) -> R:
    with damaged_as(kind, path):
        fields = dict(json.loads(path.read_bytes()))
        require_version(path, fields.pop("version"), VERSION)
        return model.model_validate(fields)


def pack(record: BaseModel, arrays: "dict[str, Array]") -> bytes:
    """A safetensors file: the arrays, with the record and a checksum of both in its metadata."""
    arrays = {name: array.copy(order="C") for name, array in arrays.items()}
    text = record.model_dump_json()
    return safetensors.numpy.save(arrays, {"version": str(VERSION), "record": text, "sha256": checksum(text, arrays)})


def unpack(kind: str, path: Path, model: type[R]) -> "tuple[R, dict[str, Array], str]":
    """The record, the arrays and the checksum of a packed file."""
    with damaged_as(kind, path, SafetensorError), _open(path) as file:
        metadata = file.metadata()
        require_version(path, int(metadata["version"]), VERSION)
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (not a dict)
        if checksum(metadata["record"], arrays) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        return model.model_validate_json(metadata["record"]), arrays, metadata["sha256"]


def checksum(text: str, arrays: "dict[str, Array]") -> str:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _open(path: Path) -> Any:
    return safe_open(path, "numpy")
