"""A damaged file is named, and there is a way out."""

import os
import shutil

import pytest

from vital.store.files import held, write_atomically

TRAIN = ("train", "stacking", "--model", "replay")
EVAL = ("eval", "stacking", "--trials", 1)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 0x80
    path.write_bytes(data)


def empty(path):
    path.write_bytes(b"")


def swap(path):
    shutil.copy(path.with_name("chunk-00000.safetensors"), path)


@pytest.mark.parametrize("damage", [cut, flip, empty])
def test_an_episode(user, made, damage):
    item = made.record["episodes"][0]
    damage(path := user.workspace.path("episodes", item))
    assert f"{path}: this episode is damaged" in user.refused(*made.command)
    assert item in user.text("list")
    user.json("remove", item)
    assert not path.exists()


def test_recording_goes_on_beside_a_damaged_episode(user, made):
    cut(user.workspace.path("episodes", made.record["episodes"][0]))
    user.json("record", "stacking", "--operator", "scripted", "--count", 1)
    assert ["unreadable" in row for row in user.json("list")["episodes"]] == [False, True, False]


@pytest.mark.parametrize("damage", [cut, flip, empty])
def test_a_policy(user, made, damage):
    damage(path := user.workspace.path("policies", made.train["policy"]))
    assert f"{path}: this policy is damaged" in user.refused(*EVAL)
    assert "damaged" in user.json("list")["policies"][0]["unreadable"]
    user.json("remove", made.train["policy"])
    assert user.json(*TRAIN)["policy"] == made.train["policy"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("chunk-00001.safetensors", flip),
        ("chunk-00001.safetensors", swap),
        ("chunk-00001.safetensors", os.remove),
        ("manifest.json", cut),
        ("job.safetensors", cut),
    ],
)
def test_the_same_command_mends_a_dataset(user, made, name, damage):
    folder = user.workspace.path("datasets", made.generate["dataset"])
    whole = (folder / "chunk-00000.safetensors").stat().st_ino
    damage(folder / name)
    message = user.refused(*TRAIN)
    assert str(folder / name) in message
    assert "the same `vital generate` makes it again" in message
    assert made.generate["dataset"] in user.text("list")
    assert user.json(*made.command) == made.generate
    assert (folder / "chunk-00000.safetensors").stat().st_ino == whole
    assert user.json(*TRAIN)["policy"] == made.train["policy"]


def test_an_unfinished_job_makes_a_damaged_chunk_again(user, made):
    folder = user.workspace.path("datasets", made.generate["dataset"])
    (folder / "manifest.json").unlink()
    cut(folder / "chunk-00000.safetensors")
    (stray := folder / ".0123.partial").touch()
    assert user.json(*made.command) == made.generate
    assert "chunk-00000.safetensors is damaged" in user.said
    assert not stray.exists()


def test_a_wrecked_dataset_can_be_removed_but_a_busy_one_cannot(user, made):
    item = made.generate["dataset"]
    with held(folder := user.workspace.path("datasets", item)):
        assert "another process" in user.refused("remove", item)
        assert "another process" in user.refused(*made.command)
    for path in folder.iterdir():
        empty(path)
    assert "damaged" in user.json("list")["datasets"][0]["unreadable"]
    user.json("remove", item)
    assert not folder.exists()


@pytest.mark.parametrize("way_out", ["promote", "train", "remove"])
def test_the_list_of_defaults(user, made, way_out):
    cut(path := user.root / "current" / "stacking.json")
    assert f"{path}: this list of a task's defaults is damaged; `vital promote" in user.refused(*EVAL)
    assert user.json("list")["policies"][0]["promoted"] is False
    user.json(*(TRAIN if way_out == "train" else (way_out, made.train["policy"])))
    assert [row["promoted"] for row in user.json("list")["policies"]] == [True] * (way_out != "remove")


def test_a_write_clears_abandoned_partial_files_only(tmp_path):
    for name in (".old.partial", ".in-use.partial"):
        (tmp_path / name).touch()
    os.utime(tmp_path / ".old.partial", (0, 0))
    write_atomically(tmp_path / "file", b"")
    assert {path.name for path in tmp_path.iterdir()} == {".in-use.partial", "file"}
