"""The whole loop on real Ray and PyBullet: what is learned follows from the demonstrations and the task file."""

import shutil
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from making import task_named
from vital.control.attempts import Queries
from vital.control.memory import Memory
from vital.generate.augment import Augmenter
from vital.generate.cluster import cluster
from vital.generate.dataset import Dataset
from vital.geometry.paths import EVENT
from vital.geometry.poses import transform, turn_exp
from vital.policy.executor import Executor
from vital.policy.models import build, restored
from vital.policy.policy import Policy
from vital.policy.run import Run
from vital.policy.samples import samples_of, split_episodes
from vital.policy.training import Source, fit
from vital.store.workspace import Workspace
from vital.twin.full import Twin
from vital.twin.script import Grasp, Script, load_script
from vital.twin.trial import run_trial
from vital.workflows.evaluate import Trials, evaluate, failures
from vital.workflows.generate import generate, prepare
from vital.workflows.record import record
from vital.workflows.tasks import open_task
from vital.workflows.train import train
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.state import Scene

SIDE, TOP = Grasp(pitch_deg=15, at=(0, 0, 0.14)), Grasp(pitch_deg=90, at=(0, 0, 0.205))


class Lab:
    def __init__(self, workspace, ray):
        self.workspace, self.ray = workspace, ray

    def teach(self, task, script=None, demos=2, episodes=90):
        shown = record(self.workspace, self.ray, task, script or load_script(task, None), demos, seed=0)
        prepared = prepare(self.workspace, task, shown, episodes, 0)
        dataset, manifest = generate(self.workspace, lambda: nullcontext(self.ray), *prepared, 2)
        assert manifest.accepted / manifest.attempted >= 0.85
        assert manifest.audit.failed == 0
        return Policy.read(self.workspace.path("policies", train(self.workspace, dataset, "spline", 0)[0]))

    def failures(self, task, policy, trials=8):
        return failures(evaluate(self.ray, task, policy, trials, Trials(0)))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with cluster(2) as ray:
        yield Lab(Workspace(tmp_path_factory.mktemp("home")), ray)


@pytest.fixture(scope="module")
def stacker(lab):
    return lab.teach(task_named("stacking"), episodes=200)


def scenes(task, count):
    return [draw_scene(task, stream(Purpose.EVALUATION, 7, i)) for i in range(count)]


def first_step(executor, task, scene):
    with Twin(task, scene) as twin:
        return executor.step(twin.observe(), Memory())


@pytest.mark.parametrize("name", ["stacking", "tray", "cups"])
def test_the_stacking_policy_also_sets_the_tray_and_nests_the_cups(lab, stacker, name):
    assert lab.failures(task_named(name), stacker) == {}


@pytest.mark.parametrize("name", ["hammering", "bottles"])
def test_one_demonstration_is_enough(lab, name):
    assert lab.failures(task_named(name), lab.teach(task_named(name), demos=1)) == {}


@pytest.mark.parametrize(("shown", "pitches"), [((SIDE,), {15}), ((TOP,), {90}), ((SIDE, TOP), {15, 90})])
def test_the_policy_grasps_as_it_was_shown_and_never_in_between(lab, shown, pitches):
    task = task_named("stacking")
    policy = lab.teach(task, Script(grasps={"can": shown}))
    assert len(policy.record.skills.routines) == len(shown)
    executor = Executor(policy, task)
    for scene in scenes(task, 5):
        with Twin(task, scene) as twin:
            seen = []

            def watch(twin=twin, seen=seen):
                if not seen and (now := twin.observe()).holding.any():
                    arm = now.holding.argmax()
                    seen.append(np.degrees(np.arcsin(-task.cell.tcp(arm, now.joints[arm])[2, 2])))

            assert run_trial(twin, Run(executor), watch) is None
        assert min(abs(seen[0] - pitch) for pitch in pitches) < 5


@pytest.mark.parametrize("file", ["bridge.yaml", "fruit.yaml"])
def test_a_new_task_takes_a_file_and_demonstrations(lab, file, tmp_path, monkeypatch):
    monkeypatch.setenv("VITAL_HOME", str(tmp_path))
    folder = shutil.copytree(Path(__file__).parents[1] / "tasks", tmp_path / "my tasks")
    outline = [(0, 0), (70, 0), (110, 70), (104, 70), (66, 6), (0, 6)]
    trimesh.creation.revolve(outline, sections=24).export(folder / "bowl.stl")
    task = open_task(str(folder / file))
    assert lab.failures(task, lab.teach(task)) == {}


def test_the_executor_goes_by_what_it_sees(stacker):
    task = task_named("stacking")
    executor, (scene,) = Executor(stacker, task), scenes(task, 1)
    stacked = Scene(scene.poses | {"can_b": transform((0, 0, 0.23)) @ scene.poses["can_a"]}, scene.joints)
    command, memory = first_step(executor, task, stacked)
    assert (command, memory.gave_up) == (None, None)

    with Twin(task, scene) as twin:

        def forgetful(observation):
            command = executor.step(observation, Memory())[0]
            return command and replace(command, look_after=None)

        assert run_trial(twin, forgetful) is None


def test_a_scene_with_no_plan_is_a_failure_and_moves_nothing(stacker):
    task = task_named("stacking")
    (scene,) = scenes(task, 1)
    far = Scene({role: transform((1.6, 0, 0)) @ pose for role, pose in scene.poses.items()}, scene.joints)
    with Twin(task, far) as twin:
        run = Run(Executor(stacker, task))
        assert (run.cause(run_trial(twin, run)), run.picks) == ("no_plan", [])
        assert twin.observe().joints == pytest.approx(scene.joints, abs=1e-3)


def test_the_spline_model_learns_how_the_path_depends_on_the_start(lab, stacker):
    """Most of the loss is augmentation's noise, which nothing predicts, so the judge is the mean of many draws."""
    training, task = stacker.record.training, task_named("stacking")
    assert training.split == {"train": 140, "validation": 30, "test": 30}
    assert training.test_error_mm < 1
    episodes = [
        e for chunk in Dataset(lab.workspace.path("datasets", stacker.record.dataset)).chunks(task) for e in chunk
    ]
    unseen = [episode for episode, side in zip(episodes, split_episodes(200, 0), strict=True) if side == 2]
    queries, model = samples_of(task.cell, unseen)[0], restored("spline", stacker.weights())
    augmenter = Augmenter(stacker.traces, np.random.default_rng(0))
    expected = torch.tensor(np.mean([model.targets(queries, augmenter(queries)) for _ in range(60)], axis=0)).float()
    inputs = torch.tensor(model.inputs(queries)).float()
    learned = model.loss(inputs, expected).item()
    model.output_scale.zero_()  # What is left is each subtask's mean, whatever the start.
    assert learned < 0.4 * model.loss(inputs, expected).item()


def test_replay_is_a_working_policy_with_no_weights(lab, stacker):
    _, policy = train(lab.workspace, stacker.record.dataset, "replay", 0)
    assert all(name.startswith("traces.") for name in policy.arrays)
    assert lab.failures(task_named("stacking"), policy, 4) == {}


@pytest.mark.parametrize(("name", "parameters"), [("lstm", 34_157), ("gru", 25_707), ("transformer", 678_791)])
def test_sequence_models_train_and_come_back_from_their_files(lab, stacker, name, parameters):
    item, trained = train(lab.workspace, stacker.record.dataset, name, 0, epochs=4)
    assert sum(weights.numel() for weights in build(name, 2).parameters()) == parameters
    losses = trained.record.training.validation_loss
    assert min(losses) < 0.9 * losses[0]
    trace = stacker.traces[0][0]
    start = transform(trace.positions[:1], turn_exp(trace.turn[None]))
    asked = Queries(np.array([0]), np.array([trace.arm]), start, trace.anchor[None])
    frames = Policy.read(lab.workspace.path("policies", item)).proposer()(asked).frames
    assert frames[:, 0] == pytest.approx(start)
    assert frames[0, EVENT, :3, 3] == pytest.approx(trace.positions[EVENT], abs=0.002)


def test_training_stops_early_and_keeps_the_best_epoch(lab, stacker):
    task, model = task_named("stacking"), build("spline", 2)
    episodes = next(Dataset(lab.workspace.path("datasets", stacker.record.dataset)).chunks(task))
    queries, paths, _ = samples_of(task.cell, episodes)
    inputs, targets = (torch.tensor(array).float() for array in (model.inputs(queries), model.targets(queries, paths)))
    # Whatever is learned from the training set is wrong for this validation set.
    unrelated = inputs, targets.roll(2, 0)
    model.standardise(inputs, targets)
    result = fit(model, [Source((inputs, targets), unrelated, 1.0)], replace(model.recipe, epochs=100), lambda _: None)
    losses, best = result.validation_loss, result.best_epoch
    assert len(losses) == best + 1 + model.recipe.patience < 100
    assert model.loss(*unrelated).item() == pytest.approx(min(losses), rel=1e-4)


def test_the_split_is_by_episode_and_seeded():
    assert np.bincount(split_episodes(2000, 3)).tolist() == [1400, 300, 300]
    assert (split_episodes(100, 3) == split_episodes(100, 3)).all()
    assert (split_episodes(100, 3) != split_episodes(100, 4)).any()
