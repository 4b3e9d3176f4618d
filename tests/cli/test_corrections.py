"""`vital correct` and `vital finetune`, over two rounds in a cell whose camera is 20 mm off."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cli.lab import BIAS, IN_LAB, SCENE_BY_ARM, SCRIPTED, corrected_mm, in_lab
from making import task_named
from running import stacking_with, stored_policy, watched
from vital.episodes import log
from vital.generate.dataset import Dataset
from vital.geometry.paths import EVENT
from vital.geometry.poses import transform
from vital.policy import training
from vital.policy.samples import samples_of
from vital.twin import corrector
from vital.workflows import correct, regression
from vital.workflows.record import demonstrations

FINETUNE = ("finetune", "stacking", "--trials", 1)


@pytest.fixture(scope="module")
def lab(trained, tmp_path_factory):
    """Failures that are found in open loop, a round, a recorded failure played again in closed loop, and another."""
    draws, drawn = [], training._drawn

    def noting(sources, sizes):
        rows = drawn(sources, sizes)
        draws.append(float((rows >= sizes[0]).float().mean()))
        return rows

    with in_lab(tmp_path_factory.mktemp("lab"), trained.root) as user, pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "_drawn", noting)
        found = user.json("correct", *SCRIPTED, *IN_LAB, "--open-loop", "--count", 3)
        first = user.json("finetune", "stacking", "--trials", 4)
        (failed,) = user.json("record", *SCRIPTED, *IN_LAB, "--count", 1)["episodes"]
        user.json("relabel", failed, "--outcome", "clumsy")
        replayed = user.json("correct", *SCRIPTED, "--episode", failed, "--policy", trained.spline)
        second = user.json(*FINETUNE)
    policies = [stored_policy(user.root, done["policy"]) for done in (first, second)]
    return SimpleNamespace(
        root=user.root,
        task=user.task,
        found=found,
        failed=failed,
        replayed=replayed,
        first=first,
        second=second,
        policies=policies,
        draws=draws,
    )


@pytest.fixture
def user(lab, tmp_path):
    with in_lab(tmp_path, lab.root) as user:
        yield user


@pytest.fixture
def untuned(user, trained):
    """The user, back at the policy from the twin."""
    user.json("promote", trained.spline)
    return user


def promoted(user):
    return user.workspace.current("stacking").policy


def rewrite(user, item, change):
    path = user.workspace.path("episodes", item)
    path.write_bytes(log.encode(change(log.read(path))))


@pytest.mark.parametrize("open_loop", [True, False])
@pytest.mark.parametrize("arm", [0, 1])
def test_18_to_22_mm_of_a_20_mm_bias_are_corrected(lab, arm, open_loop):
    for policy in lab.policies:
        assert corrected_mm(policy, lab.task, arm, open_loop=open_loop) == pytest.approx([20, 20], abs=2)


def test_the_bias_is_not_corrected_before_and_nothing_changes_in_the_twin_or_in_another_cell(lab, trained):
    policies, scene = (stored_policy(trained.root, trained.spline), lab.policies[1]), SCENE_BY_ARM[0]
    twin, recalibrated = task_named("stacking"), stacking_with(camera_shift=tuple(BIAS), seed=1)
    (old, new), (old_elsewhere, new_elsewhere) = (
        [watched(policy, task, scene, open_loop=True) for policy in policies] for task in (twin, recalibrated)
    )
    assert np.r_[new.grasp, new.placing] == pytest.approx(np.r_[old.grasp, old.placing], abs=0.0015)
    assert old_elsewhere.grasp - old.grasp == pytest.approx(BIAS[:2], abs=0.001)
    assert new_elsewhere.grasp == pytest.approx(old_elsewhere.grasp, abs=0.001)


def test_validation_neither_throws_a_correction_away_nor_undoes_it(lab, user):
    dataset = Dataset(user.workspace.path("datasets", lab.second["dataset"]))
    job, manifest = dataset.job()[0], dataset.manifest()
    assert (job.cell, job.demonstrations) == (lab.task.cell.identity, sorted(lab.second["corrections"]))
    assert manifest.accepted / manifest.attempted > 0.85
    assert manifest.audit.failed == 0
    assert job.offsets.shared == pytest.approx(-BIAS, abs=0.002)
    assert lab.policies[1].record.cells == {job.cell: job.offsets}
    _, paths, _ = samples_of(lab.task.cell, next(dataset.chunks(lab.task)))
    assert np.abs(paths.frames[:, EVENT, :2, 3]).max() < 0.002  # What was validated is the nominal path.
    assert "is used by `vital finetune`" in user.refused("train", "stacking", "--dataset", dataset.folder.name)


def test_the_search_stores_each_failure_and_its_correction(lab, user, trained):
    assert (len(lab.found["episodes"]), lab.found["uncorrected"]) == (3, {})
    for item, parent in zip(lab.found["episodes"], lab.found["failed_episodes"], strict=True):
        fixed, failed = (log.read(user.workspace.path("episodes", name)) for name in (item, parent))
        assert (failed.header.origin, fixed.header.origin, fixed.header.parent) == ("policy", "corrected", parent)
        assert failed.header.failure is not None
        assert fixed.header.failure is None
        assert (fixed.header.cell, fixed.header.policy) == (lab.task.cell.identity, trained.spline)
        assert fixed.scene.seed == failed.scene.seed
        assert {frame.source for frame in failed.frames} == {"policy"}
        assert {frame.source for frame in fixed.frames} >= {"policy", "residual"}


def test_a_recorded_failure_is_played_again_in_its_own_cell(lab, user):
    (item,) = lab.replayed["episodes"]
    fixed, failed = (log.read(user.workspace.path("episodes", name)) for name in (item, lab.failed))
    assert (fixed.header.parent, fixed.header.cell, fixed.header.open_loop) == (lab.failed, failed.header.cell, False)
    assert fixed.frames[0].facts.poses["can_a"] == pytest.approx(failed.frames[0].facts.poses["can_a"])
    assert "nothing to correct" in user.refused("correct", *SCRIPTED, "--episode", item)
    assert "leave --cell out" in user.refused("correct", *SCRIPTED, "--episode", lab.failed, "--cell", "gap")
    assert "not of cups" in user.refused("correct", "cups", *SCRIPTED[1:], "--episode", lab.failed)
    assert "unknown episode" in user.refused("correct", *SCRIPTED, "--episode", "stacking-e1")


def test_rounds_accumulate_and_each_policy_stays(lab, user, trained):
    first, second = lab.first, lab.second
    assert (first["promoted"], second["promoted"]) == (True, True)
    assert (first["parent"], second["parent"]) == (trained.spline, first["policy"])
    assert list(first["regression"]) == ["lab, open loop", "lab, closed loop", "the twin"]
    assert second["corrections"] == lab.found["episodes"] + lab.replayed["episodes"]
    assert [done["episodes"] for done in second["rounds"]] == [lab.found["episodes"], lab.replayed["episodes"]]
    assert [done["interventions"] for done in second["rounds"]] == [3, 1]
    rounds = re.search(r'<section id="rounds".*?</section>', Path(second["report"]).read_text("utf-8"), re.DOTALL)[0]
    assert rounds.count(lab.task.cell.identity) == 2
    assert "has learned from every usable correction" in user.refused(*FINETUNE)
    assert promoted(user) == second["policy"]
    assert [user.json("rollback", "stacking")["promoted"] for _ in range(2)] == [first["policy"], trained.spline]


def test_the_twins_samples_and_the_corrections_are_drawn_equally(lab):
    assert len(lab.draws) > 4
    assert lab.draws == pytest.approx([0.5] * len(lab.draws), abs=0.005)
    assert lab.policies[1].record.mix.dataset == lab.second["dataset"]


def test_a_significantly_worse_policy_is_stored_and_not_promoted(lab, user, trained):
    """The correction claims that in the twin, whose camera is exact, a can must be put 25 mm beside its target."""

    def misleading(episode):
        (carried,) = next(frame.facts.gripped for frame in episode.frames if frame.facts.gripped)

        def seen(frame):
            poses = {r: transform(1.25 * BIAS * (r != carried)) @ pose for r, pose in frame.facts.poses.items()}
            return replace(frame, observation=replace(frame.observation, poses=poses))

        header = episode.header.changed(cell="twin", open_loop=False)
        return replace(episode, header=header, task=task_named("stacking"), frames=list(map(seen, episode.frames)))

    rewrite(user, item := lab.found["episodes"][0], misleading)
    user.json("promote", trained.replay)
    result = user.json("finetune", "stacking", "--cell", "twin", "--trials", 5)
    assert (result["promoted"], result["corrections"], promoted(user)) == (False, [item], trained.replay)
    assert "significantly worse in twin, closed loop" in result["reason"]
    assert f"{result['policy']} is stored but not promoted: {result['reason']}" in user.said
    assert "3 of other cells are left out" in user.said
    assert result["policy"] in user.workspace.ids("policies")


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ([(0, 0)], None),
        ([(4, 0)], None),
        ([(9, 3)], None),
        ([(5, 0)], "in 0: it fails 5 scenes"),
        ([(0, 30), (6, 0)], "in 1"),
        ([(3, 0), (3, 0)], "all settings together"),
    ],
)
def test_what_counts_as_significantly_worse(counts, words):
    verdict = regression.verdict([regression.Comparison(str(i), None, [], *c, 0) for i, c in enumerate(counts)])
    assert words in verdict if words else verdict is None


def test_a_policy_that_never_fails_leaves_nothing_to_correct(user, monkeypatch):
    monkeypatch.setattr(correct, "SEARCHED", 1)
    before = user.files()
    assert user.text("correct", *SCRIPTED, "--count", 1) == "Corrected 0 of 0 failures.\n"
    assert "did not fail in 1 scene, so there is nothing to correct" in user.said
    assert user.files() == before


def test_a_correction_that_fails_is_kept_and_never_learned_from(lab, user, monkeypatch):
    monkeypatch.setattr(corrector, "_MISJUDGED", 0.5)
    monkeypatch.setattr(corrector, "_TAKEOVERS", 0)
    monkeypatch.setattr(correct, "_TRIES", 1)
    user.json("remove", *lab.second["corrections"])
    assert user.run("correct", *SCRIPTED, "--episode", lab.found["failed_episodes"][0]) == (2, "")
    assert "no correction succeeded" in user.said
    assert len(user.json("list", "--origin", "corrected", "--outcome", "failure")["episodes"]) == 1
    assert "every correction of stacking failed" in user.refused(*FINETUNE)
    assert promoted(user) == lab.second["policy"]


def test_a_fine_tune_that_cannot_begin_says_why_and_changes_nothing(lab, untuned, trained):
    assert "no corrections in the cell lab-1@" in untuned.refused(*FINETUNE, *IN_LAB, "--cell-seed", 1)
    assert "no corrections in the cell twin" in untuned.refused(*FINETUNE, "--cell", "twin")
    assert "no correction of tray" in untuned.refused("finetune", "tray")
    untuned.json("remove", trained.dataset)
    assert f"the dataset {trained.dataset}, which the policy was trained on, is gone" in untuned.refused(*FINETUNE)
    path = untuned.workspace.path("episodes", lab.found["episodes"][0])
    path.write_bytes(path.read_bytes()[:-100])
    assert f"{path}: this episode is damaged" in untuned.refused(*FINETUNE)
    untuned.json("remove", trained.spline, path.stem)
    assert "no promoted policy of stacking" in untuned.refused(*FINETUNE)


def without_a_grasp(episode):
    return replace(episode, frames=[replace(frame, closed=np.zeros(2, bool)) for frame in episode.frames])


def test_a_correction_that_teaches_nothing_is_left_out(lab, untuned):
    rewrite(untuned, item := lab.replayed["episodes"][0], without_a_grasp)
    result = untuned.json(*FINETUNE)
    assert f"{item}.mcap: cannot learn from this episode: it has no grasp" in untuned.said
    assert (result["corrections"], result["dataset"]) == (lab.found["episodes"], lab.first["dataset"])
    untuned.json("remove", *lab.found["episodes"])
    assert "it has no grasp" in untuned.refused(*FINETUNE)


def interrupt(*_):
    raise KeyboardInterrupt


def test_an_interrupted_correction_or_fine_tune_changes_nothing_and_says_so(lab, untuned, trained, monkeypatch):
    monkeypatch.setattr(regression.Regression, "compare", interrupt)
    monkeypatch.setattr(corrector.ScriptedCorrector, "__call__", interrupt)
    before = untuned.files()
    for command in (FINETUNE, ("correct", *SCRIPTED, "--episode", lab.failed)):
        assert untuned.run(*command) == (130, "")
        assert "vital: interrupted" in untuned.said
        assert untuned.files() == before


def test_a_policy_that_is_promoted_meanwhile_is_not_replaced(untuned, trained, monkeypatch):
    compare = regression.Regression.compare

    def promoting(*args):
        untuned.workspace.make_current("stacking", policy=trained.replay)
        return compare(*args)

    monkeypatch.setattr(regression.Regression, "compare", promoting)
    assert f"{trained.replay} was promoted while it was being trained" in untuned.json(*FINETUNE)["reason"]
    assert promoted(untuned) == trained.replay


def test_a_retrained_sequence_model_starts_without_the_corrections_and_gets_them_all(lab, user):
    item = user.json("train", "stacking", "--model", "gru", "--epochs", 1)["policy"]
    assert "starts without the corrections" in user.said
    assert not stored_policy(user.root, item).record.cells
    result = user.json(*FINETUNE)
    assert [done["episodes"] for done in result["rounds"]] == [lab.second["corrections"]]
    assert stored_policy(user.root, result["policy"]).record.cells == lab.policies[1].record.cells


def test_only_successful_demonstrations_are_learned_from_as_such(lab, user, trained):
    shown = Dataset(user.workspace.path("datasets", trained.dataset)).job()[0].demonstrations
    user.json("relabel", lab.found["failed_episodes"][0], "--outcome", "success")
    rewrite(
        user, shown[0], lambda e: replace(e, header=e.header.changed(failure="interrupted", interrupted="shutdown"))
    )
    assert "was interrupted" in user.refused("relabel", shown[0], "--outcome", "success")
    assert list(demonstrations(user.workspace, "stacking")) == shown[1:]
    assert "--mix needs demonstrations" in user.refused("train", "stacking", "--mix", "70:30")
