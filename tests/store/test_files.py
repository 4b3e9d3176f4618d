import os

import numpy as np
import pytest
import safetensors.numpy

from vital.errors import VitalError
from vital.store import files
from vital.store.records import Audit

RECORD = Audit(checked=30, failed=1, causes={"toppled": 1})
ARRAYS = {
    "strided": np.arange(24, dtype=np.float32).reshape(4, 6).T[::2],
    "flags": np.array([True, False]),
    "empty": np.zeros((0, 7)),
    "scalar": np.array(3),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stored.file"


def unpacked(path):
    record, arrays, checksum = files.unpack("dataset", path, Audit)
    return record, {name: (array.dtype, array.shape, array.tolist()) for name, array in arrays.items()}, checksum


def test_packed_arrays_come_back_whatever_their_layout(path):
    path.write_bytes(files.pack(RECORD, ARRAYS))
    assert unpacked(path)[:2] == (RECORD, {k: (a.dtype, a.shape, a.tolist()) for k, a in ARRAYS.items()})


def test_truncation_or_a_flipped_bit_anywhere_is_refused_by_name(path):
    data = files.pack(RECORD, ARRAYS)
    damaged = [data[:length] for length in range(len(data))]
    damaged += [data[:i] + bytes([data[i] ^ 1 << i % 7]) + data[i + 1 :] for i in range(len(data))]
    for content in damaged:
        path.write_bytes(content)
        with pytest.raises(VitalError, match=path.name):
            unpacked(path)


def test_a_missing_or_foreign_file_is_refused_by_name(path):
    with pytest.raises(VitalError, match=path.name):
        unpacked(path)
    path.write_bytes(safetensors.numpy.save({"weights": np.ones(3)}))
    with pytest.raises(VitalError, match=path.name):
        unpacked(path)


def test_a_later_version_asks_for_an_upgrade(path, monkeypatch):
    record = path.with_suffix(".json")
    with monkeypatch.context() as patch:
        patch.setattr(files, "VERSION", files.VERSION + 1)
        path.write_bytes(files.pack(RECORD, ARRAYS))
        files.write_record(record, RECORD)
    with pytest.raises(VitalError, match=r"stored\.file.*upgrade"):
        unpacked(path)
    with pytest.raises(VitalError, match=r"stored\.json.*upgrade"):
        files.read_record("audit", record, Audit)


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "chec', b'{"version": 1}', b"{}", b"[1]", b"null", b"\xff"])
def test_a_record_round_trips_and_a_damaged_one_is_named(path, content):
    files.write_record(path, RECORD)
    assert files.read_record("audit", path, Audit) == RECORD
    path.write_bytes(content)
    with pytest.raises(VitalError, match=r"stored\.file: this audit is damaged"):
        files.read_record("audit", path, Audit)


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def interrupt(descriptor):
        assert path.read_bytes() == b"old"
        raise KeyboardInterrupt

    files.write_atomically(path, b"old")
    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        files.write_atomically(path, b"new")
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: b"old"}
