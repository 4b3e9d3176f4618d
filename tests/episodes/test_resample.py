"""Files as the recorder writes them, with every topic at its own rate."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.testing import assert_allclose

from bus_tools import image, live_messages, state
from making import demonstration
from vital.episodes import log
from vital.episodes.container import LogWriter
from vital.episodes.convert import scene_text
from vital.episodes.segments import segment
from vital.errors import VitalError
from vital.wire.topics import COMMAND, FACTS, HANDS, HEAD_CAMERA, OBJECTS, STATE

EPOCH_NS = 1_800_000_000 * 10**9


@cache
def published(name="stacking", rate=60):
    sent = live_messages(demonstration(name), rate)
    return [(topic, replace(message, captured=EPOCH_NS + round(message.time * 1e9))) for topic, message in sent]


@pytest.fixture
def recorded(tmp_path):
    def recorded(sent, name="stacking", **header):
        shown, path = demonstration(name), tmp_path / "episode.mcap"
        with path.open("wb") as file:
            writer = LogWriter(file, shown.header, shown.task.text, scene_text(shown.scene))
            for topic, message in sent:
                writer.add(topic.name, message)
            writer.finish(shown.header.model_copy(update=header))
        return log.read(path)

    return recorded


def segments(episode):
    return segment(episode, episode.task)


def times(episode):
    return np.array([frame.observation.time for frame in episode.frames])


@pytest.mark.parametrize(("name", "rate"), [("stacking", 60), ("hammering", 500)])
def test_any_rate_gives_the_frames_and_the_segments_of_the_demonstration(recorded, name, rate):
    shown, episode = demonstration(name), recorded(published(name, rate), name)
    assert 1 / np.diff(times(episode)).mean() == pytest.approx(30, abs=0.5)
    assert_allclose(times(episode)[: len(shown.frames) - 1], times(shown)[:-1], atol=1e-9)
    for found, expected in zip(episode.frames, shown.frames[:-2], strict=False):
        for part in ("hands", "closed", "marks", "widths", "forces"):
            assert_allclose(getattr(found, part), getattr(expected, part), atol=1e-9)
        assert_allclose(found.observation.joints, expected.observation.joints)
        assert_allclose(found.targets[0], expected.targets[0])
        assert found.targets.shape == expected.targets.shape
    events = [[(s.event, s.arm, s.role, s.anchor) for part in segments(e) for s in part] for e in (episode, shown)]
    assert events[0] == events[1]


def test_without_hands_the_grippers_commands_tell_the_segments(recorded):
    episode = recorded([pair for pair in published() if pair[0] is not HANDS], origin="policy")
    assert {frame.source for frame in episode.frames} == {"policy"}
    assert segments(episode) == segments(demonstration("stacking"))


def test_without_facts_a_hidden_object_goes_with_its_gripper(recorded):
    shown = demonstration("stacking")
    held = {frame.observation.time: frame.facts.gripped for frame in shown.frames}
    sent = [
        (topic, replace(m, poses={role: m.poses[role] for role in m.poses.keys() - held[m.time]}))
        if topic is OBJECTS
        else (topic, m)
        for topic, m in published()
        if topic is not FACTS
    ]
    episode = recorded(sent)
    ((grasp, release),) = segments(episode)
    assert [[grasp, release]] == segments(shown)
    found, truth = (e.frames[release.at - 1] for e in (episode, shown))
    assert grasp.role not in found.observation.poses
    assert found.facts.gripped == {grasp.role}
    assert_allclose(found.facts.poses[grasp.role][:3, 3], truth.facts.poses[grasp.role][:3, 3], atol=0.01)


def test_hands_that_know_only_the_wall_clock_keep_their_place_and_a_brief_mark(recorded):
    sent = [(topic, replace(m, time=0.0) if topic is HANDS else m) for topic, m in published()]
    first = next(m for topic, m in sent if topic is HANDS)
    sent.append((HANDS, replace(first, marks=[False, True], captured=EPOCH_NS + 1_010_000_000)))
    sent.sort(key=lambda pair: pair[1].captured)
    episode = recorded(sent)
    assert [i for i, frame in enumerate(episode.frames) if frame.marks.any()] == [31]
    assert_allclose(episode.frames[100].hands, demonstration("stacking").frames[100].hands, atol=1e-9)


def test_the_last_scene_a_standing_clock_and_invalid_states_leave_no_frames(recorded):
    sent = [(STATE, state(40.0)), *[(STATE, state())] * 50, *published(), (STATE, replace(state(99), valid=False))]
    episode, plain = recorded(sent), recorded(published())
    assert_allclose(*([frame.observation.joints for frame in e.frames] for e in (episode, plain)))


def test_objects_count_as_hidden_once_their_source_is_quiet_or_invalid(recorded):
    sent = [
        (topic, replace(m, valid=m.time > 0.1) if topic is OBJECTS else m)
        for topic, m in published()
        if topic is not OBJECTS or m.time < 1.01
    ]
    frames = recorded(sent).frames
    assert [len(frames[i].observation.poses) for i in (0, 15, 40, 50)] == [0, 2, 2, 0]


def test_states_alone_are_frames_and_those_of_another_cell_are_refused(recorded):
    frames = recorded([(STATE, state(i / 125)) for i in range(126)]).frames
    assert 29 <= len(frames) <= 33
    assert_allclose(frames[5].targets[0], frames[5].observation.joints)
    with pytest.raises(VitalError, match="2 arms"):
        recorded([(topic, replace(m, joints=m.joints[:1]) if topic is COMMAND else m) for topic, m in published()[:20]])


def test_images_are_not_read(recorded, tmp_path):
    frame = replace(image(size=(8, 8)), color=np.random.default_rng(0).bytes(2**20))
    recorded([pair for i in range(20) for pair in ((STATE, state(i / 30)), (HEAD_CAMERA, frame))])
    tracemalloc.start()
    try:
        assert len(log.read(tmp_path / "episode.mcap").frames) == 20
        assert tracemalloc.get_traced_memory()[1] < len(frame.color)
    finally:
        tracemalloc.stop()
