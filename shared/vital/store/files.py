"""Stored files: written atomically, versioned, and checked on reading."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from vital.errors import damaged_as, require_version

if TYPE_CHECKING:
    from vital.geometry.poses import Array

VERSION = 1

R = TypeVar("R", bound=BaseModel)


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash the file is there whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
