"""A user at the command line, and one small workspace that every test gets a copy of."""

import io
import json
import shutil
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from vital.store.workspace import Workspace
from vital.world import library
from vital_cli import requesting
from vital_cli.main import main


class InlineCluster:
    """Does each task at once, in this process. `test_processes.py` uses the real Ray."""

    workers = 1

    def submit(self, _, function, *args):
        return Ref(function(*(arg.value if isinstance(arg, Ref) else arg for arg in args)))

    def put(self, value):
        return Ref(value)

    def first_done(self, refs):
        return refs[0]

    def get(self, ref):
        return ref.value


@dataclass(eq=False)
class Ref:
    value: object


class User:
    """Runs commands in this process. `said` is the last one's standard error."""

    def __init__(self, root):
        self.root, self.workspace, self.said = root, Workspace(root), ""

    def run(self, *args):
        with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()) as errors:
            try:
                status = main([str(arg) for arg in args])
            except SystemExit as stop:
                status = stop.code
        self.said = errors.getvalue()
        return status, output.getvalue()

    def text(self, *args):
        status, output = self.run(*args)
        assert status == 0, self.said
        return output

    def json(self, *args):
        return json.loads(self.text(*args, "--json"))

    def refused(self, *args):
        """The one message of a command that must exit 2 and leave every stored file as it was."""
        before = self.files()
        assert self.run(*args, "--json") == (2, ""), self.said
        assert len(self.said.splitlines()) == 1, self.said
        assert self.files() == before
        return self.said

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def task_file(self, *edits, name="tâche une.yaml"):
        """The stacking task as a file of the user's, with (old, new) replacements."""
        text = library.find("task", "stacking").read_text("utf-8")
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        (path := Path(name)).write_text(text, "utf-8")
        return path


@contextmanager
def seated(folder):
    root = folder / "espace de travail ü"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VITAL_HOME", str(root))
        patch.chdir(folder)
        patch.setattr(requesting, "cluster", lambda *_: nullcontext(InlineCluster()))
        yield User(root)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Two demonstrations of stacking, a dataset of two chunks and a policy, with the results that made them."""
    with seated(tmp_path_factory.mktemp("made")) as user:
        command = ("generate", "stacking", "--episodes", 120, "--audit", 1)
        record = user.json("record", "stacking", "--operator", "scripted", "--count", 2)
        generate = user.json(*command)
        train = user.json("train", "stacking", "--model", "replay")
    return SimpleNamespace(root=user.root, command=command, record=record, generate=generate, train=train)


@pytest.fixture
def newcomer(tmp_path):
    """A user with an empty workspace."""
    with seated(tmp_path) as user:
        yield user


@pytest.fixture
def user(made, newcomer):
    """A user with a copy of the `made` workspace."""
    shutil.copytree(made.root, newcomer.root)
    return newcomer
