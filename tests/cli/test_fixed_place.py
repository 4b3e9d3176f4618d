"""Corrections of a task whose goal is a place in the cell, which no camera reports: one arm holds a can up there."""

import json
from pathlib import Path

import pytest

from cli.lab import BIAS, in_lab
from running import FLAWLESS, stored_policy
from vital.policy.executor import Executor
from vital.workflows.evaluate import Trials, run_one
from vital.workflows.tasks import open_task

SCRIPTED = ("--operator", "scripted")
TASK = """
name: showing
cell:
  name: solo
  arms: {left: {position: [0, 0.62, 0.15], home_deg: [52, -125, 92, -74, -77, -36]}}
  gap: %s
objects:
  can: {object: can, region: {center: [0, 0], spread: 0.1}}
goal:
  all:
    - at: {object: can, position: [0.2, 0.1, 0.15], within: 0.03}
    - held: {object: can}
"""


def test_the_cameras_bias_is_not_added_to_a_fixed_place(tmp_path):
    (empty := tmp_path / "empty").mkdir()
    with in_lab(tmp_path, empty) as user:
        Path("exact.yaml").write_text(TASK % "null")
        Path("biased.yaml").write_text(TASK % json.dumps(FLAWLESS | {"camera_shift": BIAS.tolist()}))
        user.json("record", "exact.yaml", *SCRIPTED, "--count", 1)
        user.json("generate", "exact.yaml", "--episodes", 10, "--audit", 1)
        user.json("train", "exact.yaml", "--model", "replay")
        (failed,) = user.json("record", "biased.yaml", *SCRIPTED, "--count", 1)["episodes"]
        user.json("relabel", failed, "--outcome", "clumsy")
        user.json("correct", "biased.yaml", *SCRIPTED, "--episode", failed)
        policy = stored_policy(user.root, user.json("finetune", "biased.yaml", "--trials", 1)["policy"])
        task = open_task("biased.yaml")
    for open_loop in (True, False):
        outcome = run_one(task, Executor(policy, task, open_loop=open_loop), Trials(0), 0)
        assert outcome.failure is None
        assert outcome.film[-1].poses["can"][:2, 3] == pytest.approx([0.2, 0.1], abs=0.004)
