"""A user with the trained workspace and a cell whose camera is 20 mm off."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from cli.conftest import seated
from making import task_named
from running import FLAWLESS, watched
from vital.workflows import finetune, mix
from vital.workflows.tasks import open_task
from vital.world import library

BIAS = np.array([0.012, 0.016, 0.0])
IN_LAB = ("--cell", "lab.yaml")
SCRIPTED = ("stacking", "--operator", "scripted")
SCENE_BY_ARM = (1, 0)


@contextmanager
def in_lab(folder, workspace):
    """The workspace is copied. Fewer episodes are generated and audited than a user's would be."""
    with seated(folder) as user, pytest.MonkeyPatch.context() as patch:
        patch.setattr(finetune, "_EPISODES", 0)
        patch.setattr(finetune, "_AUDITED", 0)
        patch.setattr(mix, "AUDITED", 1)
        shutil.copytree(workspace, user.root)
        cell = library.find("cell", "twin").read_text("utf-8").replace("name: twin", "name: lab")
        Path("lab.yaml").write_text(f"{cell}gap: {json.dumps(FLAWLESS | {'camera_shift': BIAS.tolist()})}\n", "utf-8")
        user.task = open_task("stacking", "lab.yaml")
        yield user


def corrected_mm(policy, task, arm, *, open_loop):
    """How much of the bias is made up for, at the grasp and where the can is put: by physics, against the twin."""
    biased, ideal = (watched(policy, t, SCENE_BY_ARM[arm], open_loop=open_loop) for t in (task, task_named("stacking")))
    assert (biased.arm, biased.role) == (arm, ideal.role)
    misses = 1000 * np.array([biased.grasp - ideal.grasp, biased.placing - ideal.placing])
    along, across = (misses @ direction / np.linalg.norm(BIAS) for direction in (BIAS[:2], BIAS[1::-1] * [1, -1]))
    assert np.abs(across).max() < 4
    return (1000 * np.linalg.norm(BIAS) - along).tolist()
