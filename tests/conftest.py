"""One small trained workspace for the whole session. Copy it before changing it."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Stacking, from two demonstrations: a `replay` policy, and a `spline` one that is promoted."""
    from cli.conftest import InlineCluster
    from making import task_named
    from vital.store.workspace import Workspace
    from vital.twin.script import load_script
    from vital.workflows.generate import generate, prepare
    from vital.workflows.record import record
    from vital.workflows.train import train

    workspace, task, cluster = Workspace(tmp_path_factory.mktemp("trained")), task_named("stacking"), InlineCluster()
    shown = record(workspace, cluster, task, load_script(task, None), 2, seed=0)
    dataset, _ = generate(workspace, lambda: nullcontext(cluster), *prepare(workspace, task, shown, 90, 0), 1)
    replay, spline = (train(workspace, dataset, model, 0)[0] for model in ("replay", "spline"))
    workspace.make_current("stacking", policy=spline)
    return SimpleNamespace(root=workspace.root, dataset=dataset, replay=replay, spline=spline)
