import json
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.reader import make_reader
from msgpack import unpackb
from numpy.testing import assert_allclose

from making import demonstration, task_named
from vital.episodes import container, log
from vital.episodes.episode import Episode, Frame, Header
from vital.episodes.labels import relabel
from vital.errors import VitalError
from vital.geometry.poses import from_pose
from vital.world.state import Facts, Observation, Scene, Touch

REPLAY = """
import json, sys
from pathlib import Path
import numpy as np
from vital.episodes.log import read
from vital.twin.full import Twin
from vital.twin.trial import run_trial
from vital.world.state import Command, Scene

episode = read(Path(sys.argv[1]))
first = episode.frames[0].observation
commands = (Command(f.targets, np.tile(f.widths, (len(f.targets), 1)), f.forces) for f in episode.frames[:-1])
with Twin(episode.task, Scene(first.poses, first.joints)) as twin:
    failure = run_trial(twin, lambda seen: next(commands, None))
    print(json.dumps([failure, twin.poses()], default=np.ndarray.tolist))
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "episode.mcap"


@pytest.fixture
def short():
    episode = demonstration("hammering")
    return replace(episode, frames=episode.frames[-3:])


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for key, value in expected.items():
            assert_same(found[key], value)
    elif isinstance(expected, frozenset | str | None):
        assert found == expected
    else:
        assert (np.shape(found), np.asarray(found).dtype) == (np.shape(expected), np.asarray(expected).dtype)
        assert np.abs(np.subtract(found, expected, dtype=float)).max() < 1e-9


def outcome(reader, path, data):
    """What comes of reading these bytes: the result, or None if they are refused as they should be."""
    path.write_bytes(data)
    try:
        return reader(path)
    except VitalError as error:
        message = str(error)
    assert str(path) in message
    return None


def flipped(data, count):
    for bit in np.random.default_rng(0).choice(8 * len(data), count, replace=False):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        yield bit // 8, damaged


def test_an_episode_comes_back_value_for_value(path):
    episode = demonstration("hammering")
    path.write_bytes(log.encode(episode))
    again = log.read(path)
    assert again.header == log.read_header(path) == episode.header
    assert again.task.text == episode.task.text
    assert episode.frames[-1].facts.touches
    for found, expected in zip(again.frames, episode.frames, strict=True):
        assert_same(asdict(found), asdict(expected))


def random_episode(rng, header):
    """Frames of any length, even none, with hidden objects, and with nothing in them that follows from the rest."""
    task, frames, time = task_named("hammering"), [], 0.0

    def poses(*shape):
        return from_pose(rng.normal(size=(*shape, 7)))

    def some():
        return [role for role in task.objects if rng.random() < 0.5]

    def flags():
        return rng.random(2) < 0.5

    for _ in range(rng.integers(1, 6)):
        seen = Observation(time, rng.normal(size=(2, 6)), rng.random(2), flags(), {role: poses() for role in some()})
        touches = {(role, "peg"): Touch(time, rng.random(3), poses(), poses(), rng.random(6)) for role in some()}
        facts = Facts({role: poses() for role in task.objects}, *(frozenset(some()) for _ in range(3)), touches)
        told = rng.normal(size=(rng.integers(1, 8), 2, 6)), rng.random(2), rng.random(2)
        source = ("human", "policy", "residual")[rng.integers(3)]
        residual = rng.normal(size=(2, 3)) if source == "residual" else None
        frames.append(Frame(seen, facts, poses(2), flags(), flags(), *told, source, residual))
        time += int(rng.integers(4)) / 60
    scene = Scene({role: poses() for role in task.objects}, rng.normal(size=(2, 6)), int(rng.integers(2**63)))
    return Episode(header, task, frames, scene)


words = st.none() | st.text(max_size=50)
headers = st.builds(
    Header,
    task=st.just("hammering"),
    cell=st.text(max_size=50),
    failure=words,
    duration=st.floats(0, 1e4),
    policy=words,
    open_loop=st.booleans(),
    parent=words,
    missed=st.dictionaries(st.text(max_size=20), st.integers(0, 2**40), max_size=11),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), headers)
def test_any_episode_comes_back_and_always_gives_the_same_bytes(tmp_path_factory, seed, header):
    episode, path = random_episode(np.random.default_rng(seed), header), tmp_path_factory.getbasetemp() / "any.mcap"
    path.write_bytes(data := log.encode(episode))
    again = log.read(path)
    assert data == log.encode(random_episode(np.random.default_rng(seed), header))
    assert again.header == header
    for found, expected in zip(again.frames, episode.frames, strict=True):
        assert_same(asdict(found), asdict(expected))
    np.testing.assert_equal(asdict(again.scene), asdict(episode.scene))


def test_relabelling_changes_the_outcome_and_nothing_else(path, short):
    path.write_bytes(data := log.encode(short))
    written = path.stat().st_mtime_ns
    for cause in ("toppled", "𝄞" * 200, '"\\' * 100):
        assert relabel(path, cause) == log.read(path).header == short.header.model_copy(update={"failure": cause})
    relabel(path, None)
    assert (path.read_bytes(), path.stat().st_mtime_ns, list(path.parent.iterdir())) == (data, written, [path])


def test_any_mcap_reader_finds_poses_as_xyzw(path, short):
    # A third of a turn about (1, -1, 1).
    hand = np.array([(0, -1, 0, 0.1), (0, 0, -1, 0.2), (1, 0, 0, 0.3), (0, 0, 0, 1)])
    path.write_bytes(log.encode(replace(short, frames=[replace(short.frames[0], hands=np.array([hand, hand]))])))
    with path.open("rb") as file:
        ((schema, _, message),) = make_reader(file).iter_messages(topics=["/operator/hands"])
    assert set(json.loads(schema.data)["$defs"][schema.name]["properties"]) == set(unpackb(message.data))
    assert_allclose(unpackb(message.data)["poses"][0], (0.1, 0.2, 0.3, 0.5, -0.5, 0.5, 0.5))


@pytest.mark.parametrize("reader", [log.read, log.read_header])
def test_a_truncated_file_is_refused_by_name(path, short, reader):
    data = log.encode(short)
    for length in (0, len(data) - 1, *np.random.default_rng(0).integers(len(data), size=150)):
        assert outcome(reader, path, data[:length]) is None, length


def test_a_flipped_bit_is_refused_by_name_or_changes_nothing(path, short):
    data = log.encode(short)
    intact = log.encode(outcome(log.read, path, data))
    found = {byte: outcome(log.read, path, damaged) for byte, damaged in flipped(data, 600)}
    assert [byte for byte, episode in found.items() if episode and log.encode(episode) != intact] == []


def test_a_flipped_bit_never_changes_the_header(path, short):
    found = {byte: outcome(log.read_header, path, damaged) for byte, damaged in flipped(log.encode(short), 2000)}
    assert {byte: header for byte, header in found.items() if header not in (None, short.header)} == {}


@pytest.mark.parametrize("reader", [log.read, log.read_header])
def test_a_later_version_asks_for_an_upgrade(path, short, reader, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(container, "VERSION", container.VERSION + 1)
        path.write_bytes(log.encode(short))
    with pytest.raises(VitalError, match=r"episode\.mcap.*upgrade"):
        reader(path)


@pytest.mark.parametrize("name", ["stacking", "hammering"])
def test_a_fresh_process_replays_the_commands_to_the_same_end(path, name):
    episode = demonstration(name)
    path.write_bytes(log.encode(episode))
    failure, poses = json.loads(subprocess.check_output([sys.executable, "-c", REPLAY, path], cwd=path.parent))
    assert failure == episode.header.failure
    for role, pose in episode.frames[-1].facts.poses.items():
        assert_allclose(poses[role], pose, atol=1e-9)
