import numpy as np
import pytest

from making import demonstration
from vital.control.attempts import Queries
from vital.generate.augment import Augmenter, Variety, joined, mirrored, reanchored
from vital.generate.lessons import learn_lessons
from vital.generate.traces import trace_of
from vital.geometry.paths import EVENT, GATE, WAYPOINTS, step_lengths
from vital.geometry.poses import IDENTITY, transform, turn_exp

NONE = {"transit_noise": 0, "tail_noise": 0, "translation": 0, "new_start_share": 0}


def traces_of(name):
    episode = demonstration(name)
    return learn_lessons(episode.task, [("shown", episode)]).traces


def queries(trace, count=200, scatter=0.0, arm=None):
    rng = np.random.default_rng(1)
    places = trace.positions[0] + scatter * rng.uniform(-1, 1, (count, 3))
    starts = transform(places, turn_exp(trace.turn + scatter * rng.uniform(-1, 1, (count, 3))))
    arms = np.full(count, trace.arm if arm is None else arm)
    return Queries(np.zeros(count, int), arms, starts, np.tile(IDENTITY, (count, 1, 1)))


def augmented(trace, asked, **variety):
    return Augmenter([[trace]], np.random.default_rng(2), Variety(**variety))(asked)


@pytest.mark.parametrize("name", ["stacking", "hammering"])
def test_any_start_gives_even_waypoints_that_end_in_the_demonstrated_tail(name):
    for (trace,) in traces_of(name):
        asked = queries(trace, scatter=0.25)
        paths = augmented(trace, asked)
        assert paths.frames.shape[1] == WAYPOINTS
        assert paths.frames[:, 0] == pytest.approx(asked.starts, abs=1e-6)
        assert np.abs(paths.frames[:, EVENT, :3, 3] - trace.positions[EVENT]).max() < 1e-9
        assert np.abs(paths.frames[:, GATE + 4 :, :3, 3] - trace.positions[GATE + 4 :]).max() < 0.005
        assert (paths.speeds[:, GATE + 1 :] == trace.speeds[GATE + 1 :]).all()
        steps = step_lengths(paths.frames[:, : GATE - 4])
        assert np.median(steps.std(axis=1) / steps.mean(axis=1)) < 0.1


@pytest.mark.parametrize(
    ("operation", "spread"),
    [({}, 0), ({"transit_noise": 0.008}, 0.008), ({"translation": 0.03}, 0.017), ({"new_start_share": 1}, 0.025)],
)
def test_each_operation_varies_the_transit_by_about_its_size(operation, spread):
    (trace,), _ = traces_of("stacking")
    paths = augmented(trace, queries(trace), **NONE | operation)
    assert paths.frames[:, :GATE, :3, 3].std(axis=0).max() == pytest.approx(spread, rel=0.6, abs=1e-9)


def test_the_other_arm_gets_the_mirror_image():
    (trace,), _ = traces_of("stacking")
    own = augmented(trace, queries(trace, 1), **NONE).frames
    flip = np.diag([1.0, -1, 1, 1])
    asked = Queries(np.array([0]), np.array([1 - trace.arm]), flip @ own[:, 0] @ flip, IDENTITY[None])
    assert np.abs(own[0, :, 1, 3]).max() > 0.02
    assert augmented(trace, asked, **NONE).frames == pytest.approx(flip @ own @ flip, abs=1e-6)
    assert mirrored(mirrored(trace)).positions == pytest.approx(trace.positions)


def test_the_tail_at_an_object_with_a_left_and_a_right_is_not_mirrored():
    (trace,), _ = traces_of("hammering")
    other = mirrored(trace)
    assert other.positions[0] == pytest.approx(trace.positions[0] * [1, -1, 1])
    assert (other.positions[GATE:] == trace.positions[GATE:]).all()
    assert other.wobble[GATE:] == pytest.approx(trace.wobble[GATE:])


def test_a_detour_turns_with_the_transit_and_keeps_its_height():
    u = np.linspace(0, 1, GATE + 1)
    arch = np.sin(np.pi * u)
    transit = np.column_stack([0.4 * (u - 1), 0.1 * arch, 0.2 * arch])
    turned = reanchored(transit[None], np.array([[0, -0.4, 0]]))[0]
    assert turned == pytest.approx(np.column_stack([-0.1 * arch, 0.4 * (u - 1), 0.2 * arch]))


def test_a_new_start_joins_the_path_past_its_nearest_waypoint():
    line = np.linspace([0, 0, 0], [0.59, 0, 0], GATE + 1)
    entered = joined(line[None], np.array([[0.1, 0.05, 0]]))[0]
    assert entered[0] == pytest.approx([0.1, 0.05, 0])
    assert entered[24:] == pytest.approx(line[24:])
    assert entered[:, 0].min() > 0.08


def test_a_segment_that_begins_beside_its_anchor_still_gives_paths_from_any_start():
    """As when an object is picked up again: the tool starts near it, backs away turning, and comes in."""
    away = np.r_[np.linspace(0.1, 0.2, 10), np.linspace(0.2, 0, 20), np.zeros(10)]
    up = np.r_[np.zeros(30), np.linspace(0, 0.12, 10)]
    frames = transform(np.column_stack([-away, 0 * up, up]), turn_exp(np.outer(away, [0, 0, 2])))
    trace = trace_of(frames, np.arange(40) / 30, 29, 0, IDENTITY, backs_out=False, symmetric=True)
    asked = queries(trace, scatter=0.25)
    assert augmented(trace, asked).frames[:, 0] == pytest.approx(asked.starts, abs=1e-6)
