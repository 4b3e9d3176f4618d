"""The executor follows what moves and tries again, a bounded number of times. The open loop does neither."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from making import task_named
from running import scene_of, stacking_with, stored_policy, watched
from vital.arm.timing import TICK
from vital.control.memory import Memory
from vital.control.supervisor import Supervisor
from vital.errors import VitalError
from vital.geometry.poses import about_z, transform
from vital.policy.executor import SPARE_GRASPS, Executor
from vital.twin.cells import open_cell
from vital.twin.disturb import Disturber
from vital.twin.trial import run_trial
from vital.workflows.evaluate import Trials, run_one
from vital.world.state import LEAD

TASK = task_named("stacking")


@pytest.fixture(scope="module")
def policy(trained):
    return stored_policy(trained.root, trained.spline)


@pytest.fixture(scope="module")
def planned(policy):
    """The first observation of a scene, and the memory with its first subtask."""
    with open_cell(TASK, scene_of(TASK, 0)) as twin:
        return twin.observe(), Executor(policy, TASK).step(twin.observe(), Memory())[1]


def ticks_to_event(twin, run, event):
    """None unless a subtask with this event is under way."""
    intent, course = run.memory.intent, run.memory.course
    if course and intent.event == event and course.event >= 0:
        return course.event - round((twin.time - course.time) / TICK)
    return None


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.tuples(*[st.floats(-0.08, 0.08)] * 3), st.floats(-0.5, 0.5))
def test_a_bend_keeps_the_first_rows_and_the_limits_and_meets_its_aim(planned, progress, shift, yaw):
    arm, course = planned[1].intent.arm, planned[1].course
    course = course.at(round(progress * (course.event - LEAD - 1)) * TICK)
    event = TASK.cell.tcp(arm, course.joints[course.event, arm])
    wanted = transform(event[:3, 3] + shift, (about_z(yaw) @ event)[:3, :3])
    if (bent := course.bent(TASK.cell, arm, wanted)) is None:
        assert progress > 0.3 or np.linalg.norm(shift) + 0.2 * abs(yaw) > 0.02
        return
    assert_array_equal(bent.joints[:LEAD], course.joints[:LEAD])
    assert_array_equal(bent.joints[:, 1 - arm], course.joints[:, 1 - arm])
    assert_array_equal(bent.widths, course.widths)
    assert_allclose(TASK.cell.tcp(arm, bent.joints[bent.event, arm]), wanted, atol=1e-5)
    Supervisor(TASK.cell).check_form(bent.command(None))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(0, 1))
def test_breaking_off_keeps_the_first_rows_and_the_grippers_and_ends_at_rest(planned, progress):
    course = planned[1].course
    course = course.at(round(progress * (course.event - LEAD - 1)) * TICK)
    braked = course.braked(TASK.cell)
    assert_array_equal(braked.joints[:LEAD], course.joints[:LEAD])
    assert (braked.widths == course.widths[0]).all()
    at_rest = replace(braked, joints=braked.joints[[*range(len(braked.joints)), -1]])
    Supervisor(TASK.cell).check_form(replace(at_rest, widths=braked.widths[[0] * len(at_rest.joints)]).command(None))


def test_time_may_not_go_back(planned):
    with pytest.raises(VitalError, match="time has gone back"):
        planned[1].course.at(-1.0)


@pytest.mark.parametrize("event", ["grasp", "release"])
def test_a_target_that_moves_is_followed_and_the_open_loop_misses_it(policy, event):
    def moving():
        moves = [transform((0.04, 0.03, 0))]

        def meddle(twin, run):
            if moves and (ticks_to_event(twin, run, event) or 99) < 60:
                twin.place({(target := run.memory.intent.target): moves.pop() @ twin.pose(target)})

        return meddle

    closed, opened = (watched(policy, TASK, 0, open_loop=mode, meddle=moving()) for mode in (False, True))
    assert (closed.failure, closed.events) == (None, ["grasp", "release", "park"])
    assert np.linalg.norm(closed.placing) < 0.004
    assert opened.failure is not None


def snatching(times):
    """Puts the can elsewhere just as the fingers close, too late for any bend."""
    corners, snatched = [transform((x, y, 0.115)) for x in (-0.2, 0.2) for y in (-0.2, 0.2)], []

    def meddle(twin, run):
        if len(snatched) < times and ticks_to_event(twin, run, "grasp") == 1:
            cans = np.array(list(twin.poses().values()))
            snatched.append(max(corners, key=lambda spot: np.linalg.norm((cans - spot)[:, :2, 3], axis=1).min()))
            twin.place({run.memory.intent.role: snatched[-1]})

    return meddle


def test_a_missed_grasp_is_tried_again_but_not_in_open_loop(policy):
    closed, opened = (watched(policy, TASK, 0, open_loop=mode, meddle=snatching(1)) for mode in (False, True))
    assert (closed.failure, closed.events.count("grasp")) == (None, 2)
    assert (opened.failure, opened.events.count("grasp")) == ("out_of_retries", 1)


def test_it_gives_up_on_a_grasp_that_always_misses(policy):
    seen = watched(policy, TASK, 0, meddle=snatching(20))
    assert (seen.failure, seen.events.count("grasp")) == ("out_of_retries", 1 + SPARE_GRASPS)


@pytest.mark.parametrize(("drops", "failure", "picks"), [(1, None, 2), (20, "out_of_retries", 1 + SPARE_GRASPS)])
def test_a_dropped_object_is_fetched_again_a_bounded_number_of_times(policy, drops, failure, picks):
    start, dropped = scene_of(TASK, 0).poses, []

    def meddle(twin, run):
        role = run.memory.intent.role
        if len(dropped) < drops and (ticks_to_event(twin, run, "release") or 99) < 45 and role in twin.facts().gripped:
            dropped.append(role)
            twin.place({role: start[role]})

    seen = watched(policy, TASK, 0, meddle=meddle)
    assert (seen.failure, len(seen.run.picks), seen.placing is None) == (failure, picks, bool(failure))


def test_an_object_that_sits_otherwise_in_the_hand_is_still_put_in_its_place(policy):
    def slipping():
        slips = [0.012]

        def meddle(twin, run):
            if slips and ticks_to_event(twin, run, "release"):
                arm, role = run.memory.intent.arm, run.memory.intent.role
                across = TASK.cell.tcp(arm, twin.truth().joints[arm])[:3, 0]
                twin.place({role: transform(slips.pop() * np.cross(across, (0, 0, 1))) @ twin.pose(role)})

        return meddle

    closed, opened = (watched(policy, TASK, 0, open_loop=mode, meddle=slipping()) for mode in (False, True))
    assert np.linalg.norm(closed.placing) < 0.004
    assert np.linalg.norm(opened.placing) > 0.009


def test_the_arm_waits_for_a_slow_gripper(policy):
    task = stacking_with(command_delay=0.1, gripper_delay=0.2)
    waits = []
    seen = watched(policy, task, 0, meddle=lambda _, run: waits.append(run.memory.course and run.memory.course.waited))
    assert seen.failure is None
    assert any(waits)


def test_nothing_moves_while_an_object_has_never_been_seen(policy):
    executor, memory = Executor(policy, TASK), Memory()
    with open_cell(TASK, scene_of(TASK, 0)) as twin:

        def blind(observation):
            nonlocal memory
            command, memory = executor.step(replace(observation, poses={"can_a": observation.poses["can_a"]}), memory)
            assert command is None or np.abs(command.joints - TASK.cell.home).max() < 1e-3
            return command

        run_trial(twin, blind)
    assert memory.gave_up == "object_not_seen"


def test_holding_an_object_in_a_place_that_is_never_reached_is_given_up(trained):
    """The stacking policy, made to keep hold of the can, and a goal that is finer than it can meet."""
    policy = stored_policy(trained.root, trained.replay)
    at = {"object": "can_a", "position": [0.25, 0, 0.1], "within": 0.0001}
    task = TASK.changed(goal={"all": [{"at": at}, {"held": {"object": "can_a"}}]})
    (routine,) = policy.record.skills.routines
    uses = tuple(
        u.model_copy(update={"moves": (u.moves[0].model_copy(update={"event": "mark"}),)}) for u in routine.uses
    )
    skills = policy.record.skills.model_copy(update={"routines": (routine.model_copy(update={"uses": uses}),)})
    seen = watched(replace(policy, record=policy.record.model_copy(update={"skills": skills})), task, 0)
    assert seen.failure == "out_of_retries"
    assert seen.events == ["grasp", *["mark"] * (1 + SPARE_GRASPS)]


def test_a_run_is_the_same_if_its_memory_is_packed_at_every_look(policy):
    task = task_named("stacking", "gap", 2)
    executor = Executor(policy, task)

    def commands(carry):
        memory, sent = Memory(), []

        def controller(observation):
            nonlocal memory
            command, memory = executor.step(observation, carry(memory))
            sent.append(command and (command.joints.tobytes(), command.widths.tobytes(), command.look_after))
            return command

        with open_cell(task, scene_of(task, 1)) as twin:
            assert run_trial(twin, controller) is None
        return sent

    assert commands(lambda memory: Memory.unpack(memory.pack())) == commands(lambda memory: memory)


@pytest.mark.parametrize(("seed", "event"), [(2, "grasp"), (0, "release")])
def test_a_disturbance_moves_one_target_5_cm_once_during_the_approach(policy, seed, event):
    disturbers, moves = [], []

    def meddle(twin, run):
        if not disturbers:
            disturbers.append(Disturber(twin, np.random.default_rng(seed)))
        before = twin.poses()
        disturbers[0].watch(intent := run.memory.intent)
        for role, pose in twin.poses().items():
            if (distance := np.linalg.norm(pose - before[role])) > 1e-6:
                moves.append((role == intent.target, round(distance, 4), ticks_to_event(twin, run, event) > LEAD))

    assert watched(policy, TASK, 0, meddle=meddle).failure is None
    assert moves == [(True, 0.05, True)]


def test_only_a_disturbed_trial_is_disturbed(policy):
    executor = Executor(policy, TASK, open_loop=True)
    calm, shaken = (run_one(TASK, executor, Trials(0, True, disturb), 1) for disturb in (False, True))
    assert (calm.disturbed, calm.failure, shaken.disturbed) == (False, None, True)
    assert shaken.failure is not None
