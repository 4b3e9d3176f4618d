"""One small trained workspace for the whole session. Copy it before changing it."""

import os
from types import SimpleNamespace

import pytest

# Keep the tests away from a stack that the developer has up, or has named in the environment.
for name in [name for name in os.environ if name.startswith("VITAL_") and name != "VITAL_OUTSIDE_DATA"]:
    del os.environ[name]
os.environ["VITAL_PORT"] = "19980"  # below those of `new_stack`


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Stacking, from two demonstrations: a `replay` policy, and a `spline` one that is promoted."""
    from cli.conftest import seated

    with seated(tmp_path_factory.mktemp("trained")) as user:
        user.json("record", "stacking", "--operator", "scripted", "--count", 2)
        dataset = user.json("generate", "stacking", "--episodes", 90, "--audit", 1)["dataset"]
        replay, spline = (user.json("train", "stacking", "--model", model)["policy"] for model in ("replay", "spline"))
    user.workspace.make_current("stacking", policy=spline)
    return SimpleNamespace(root=user.root, dataset=dataset, replay=replay, spline=spline)
