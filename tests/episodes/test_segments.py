from dataclasses import replace

import numpy as np
import pytest

from making import demonstration, perform, task_named
from vital.control.retarget import SCALE, Hands
from vital.episodes.segments import REACH, segment, tool_paths
from vital.errors import VitalError
from vital.generate.lessons import learn_lessons
from vital.geometry.paths import EVENT, GATE, SLOWEST, step_lengths
from vital.geometry.poses import transform
from vital.world.task import Task


def parts_of(episode):
    return [part for routine in segment(episode, episode.task) for part in routine]


def test_stacking_is_cut_at_the_gripper_commands_and_anchored_to_each_can():
    episode = demonstration("stacking")
    grasp, release = parts_of(episode)
    end = episode.frames[-1].facts.poses
    upper, lower = sorted(end, key=lambda role: -end[role][2, 3])
    assert (grasp.event, grasp.role, grasp.anchor) == ("grasp", upper, upper)
    assert (release.event, release.role, release.anchor, release.arm) == ("release", upper, lower, grasp.arm)
    closed = [bool(frame.closed[grasp.arm]) for frame in episode.frames]
    assert closed.index(True) == grasp.at
    assert closed.index(False, grasp.at) == release.at
    tool = tool_paths(episode)[grasp.arm, :, :3, 3]
    assert release.begin == grasp.end
    assert np.linalg.norm(tool[grasp.end] - tool[grasp.at]) == pytest.approx(REACH, abs=0.015)


def test_a_strike_is_a_mark_on_the_cylinder_and_keeps_its_speed_and_follow_through():
    episode = demonstration("hammering")
    _, strike = parts_of(episode)
    assert (strike.event, strike.role, strike.anchor) == ("mark", "hammer", "cylinder")
    trace = learn_lessons(episode.task, [("shown", episode)]).traces[1][0]
    (touch,) = episode.frames[-1].facts.touches.values()
    tail = slice(GATE, EVENT + 1)
    assert np.interp(0, -trace.positions[tail, 2], trace.speeds[tail]) == pytest.approx(-touch.twist[2], abs=0.06)
    assert trace.positions[EVENT] == pytest.approx([0, 0, -0.017], abs=0.004)


def test_demonstrations_in_differing_order_teach_the_same_subtasks():
    episodes = [demonstration("tray", turn) for turn in range(4)]
    assert len({parts_of(episode)[0].role for episode in episodes}) == 2
    lessons = learn_lessons(task_named("tray"), [("shown", episode) for episode in episodes])
    assert sorted(lessons.skills.subtasks) == [
        "cup: grasp",
        "cup: on tray",
        "small_bottle: grasp",
        "small_bottle: on tray",
    ]
    assert [len(traces) for traces in lessons.traces] == [4] * 4


def fumbling(operator):
    """At the first grasp: back off, close on nothing, open, wait a long time, and come in again."""
    past, extra = [], []

    def fumble(observation):
        if extra:
            return extra.pop(0)
        hands = operator(observation)
        if hands is None or not hands.grip.any() or past == [None]:
            past.extend([] if past == [None] else [hands])
            return hands
        arm, unpressed = hands.grip.argmax(), np.zeros_like(hands.grip)
        away = [np.linalg.norm((h.poses - hands.poses)[arm, :3, 3]) * SCALE for h in past]
        way_in = past[np.flatnonzero(np.array(away) > 0.115)[-1] :]
        eased = (len(way_in) - 1) * np.sin(np.linspace(0, np.pi / 2, 60)) ** 2
        ends = way_in[-1].poses, way_in[0].poses
        back = [
            Hands(
                transform(ends[0][:, :3, 3] + (ends[1] - ends[0])[:, :3, 3] * e / eased[-1], ends[0][:, :3, :3]),
                unpressed,
                unpressed,
            )
            for e in eased
        ]
        press = [replace(back[-1], grip=hands.grip), *[back[-1]] * 30]
        extra.extend([*back, *press, *press, *[back[-1]] * 60, *back[::-1], *[back[0]] * 5, hands])
        past[:] = [None]
        return extra.pop(0)

    return fumble


def test_a_missed_grasp_and_a_pause_are_trimmed():
    clean, fumbled = demonstration("stacking"), perform(task_named("stacking"), meddle=fumbling)
    assert fumbled.header.duration > clean.header.duration + 7
    assert [part.event for part in parts_of(fumbled)] == ["grasp", "release"]
    traces = [learn_lessons(episode.task, [("shown", episode)]).traces[0][0] for episode in (clean, fumbled)]
    steps = [step_lengths(transform(trace.positions)) for trace in traces]
    assert steps[1].sum() == pytest.approx(steps[0].sum(), abs=0.02)
    seconds = [(step / trace.speeds[1:]).sum() for step, trace in zip(steps, traces, strict=True)]
    assert seconds[1] < seconds[0] + 1.5
    assert traces[1].speeds.min() >= SLOWEST


def test_a_mark_in_passing_becomes_a_subtask_at_the_nearest_object():
    episode = demonstration("stacking")
    grasp, release = parts_of(episode)
    frames, marked = list(episode.frames), (grasp.end + release.at) // 2
    frames[marked] = replace(frames[marked], marks=np.arange(2) == grasp.arm)
    parts = parts_of(replace(episode, frames=frames))
    assert [(part.event, part.at) for part in parts] == [("grasp", grasp.at), ("mark", marked), ("release", release.at)]
    assert parts[1].anchor == release.anchor


def with_goal(task, goal):
    return Task.model_validate(task.model_dump(exclude_none=True) | {"goal": goal})


@pytest.mark.parametrize(
    ("placing", "last"), [([{"on": {"object": "can_a", "target": "can_b", "within": 0.015}}], "on"), ([], "released")]
)
def test_holding_can_be_a_stage_on_the_way(placing, last):
    stages = [{"held": {"object": "can_a"}}, *placing, {"released": {"object": "can_a"}}]
    grasp, release = parts_of(perform(with_goal(task_named("stacking"), {"in_order": stages})))
    assert (grasp.role, release.event, release.reaches.kind) == ("can_a", "release", last)


def test_an_object_that_slipped_out_is_not_taken_for_a_placement():
    episode = demonstration("stacking")
    frames, opens = list(episode.frames), parts_of(episode)[1].at
    for i in range(opens - 20, opens):
        frames[i] = replace(frames[i], observation=replace(frames[i].observation, holding=np.zeros(2, bool)))
    with pytest.raises(VitalError, match="slipped out"):
        parts_of(replace(episode, frames=frames))


def test_a_site_that_was_added_after_the_recording_is_named():
    episode = demonstration("stacking")
    fields = episode.task.model_dump(exclude_none=True)
    fields["objects"]["can_b"]["object"]["sites"] = {"lid": {"at": [0, 0, 0.115]}}
    with pytest.raises(VitalError, match="site 'lid'"):
        segment(episode, Task.model_validate(fields))
