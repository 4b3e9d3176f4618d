"""Each command's result, in JSON and in words, and what it takes when an option is left out."""

from pathlib import Path

RECORD = ("record", "stacking", "--operator", "scripted", "--count", 1)


def test_generate_accounts_for_every_episode(made):
    result = made.generate
    assert {"dataset", "digest"} <= result.keys()
    assert result["accepted"] == 120 == result["attempted"] - sum(result["rejected"].values())
    assert result["audit"]["checked"] == 1
    assert result["audit"]["failed"] == sum(result["audit"]["causes"].values())


def test_recording_again_adds_unless_the_seed_is_repeated(user, made):
    (added,) = user.json(*RECORD)["episodes"]
    assert user.workspace.ids("episodes") == [*made.record["episodes"], added]
    assert made.record["episodes"][0] in user.text(*RECORD, "--seed", made.record["seed"])
    assert "had already given 1" in user.said
    assert len(user.workspace.ids("episodes")) == 3


def test_a_finished_job_is_audited_again_only_if_more_is_asked(user, made):
    before = user.files()
    assert user.json(*made.command) == made.generate
    assert user.said.endswith("is finished already; another --seed gives other episodes.\n")
    assert user.files() == before
    assert "120 of" in user.text(*made.command)
    more = user.json(*made.command, "--audit", 2)
    assert (more["audit"]["checked"], more["digest"]) == (2, made.generate["digest"])


def test_the_defaults_are_the_newest_dataset_and_the_promoted_policy(user, made):
    newest = user.json("generate", "stacking", "--episodes", 10, "--audit", 1, "--seed", 1)["dataset"]
    trained = user.json("train", "stacking", "--model", "replay")
    assert trained["dataset"] == newest
    evaluated = user.json("eval", "stacking", "--trials", 1)
    assert evaluated["policy"] == trained["policy"] != made.train["policy"]
    assert evaluated["successes"] + sum(evaluated["failures"].values()) == evaluated["trials"] == 1
    assert "was trained when" not in user.said

    user.json("promote", made.train["policy"])
    assert f"Policy   {made.train['policy']}\nSuccess  " in user.text("eval", "tray", "--trials", 1)
    assert "using the stacking policy" in user.said
    assert "now promoted" in user.text("train", "stacking", "--model", "replay", "--dataset", made.generate["dataset"])


def test_learn_takes_the_users_demonstrations(user, made):
    result = user.json("learn", "stacking", "--episodes", 10, "--trials", 1, "--model", "replay", "--demos", 1)
    assert "Learning from your 1 demonstration of stacking" in user.said
    assert result["demonstrations"] == made.record["episodes"][-1:]
    assert user.workspace.ids("episodes") == made.record["episodes"]


def test_list_show_and_remove(user, made):
    episode, dataset, policy = made.record["episodes"][0], made.generate["dataset"], made.train["policy"]
    (user.root / "datasets" / f"{dataset}.zip").touch()
    listed = user.json("list")
    assert [row["id"] for row in listed["datasets"]] == [dataset]
    assert listed["policies"][0]["promoted"]
    assert all(item in user.text("list") for item in (episode, dataset, policy))
    assert user.json("list", "episodes", "--task", "cups") == {"episodes": []}
    assert [part["event"] for part in user.json("show", episode)["segments"]] == ["grasp", "release"]
    assert user.json("show", dataset)["demonstrations"] == sorted(made.record["episodes"])
    assert f"dataset: {dataset}" in user.text("show", policy)

    assert "unknown id" in user.refused("remove", episode, "stacking-e000")
    assert user.json("remove", dataset, policy) == {"removed": [dataset, policy]}
    assert "no finished dataset" in user.refused("train", "stacking")
    assert "no promoted policy of tray or stacking" in user.refused("eval", "tray")


def test_the_built_in_tasks_are_listed_and_shown(newcomer):
    assert set(newcomer.json("tasks", "list")["tasks"]) == {"bottles", "stacking", "hammering", "tray", "cups"}
    assert "stacking: Stand one can" in newcomer.text("tasks")
    shown = newcomer.json("tasks", "show", "stacking")
    assert {"base", "home_joints"} <= shown["cell"]["arms"]["left"].keys()
    assert shown["cell"]["tool"]["stroke"] > 0.1
    can = shown["objects"]["can_a"]
    assert (can["shape"], can["size"], can["mass"]) == ("cylinder", [0.075, 0.075, 0.23], 0.2)
    assert can["region"]["spread"] == [0.2, 0.2]
    assert len(shown["goal"]["all"]) == 5
    assert not newcomer.root.exists()


def test_a_new_task_is_valid_and_never_overwrites(newcomer):
    assert newcomer.json("tasks", "new", "my-task") == {"path": "my-task.yaml"}
    assert newcomer.json("tasks", "show", "my-task.yaml")["name"] == "my-task"
    assert "did you mean the file my-task.yaml" in newcomer.refused("tasks", "show", "my-task")
    Path("my-task.yaml").write_text("mine")
    assert "exists already" in newcomer.refused("tasks", "new", "my-task")
    assert Path("my-task.yaml").read_text() == "mine"
    newcomer.text("tasks", "new", "pile", "--like", "stacking")
    assert "pile is valid" in newcomer.text("tasks", "check", "pile.yaml")
