"""The gap cell and a person's corrections on a live cell. The person only reads the bus, and publishes on it."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cell_tools import assert_smooth_to_rest
from cli.conftest import seated
from lab_tools import Lab, targets_of
from making import task_named
from stack_tools import eventually
from vital.control.retarget import SCALE
from vital.episodes.messages import OperatorInput
from vital.episodes.segments import tool_paths
from vital.geometry.poses import capped
from vital.policy.policy import Policy
from vital.store.catalog import Catalog
from vital.wire import topics
from vital.wire.bus import Publisher, Subscriber
from vital.wire.rpc import StatusError, serving
from vital.wire.v1 import trainer_pb2
from vital.workflows.site import Site
from vital.world.gap import Gap
from vital_trainer.servicer import Trainer

TASK = task_named("stacking")
BIAS = np.array([0.008, -0.028, 0.0])
ERRORS = Gap(camera_shift=tuple(BIAS), camera_turn_deg=0, tool_offset=0, noise=0.001, size=(1, 1))
BIASED = TASK.changed(cell=TASK.cell.changed(name="bench", gap=ERRORS))


@pytest.fixture(scope="module")
def lab(tmp_path_factory, trained):
    """The trainer answers from this process, since its quick requests need neither Ray nor Redis."""
    with ExitStack() as cleanup:
        lab = Lab(shutil.copytree(trained.root, tmp_path_factory.mktemp("lab") / "home"), cleanup)
        trainer = Trainer(Site(lab.workspace, Catalog(lab.workspace)), None, None)
        cleanup.enter_context(
            serving(lab.stack, "trainer", trainer_pb2.DESCRIPTOR.services_by_name["Trainer"], trainer)
        )
        yield lab


class Person:
    """`acting` is a generator function, resumed whenever the runner shows what the arms are carrying out."""

    def __init__(self):
        self.hand, self.in_view, self.takeovers, self.ends = np.zeros(3), True, 0, 0
        self.bus = self.shown = None

    def act(self, stack, acting, leaving):
        with Publisher(stack) as out, Subscriber(stack, [topics.HANDS, topics.FACTS, topics.OBJECTS]) as self.bus:
            steps = acting(self)
            while not leaving.is_set():
                heard = [topic for topic, _ in self.bus.receive(0.02)]
                if topics.HANDS in heard:
                    self.shown = self.bus.newest(topics.HANDS)
                    next(steps, None)
                if topics.FACTS in heard:
                    poses, presses = [(*self.hand, 0, 0, 0, 1)] * 2, (self.takeovers, self.ends)
                    out.publish(topics.INPUT, OperatorInput(poses, [0, 0], [0, 0], *presses, valid=self.in_view))

    def until(self, condition):
        while not condition():
            yield

    def wait(self, seconds):
        end = self.shown.time + seconds
        yield from self.until(lambda: self.shown.time >= end)

    def lead_to(self, place):
        """Move the hands until the runner shows them there."""
        while np.linalg.norm(left := place - self.shown.poses[0][:3]) > 0.004:
            self.hand = self.hand + capped(0.12 * left, 0.03)
            yield

    def reappear(self, shift):
        self.in_view = False
        yield from self.wait(0.3)
        self.hand, self.in_view = self.hand + shift, True

    def end_when_done(self):
        yield from self.until(lambda: self.shown.idle)
        self.ends += 1


@contextmanager
def attended(lab, acting):
    leaving = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        person = pool.submit(Person().act, lab.stack, acting, leaving)
        try:
            yield
        finally:
            leaving.set()
        person.result()


def fidgeting(person):
    rng = np.random.default_rng(0)
    while True:
        person.hand = rng.normal(0, 0.001, 3)
        yield


def nudging(person):
    yield from person.wait(0.25)
    true, reported = (person.bus.newest(topic).poses for topic in (topics.FACTS, topics.OBJECTS))
    error = np.mean([np.subtract(true[role], reported[role])[:3] for role in reported], axis=0)
    yield from person.lead_to(error / TASK.cell.corrections.gain_of("left"))
    yield from person.end_when_done()


def taking_over(person):
    yield from person.wait(0.5)
    yield from person.reappear([0.3, 0, 0])
    person.takeovers += 1
    yield from person.until(lambda: person.shown.source == "human")
    yield from person.wait(0.5)
    yield from person.lead_to(np.array([0, 0, 0.04]))
    yield from person.reappear([0, 0.3, 0])
    yield from person.wait(0.7)
    person.takeovers += 1
    yield from person.end_when_done()


def sources_of(episode):
    return [source for source, _ in groupby(frame.source for frame in episode.frames)]


def camera_error(episode):
    pairs = [(frame.observation.poses, frame.facts.poses) for frame in episode.frames[:20]]
    return np.linalg.norm(np.mean([(seen[r] - true[r])[:3, 3] for seen, true in pairs for r in seen], axis=0))


@pytest.mark.parametrize("words", ["run", "record --operator scripted"])
def test_the_task_is_done_in_the_gap_cell_and_the_episode_keeps_what_the_camera_reported(lab, words):
    (item,) = lab.vital(*f"{words} stacking --cell gap --cell-seed 1 --seed 0 --count 1".split())["episodes"]
    episode = lab.stored(item)
    assert (episode.header.failure, episode.header.cell) == (None, task_named("stacking", "gap", 1).cell.identity)
    assert 0.008 < camera_error(episode) < 0.025
    assert_smooth_to_rest(targets_of(episode), TASK.cell)


def test_a_replayed_failure_is_nudged_right_and_learned_from(lab, trained, tmp_path):
    with attended(lab, fidgeting):
        runs = (lab.runner.run(BIASED.text, trained.replay, 1, seed, open_loop=True, correct=True) for seed in range(5))
        failed = next(outcome for (outcome,) in runs if outcome.failure)
    assert (failed.corrected, lab.stored(failed.episode).header.origin) == (False, "policy")

    with attended(lab, nudging):
        result = lab.vital("run", "stacking", "--correct", "--episode", failed.episode)
    assert (result["failures"], result["corrected"]) == ({}, result["episodes"])
    episode = lab.stored(item := result["corrected"][0])
    header, cell = episode.header, BIASED.cell.identity
    assert (header.origin, header.parent, header.policy) == ("corrected", failed.episode, trained.replay)
    assert (header.cell, header.open_loop) == (cell, True)
    assert (episode.scene.poses["can_a"] == lab.stored(failed.episode).scene.poses["can_a"]).all()
    assert sources_of(episode) == ["policy", "residual"]
    assert_allclose(episode.frames[-1].residual, [-BIAS] * 2, atol=0.003)

    for words, options in {
        "succeeded": {"episode": item},
        "leave --cell out": {"episode": failed.episode, "same_cell": True},
        "unknown": {"episode": "../nothing"},
    }.items():
        with pytest.raises(StatusError, match=words):
            list(lab.runner.run(TASK.text, **options))

    with seated(tmp_path) as user:
        shutil.copytree(lab.home, user.root)
        user.json("promote", trained.replay)
        tuned = user.json("finetune", "stacking", "--trials", 1)
    assert (tuned["corrections"], tuned["promoted"]) == ([item], True), json.dumps(tuned)
    assert_allclose(Policy.read(user.workspace.path("policies", tuned["policy"])).bias(cell), BIAS, atol=0.004)


def test_a_takeover_from_far_away_moves_nothing_and_the_policy_goes_on_after_it(lab):
    with attended(lab, taking_over):
        (outcome,) = lab.runner.run(TASK.text, correct=True)
    episode = lab.stored(outcome.episode)
    assert (episode.header.failure, episode.header.origin, episode.header.parent) == (None, "corrected", None)
    assert sources_of(episode) == ["policy", "human", "policy"]
    assert_smooth_to_rest(targets_of(episode), TASK.cell)
    first, *_, last = (i for i, frame in enumerate(episode.frames) if frame.source == "human")
    tools = tool_paths(episode, commanded=True)[:, :, :3, 3]
    assert np.linalg.norm(tools[:, first] - tools[:, 0], axis=1).max() > 0.02  # The policy was under way.
    assert np.linalg.norm(tools[:, first + 1 : first + 10] - tools[:, first, None], axis=2).max() < 0.001
    lifted = episode.frames[last].hands[:, :3, 3]
    assert_allclose(lifted, [[0, 0, 0.04]] * 2, atol=0.02)
    assert_allclose(tools[:, last] - tools[:, first], SCALE * lifted, atol=0.001)


def test_no_hands_no_run_with_corrections(lab):
    before = lab.workspace.ids("episodes")
    with pytest.raises(StatusError, match="nobody's hands are on /operator/input"):
        list(lab.runner.run(TASK.text, correct=True))
    assert lab.workspace.ids("episodes") == before


def test_a_stop_outlives_the_robot_service_and_a_shutdown_sets_none(lab):
    def after_restart():
        lab.processes["robot"].terminate()
        lab.processes["robot"].wait(60)
        lab.start("robot")
        return eventually(lab.robot.status).stopped

    lab.robot.stop("a visitor")
    assert after_restart() == "a visitor"
    lab.robot.clear_stop()
    assert after_restart() is None
