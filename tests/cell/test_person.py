"""What the runner makes of an operator's messages, with no bus and a clock of the test's own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from vital.control.blending import Outlook
from vital.episodes.messages import OperatorInput
from vital.geometry.poses import about_z, to_pose
from vital.world.state import Observation
from vital_runner.person import ABANDONED, FORGOTTEN, GRACE, STALE, Person


def at(x, yaw=0.0):
    return (x, 0, 0, *to_pose(about_z(yaw))[3:])


def message(x=0.0, yaw=0.0, **fields):
    return OperatorInput(**{"poses": [at(x, yaw)] * 2, "grips": [0, 0], "marks": [0, 0], "publisher": 1} | fields)


class Bench:
    def __init__(self, *first):
        self.time, self._inbox = 0.0, list(first)
        self.person = Person(2, self._receive, lambda: self.time)

    def _receive(self, timeout):
        self.time += 0 if self._inbox else timeout
        messages, self._inbox = self._inbox, []
        return messages

    def frame(self, *messages, after=1 / 30, source="human", idle=False):
        self.time, self._inbox = self.time + after, list(messages)
        return self.person(Observation(self.time, None, None, None, {}), Outlook(source, np.zeros((2, 3)), idle))


@pytest.fixture
def bench():
    bench = Bench(message(takeovers=7))
    assert bench.person.arrives(5)
    assert not bench.frame(message(takeovers=8)).takeover  # Presses from before the run count for nothing.
    bench.frame(message())  # nor does a counter that starts again
    return bench


@pytest.mark.parametrize(
    ("lost", "silence"),
    [
        ([], 2 * STALE),
        ([message(9, valid=False)], 0),
        ([message(poses=[None, None])], 0),
        ([message(poses=[(9, 0, 0, 0, 0, 0, 0)] * 2)], 0),
        ([message(0.04, poses=[at(0.04)])], 2 * STALE),
        ([message(3)], 0),
    ],
    ids=["silent", "not valid", "not seen", "no rotation", "one arm", "glitch"],
)
def test_lost_hands_stay_where_they_were_and_come_back_without_a_jump(bench, lost, silence):
    held = bench.frame(message(0.02, 0.1)).poses
    assert_allclose(held[:, 0, 3], 0.02)
    assert_allclose(bench.frame(*lost, after=silence).poses, held)
    assert_allclose(bench.frame(message(0.12, 0.6)).poses, held)
    moved = bench.frame(message(0.13, 0.7)).poses
    assert_allclose(moved[:, 0, 3], 0.03)
    assert_allclose(moved[0, :3, :3], about_z(0.2)[:3, :3], atol=1e-9)


def test_one_hand_is_followed_while_the_other_is_lost(bench):
    assert_allclose(bench.frame(message(poses=[None, at(0.05)])).poses[:, 0, 3], [0, 0.05])


def test_only_the_first_publisher_that_shows_a_hand_is_followed():
    assert not Bench(message(valid=False)).person.arrives(5)
    bench = Bench(message(valid=False, publisher=2), message())
    assert bench.person.arrives(5)
    bench.frame(message())
    for x in (0.01, 0.02):
        hands = bench.frame(message(x, publisher=2, takeovers=round(100 * x), ends=1), after=1)
        assert not hands.takeover
        assert not hands.poses[:, :3, 3].any()


def test_each_press_is_made_once_whichever_messages_are_lost(bench):
    pressed = message(grips=[1, 2], marks=[0, 1], takeovers=10**15 + 1)
    frames = [bench.frame(pressed, after=1), *(bench.frame(pressed) for _ in range(4))]
    assert sum(hands.grip for hands in frames).tolist() == [1, 2]
    assert sum(hands.mark for hands in frames).tolist() == [0, 1]
    assert sum(hands.takeover for hands in frames) == 1


def test_a_press_from_a_long_silence_is_not_made(bench):
    assert not bench.frame(message(grips=[1, 1]), after=FORGOTTEN + 1).grip.any()


def test_the_person_has_a_while_to_take_over_and_can_end_the_run(bench):
    assert bench.frame(message(), source="policy", idle=True)
    assert bench.frame(message(), source="policy", idle=True, after=GRACE - 0.01)
    assert bench.frame(message(takeovers=1), source="policy", idle=True).takeover
    assert bench.frame(message(takeovers=1), after=2 * GRACE)
    assert bench.frame(message(takeovers=1, ends=1)) is None


def test_a_run_ends_if_nobody_takes_over_or_the_teleoperator_has_left(bench):
    assert bench.frame(source="policy", after=ABANDONED + 1)
    assert bench.frame() is None
    assert bench.frame(message(), source="policy", idle=True)
    assert bench.frame(message(), source="policy", idle=True, after=GRACE + 0.1) is None
