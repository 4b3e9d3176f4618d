"""`vital train --mix`, with demonstrations from a cell whose camera is 20 mm off."""

import pytest

from cli.lab import IN_LAB, SCRIPTED, corrected_mm, in_lab
from running import stored_policy
from vital.generate.dataset import Dataset
from vital.policy import training
from vital.workflows.generate import default_demonstrations


@pytest.fixture(scope="module")
def shown(trained, tmp_path_factory):
    """The tests share this user, so that the cell's dataset is generated once."""
    with in_lab(tmp_path_factory.mktemp("mix"), trained.root) as user:
        user.elsewhere = user.json("record", *SCRIPTED, *IN_LAB, "--cell-seed", 1, "--count", 1)["episodes"]
        user.here = user.json("record", *SCRIPTED, *IN_LAB, "--count", 2)["episodes"]
        yield user


@pytest.mark.parametrize(("ratio", "shares"), [("70:30", [0.7, 0.3]), ("0:100", [1])])
def test_samples_are_drawn_at_the_ratio_and_the_cells_bias_is_learned(shown, monkeypatch, ratio, shares):
    draws, drawn = [], training._drawn

    def noting(sources, sizes):
        rows = drawn(sources, sizes)
        first = float((rows < sizes[0]).float().mean())
        draws.append(([first, 1 - first][: len(sources)], sources[-1].of_cell))
        return rows

    monkeypatch.setattr(training, "_drawn", noting)
    result = shown.json("train", "stacking", "--mix", ratio)
    assert draws[-1] == (pytest.approx(shares, abs=0.005), True)
    assert "1 of other cells are left out" in shown.said
    job, _ = Dataset(shown.workspace.path("datasets", result["cell_dataset"])).job()
    assert job.demonstrations == sorted(shown.here)
    assert shown.json("show", result["policy"])["mix"] == {"dataset": result["cell_dataset"], "share": shares[-1]}
    policy = stored_policy(shown.root, result["policy"])
    assert corrected_mm(policy, shown.task, 0, open_loop=True) == pytest.approx([20, 20], abs=3)


def test_100_to_0_is_the_twin_alone(shown, trained):
    result = shown.json("train", "stacking", "--mix", "100:0", *IN_LAB)
    assert (result["policy"], result["cell_dataset"]) == (trained.spline, None)
    twin, _ = Dataset(shown.workspace.path("datasets", trained.dataset)).job()
    assert sorted(default_demonstrations(shown.workspace, shown.task)) == twin.demonstrations


@pytest.mark.parametrize("ratio", ["70", "0:0", "70:-30", "a:b", "1:2:3", "nan:1", ""])
def test_a_bad_ratio(shown, ratio):
    assert "is not a ratio of twin to cell" in shown.refused("train", "stacking", f"--mix={ratio}")


def test_a_cell_without_demonstrations_or_without_a_ratio(shown):
    assert "no demonstrations in the cell gap-0@" in shown.refused("train", "stacking", "--mix", "1:1", "--cell", "gap")
    assert "add a ratio" in shown.refused("train", "stacking", *IN_LAB)
