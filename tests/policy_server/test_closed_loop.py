"""Act with objects that are hidden or move, after a takeover, and with a cell's corrections."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from asking import ANCHOR, CANS, CELL, act, plan
from vital.control.offsets import Offsets
from vital.policy.policy import Policy

SHARED, BLIND, WATCHED = np.array([[0.012, -0.016, 0], [0.004, 0, 0], [0, 0.006, 0]])


def looks(client, objects, count, **options):
    """The first step, with both cans in sight, and then those of an exact robot that sees `objects(step)`."""
    steps, rows = [act(client, time=0, **options)], 0
    for _ in range(count):
        last = steps[-1]
        rows += last.look_after
        state = {"joints": last.joints[last.look_after - 1], "memory": last.memory, "time": rows * last.tick}
        steps.append(act(client, objects=objects(steps[0]), **state, **options))
    return steps


def grasp_of(step):
    """Where the tool is when the gripper closes."""
    arm = list(CELL.arms).index(step.subtask.arm)
    return CELL.tcp(arm, step.joints[np.argmax(step.widths[:, arm] == 0), arm])[:3, 3]


def shifted(pose, shift):
    return np.add(pose, [*shift, 0, 0, 0, 0])


def test_an_object_that_is_hidden_stays_where_it_was_seen(client):
    first, *_, last = looks(client, lambda _: {}, 4)
    assert len(last.joints) == len(first.joints) - 24
    assert_allclose(grasp_of(last), grasp_of(first), atol=0.002)
    assert len(first.memory) < first.joints.nbytes * 0.75


def test_an_object_that_was_never_seen_is_waited_for_at_rest_and_then_given_up(client):
    steps = [act(client, objects={"can_a": CANS["can_a"]})]
    while steps[-1].running and len(steps) < 50:
        assert (steps[-1].joints == CELL.home).all()
        steps.append(act(client, objects={"can_a": CANS["can_a"]}, memory=steps[-1].memory))
    assert steps[-1].gave_up == "object_not_seen"
    assert act(client, memory=steps[2].memory).subtask.name == "can: grasp"


def test_the_rows_follow_an_object_that_moves_but_for_the_first_six(client):
    def moved(first):
        return CANS | {first.subtask.role: shifted(CANS[first.subtask.role], [0.03, 0, 0])}

    steps = looks(client, moved, 4)
    assert_allclose(grasp_of(steps[-1]) - grasp_of(steps[0]), [0.03, 0, 0], atol=0.003)
    for before, after in pairwise(steps):
        assert (after.joints[:6] == before.joints[6:12]).all()


def test_after_an_interruption_it_plans_from_where_the_arms_are(client):
    first, elsewhere = act(client, time=0), CELL.home + np.array([0, 0, 0, 0, 0, 0.9])
    state = {"joints": elsewhere, "memory": first.memory, "time": 0.1}
    lost = act(client, **state)
    assert lost.gave_up == "off_course"
    for memory in (first.memory, lost.memory):
        assert_allclose(act(client, **state | {"memory": memory}, interrupted=True).joints[0], elsewhere, atol=0.01)


@pytest.fixture
def corrected(server, trained):
    """The promoted policy, with corrections for the cell `bench`."""
    policy = Policy.read(server.workspace.path("policies", trained.spline))
    offsets = Offsets(shared=tuple(SHARED), blind=(tuple(BLIND),) * 2, watched=(tuple(WATCHED),) * 2)
    record = policy.record.model_copy(update={"cells": {"bench": offsets}})
    server.workspace.path("policies", item := "stacking-p000000001").write_bytes(
        replace(policy, record=record).encode()
    )
    return item


def test_describe_names_the_cells_that_have_corrections(client, corrected):
    assert client.describe("stacking", policy=corrected).corrected_cells == ["bench"]
    assert client.describe("stacking").corrected_cells == []


def test_a_plan_has_its_cells_corrections_once_and_no_others(client, corrected):
    def shift(cell, **query):
        ours, plain = plan(client, policy=corrected, cell=cell, **query), plan(client, **query)
        assert_allclose(ours.poses[0], plain.poses[0], atol=1e-6)
        return (ours.poses - plain.poses)[ours.event, :3]

    assert_allclose(shift("bench"), SHARED + BLIND, atol=1e-5)
    carrying = {"subtask": "can: on can", "start": plan(client).poses[-1]}
    carrying["carried"] = np.r_[carrying["start"][:3] - [0, 0, 0.15], ANCHOR[3:]]
    assert_allclose(shift("bench", **carrying), WATCHED, atol=1e-5)
    for cell in ("", "other"):
        assert not shift(cell).any()


@pytest.mark.parametrize(("open_loop", "own"), [(True, BLIND), (False, WATCHED)])
def test_act_has_its_cells_corrections_once_and_no_others(client, corrected, open_loop, own):
    def grasp(**options):
        return grasp_of(looks(client, lambda _: CANS, 0 if open_loop else 5, open_loop=open_loop, **options)[-1])

    plain = grasp()
    assert_allclose(grasp(policy=corrected, cell="bench") - plain, SHARED + own, atol=0.002)
    assert (grasp(policy=corrected, cell="other") == plain).all()
