"""A person's nudges and takeovers."""

from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_allclose

from making import episode_of, task_named
from running import scene_of, stacking_with, stored_policy, watched
from vital.arm import gripper
from vital.arm.timing import TICK
from vital.control import retarget
from vital.control.blending import Blender
from vital.control.retarget import FRAME, Hands
from vital.episodes import log
from vital.errors import VitalError
from vital.geometry.poses import from_rpy_deg, transform
from vital.policy.executor import Executor
from vital.policy.run import Run
from vital.twin.cells import open_cell
from vital.twin.corrector import REACTION, ScriptedCorrector
from vital.twin.demonstrate import framed_trial
from vital.twin.script import load_script
from vital.workflows.tasks import open_task
from vital.world import library
from vital.world.state import Command, Observation

TASK = task_named("stacking")
HOME = TASK.cell.home
ORIGIN = transform(np.zeros((2, 3)))


def tools(joints):
    return np.array([TASK.cell.tcp(arm, joints[arm]) for arm in range(2)])[:, :3, 3]


class Squeezer:
    """A policy that stands still, with the left gripper squeezing at 80 N."""

    def __init__(self):
        self.seen = []

    def __call__(self, observation):
        self.seen.append(observation)
        return Command(np.array([HOME] * 6), np.tile([0, gripper.STROKE], (6, 1)), np.array([80, gripper.MIN_FORCE]))

    def interrupt(self):
        pass


def blended(hands, task=TASK, pilot=None, *, holding=False, poses=None):
    """The command for each frame of these hands, on arms that do exactly as they are told."""
    inputs, joints, commands = iter(hands), HOME, []
    blender = Blender(task, pilot or Squeezer(), lambda *_: next(inputs, None))
    widths, flags = np.array([0.075, gripper.STROKE]), np.array([holding, False])
    while command := blender(Observation(len(commands) * FRAME, joints, widths, flags, poses or {})):
        commands.append(command)
        joints = command.joints[-1]
    return commands


def wrists_moved(left, right, frames=60):
    return [Hands.idle(ORIGIN)] + [Hands.idle(transform([left, right]))] * frames


def test_each_wrist_nudges_its_tool_by_its_own_gain_whatever_the_scale_of_teleoperation(monkeypatch):
    monkeypatch.setattr(retarget, "SCALE", 3.0)
    task, pilot = TASK.changed(cell=TASK.cell.changed(corrections={"gains": {"right": 0.02}})), Squeezer()
    end = blended(wrists_moved((0.2, 0, 0), (0, 0.1, -0.2)), task, pilot)[-1].joints[-1]
    assert_allclose(tools(end) - tools(HOME), [[0.016, 0, 0], [0, 0.002, -0.004]], atol=1e-5)
    assert_allclose(tools(pilot.seen[-1].joints), tools(HOME), atol=1e-5)  # The policy is not shown the nudge.


def test_teleoperation_keeps_its_scale_whatever_the_gains():
    hands = [Hands.idle(ORIGIN, takeover=True), *wrists_moved((0.04, 0, 0), (0, 0, 0))]
    assert_allclose((tools(blended(hands)[-1].joints[-1]) - tools(HOME))[0], [0.04 * retarget.SCALE, 0, 0], atol=1e-4)


def test_a_nudge_is_capped_and_gentle_however_the_hand_jumps():
    path = [tools(row)[0] for command in blended(wrists_moved((3, 0, 4), (0, 0, 0))) for row in command.joints]
    assert_allclose(path[-1] - path[0], [0.03, 0, 0.04], atol=1e-4)
    assert np.linalg.norm(np.diff(path, axis=0), axis=1).max() < 0.105 * TICK


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ("{gains: {left: 0.1}}", r"gains\.left.*less than 0\.1"),
        ("{gains: {left: 1.25}}", r"gains\.left.*less than 0\.1"),
        ("{gains: {left: 0}}", r"gains\.left.*greater than 0"),
        ("{gains: {lefty: 0.05}}", "did you mean 'left'"),
        ("{cap: 0.5}", "cap"),
    ],
)
def test_unsafe_gains_are_refused(tmp_path, block, words):
    (path := tmp_path / "cell.yaml").write_text(f"{library.find('cell', 'twin').read_text()}corrections: {block}\n")
    with pytest.raises(VitalError, match=words):
        open_task("stacking", str(path))


@pytest.mark.parametrize("holding", [True, False])
def test_a_takeover_keeps_the_grip_on_an_object_that_is_hidden_or_unfelt_until_a_press(holding):
    rest, press = Hands.idle(ORIGIN), Hands(ORIGIN, np.array([True, False]), np.zeros(2, bool))
    *kept, last = blended([rest, Hands.idle(ORIGIN, takeover=True), *[rest] * 5, press], holding=holding)
    assert {(command.widths[-1, 0], command.forces[0]) for command in kept} == {(0, 80)}
    assert last.widths[-1, 0] > 0.075


def test_a_takeover_before_the_policys_first_command_lets_go_of_nothing():
    hands = [Hands.idle(ORIGIN, takeover=True), *[Hands.idle(ORIGIN)] * 3]
    commands = blended(hands, holding=True, poses={"can_a": transform(tools(HOME)[0])})
    assert {(c.widths[-1, 0], c.forces[0]) for c in commands} == {(0, TASK.objects["can_a"].object.grip_force)}


@pytest.fixture(scope="module")
def policy(trained):
    return stored_policy(trained.root, trained.spline)


def interrupted_carry(policy, presses):
    """A run in which the person's hands stay 30 cm from the tools. The frames of `presses` count from mid-carry,
    when a joint first turns at 1 rad/s, which takes more than a frame to brake.
    """
    run, since, places = Run(Executor(policy, TASK)), [], []
    hands = transform(tools(HOME)) @ from_rpy_deg((0.1, 0.2, -0.2), (20, 50, -70))

    def person(observation, outlook):
        places.append(observation.joints)
        carrying = run.memory.intent and run.memory.intent.event == "release"
        if since or (carrying and np.abs(places[-1] - places[-2]).max() > 1.0 * FRAME):
            since.append(observation.time)
        return None if outlook.idle else Hands.idle(hands, takeover=len(since) in presses)

    with open_cell(TASK, scene_of(TASK, 0)) as twin:
        frames, failure = framed_trial(twin, Blender(TASK, run, person))
    return frames, failure, len(places) - len(since)


@pytest.fixture(scope="module")
def taken_over(policy):
    return interrupted_carry(policy, (1, 40))


def test_taking_over_in_mid_carry_with_the_hand_30_cm_away_only_brakes(taken_over):
    frames, _, pressed = taken_over
    first = next(i for i, frame in enumerate(frames) if frame.source == "human")
    path = np.concatenate([frame.targets for frame in frames[pressed - 1 : first + 1]])
    speeds = np.abs(np.diff(path, axis=0)).max(axis=(1, 2))
    assert speeds[0] > 0.9 * TICK
    assert (np.diff(speeds) <= 1e-12).all()
    by_hand = [frame for frame in frames if frame.source == "human"]
    assert len(by_hand) > 20
    assert max(np.abs(tools(row) - tools(path[-1])).max() for frame in by_hand for row in frame.targets) < 0.001
    assert all(frame.facts.gripped and frame.closed.any() for frame in frames[pressed : first + len(by_hand) + 10])


def test_the_policy_resumes_and_one_episode_holds_its_frames_and_the_persons(taken_over, tmp_path):
    frames, failure, _ = taken_over
    assert failure is None
    (path := tmp_path / "episode.mcap").write_bytes(log.encode(episode_of(TASK, frames, failure)))
    sources = [frame.source for frame in log.read(path).frames]
    assert sources == [frame.source for frame in frames]
    assert [source for source, _ in groupby(sources)] == ["policy", "human", "policy"]


def test_a_second_press_while_the_arms_brake_gives_them_back_at_rest(policy):
    frames, failure, pressed = interrupted_carry(policy, (1, 2))
    assert failure is None
    assert {frame.source for frame in frames} == {"policy"}
    path = np.concatenate([frame.targets for frame in frames[pressed : pressed + 8]])
    assert np.abs(np.diff(path, axis=0)).max(axis=(1, 2)).min() == 0


def corrected(policy, task, heeded=lambda hands: hands):
    """The frames, the failure, and the time at which the corrector first judged that the gripper would miss."""
    run, noticed = Run(Executor(policy, task, open_loop=True)), []
    with open_cell(task, scene_of(task, 0)) as twin:
        corrector = ScriptedCorrector(task, twin, load_script(task, None), lambda: run.memory, np.random.default_rng(0))

        def person(observation, outlook):
            if intent := run.memory.intent:
                near = np.linalg.norm(tools(observation.joints)[intent.arm] - intent.tool[:3, 3]) < 0.45
                noticed.extend([observation.time] * bool(near))
            return (hands := corrector(observation, outlook)) and heeded(hands)

        return *framed_trial(twin, Blender(task, run, person)), noticed[0]


def test_the_corrector_reacts_after_250_ms_and_only_through_its_hands(policy):
    task = stacking_with(camera_shift=(0.03, 0.03, 0))
    frames, failure, noticed = corrected(policy, task)
    moved = next(frame.observation.time for frame in frames if frame.hands[:, :3, 3].any())
    assert failure is None
    assert 0.25 == REACTION <= moved - noticed < 0.25 + FRAME
    nudge = next(frame.residual[frame.closed.argmax()] for frame in frames if frame.closed.any())
    assert 0.0002 < np.linalg.norm(nudge - [-0.03, -0.03, 0]) < 0.008


def test_with_its_hands_tied_the_corrector_changes_nothing(policy):
    task = stacking_with(camera_shift=(0.03, 0.03, 0))
    frames, failure, _ = corrected(policy, task, heeded=lambda hands: None if hands.takeover else Hands.idle(ORIGIN))
    alone = watched(policy, task, 0, open_loop=True)
    assert failure is not None
    assert alone.failure is not None
    grasp = next(frame for frame in frames if frame.closed.any())
    tool, can = tools(grasp.observation.joints)[alone.arm], scene_of(task, 0).poses[alone.role]
    assert (tool - can[:3, 3])[:2] == pytest.approx(alone.grasp, abs=0.001)


def test_the_corrector_takes_over_from_a_policy_that_gives_up(policy):
    frames, failure, _ = corrected(policy, stacking_with(camera_shift=(0.1, 0.1, 0.1)))
    assert failure is None
    assert "human" in {frame.source for frame in frames}
