"""The quick validator against the full twin, on episodes that are spoiled on purpose."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from making import demonstration
from vital.control.attempts import _kinematic_faults
from vital.generate.chunks import audit, augment_chunk
from vital.generate.lessons import learn_lessons
from vital.generate.validate import validate
from vital.geometry.poses import transform
from vital.twin.floating import FloatingTwin
from vital.world.state import Scene
from vital.world.task import Task


@cache
def candidates(name):
    episode = demonstration(name)
    planned = augment_chunk(episode.task.text, learn_lessons(episode.task, [("shown", episode)]), 0, 0)
    return episode.task, [entry for entry in planned if not isinstance(entry, str)]


def verdicts(task, episodes):
    with FloatingTwin(task) as twin:
        return [validate(twin, episode) for episode in episodes]


def with_target_moved(episode, distance):
    """The object that is not picked stands elsewhere than the plan believes."""
    picked = next(motion.role for motion in episode.motions if motion.event == "grasp")
    poses = {r: pose if r == picked else transform((distance, 0, 0)) @ pose for r, pose in episode.scene.poses.items()}
    return replace(episode, scene=Scene(poses, episode.scene.joints))


def edited(task, role, **changes):
    fields = task.model_dump(exclude_none=True)
    for name in [role] if role else fields["objects"]:
        fields["objects"][name]["object"] |= changes
    return Task.model_validate(fields)


@pytest.mark.parametrize("name", ["stacking", "hammering"])
def test_nearly_all_sound_episodes_are_accepted_with_both_arms(name):
    task, episodes = candidates(name)
    assert verdicts(task, episodes).count(None) >= 90
    assert 0.25 < np.mean([episode.motions[-1].arm for episode in episodes]) < 0.75


@pytest.mark.parametrize(
    ("name", "distance", "quick", "full"),
    [
        ("stacking", 0.005, None, None),
        ("stacking", 0.013, "margin", None),
        ("stacking", 0.02, "misaligned", "misaligned"),
        ("stacking", 0.05, "toppled", "toppled"),
        ("hammering", 0.005, None, None),
        ("hammering", 0.02, "off_target", "off_target"),
    ],
)
def test_a_missed_target_gets_the_full_twins_verdict_or_a_stricter_one(name, distance, quick, full):
    task, episodes = candidates(name)
    spoiled = [with_target_moved(episode, distance) for episode in episodes[:10]]
    assert verdicts(task, spoiled).count(quick) >= 7
    assert audit(task.text, spoiled[0]) == full


@pytest.mark.parametrize(
    ("name", "role", "changes"),
    [("stacking", None, {"mass": 2.0, "grip_force": 10}), ("hammering", "hammer", {"grip_force": 10})],
)
def test_a_grip_too_weak_for_the_load_is_rejected(name, role, changes):
    task, episodes = candidates(name)
    weak = edited(task, role, **changes)
    assert None not in verdicts(weak, episodes[:5])
    assert audit(weak.text, episodes[0]) is not None


def test_a_joint_jump_is_refused_by_that_name():
    smooth = next(motion.joints for motion in candidates("stacking")[1][0].motions if motion.event == "grasp")
    jumping = smooth.copy()
    jumping[50:, 5] += 1.0
    paths = np.array([smooth, jumping, smooth + 0.01])
    assert _kinematic_faults(smooth[:1], paths, np.ones(3, bool)) == [None, "joint_jump", "joint_jump"]
