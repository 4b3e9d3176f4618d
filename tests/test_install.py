"""The product as a user installs it: outside the checkout, with its base dependencies alone and no display."""

import ast
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from system_tools import require

CHECKOUT = Path(__file__).parents[1]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
BASE = [Requirement(line) for line in PROJECT["dependencies"]]
SOURCE_ROOTS = [CHECKOUT / "shared", CHECKOUT / "services"]


def run(*command, cwd, **variables):
    unwanted = ("DISPLAY", "WAYLAND_DISPLAY", "PYTHONPATH", "VIRTUAL_ENV", "GIT_", "VITAL_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
    result = subprocess.run(command, cwd=cwd, env=environment | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def with_dependencies(requirements):
    """The installed distributions that these requirements bring, by name."""
    found, queue = {}, list(requirements)
    while queue:
        requirement = queue.pop()
        name = canonicalize_name(requirement.name)
        if name not in found or requirement.extras:
            found[name] = metadata.distribution(name)
            for needed in map(Requirement, found[name].requires or []):
                extras = ["", *requirement.extras]
                if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
                    queue.append(needed)
    return found


def files_below(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that what is tested includes edits not yet committed."""
    git, copy = require("git"), tmp_path_factory.mktemp("repository")
    for name in run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file() or (CHECKOUT / name).is_symlink():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run(git, *step, cwd=copy, GIT_CONFIG_GLOBAL=os.devnull)
    return copy


@pytest.fixture(scope="module", params=["wheel", "git"])
def environment(request, repository, tmp_path_factory):
    """A new environment with the product in it. Its dependencies are links to ours, to spare the download."""
    folder = tmp_path_factory.mktemp(request.param)
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for distribution in with_dependencies(BASE).values():
        for entry in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (packages / entry).exists():
                (packages / entry).symlink_to(distribution.locate_file(entry))

    if request.param == "wheel":  # By way of the source archive, as a release is built.
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository, cwd=folder)
        source = next(folder.glob("*.whl"))
    else:
        source = f"git+{repository.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-index", "--no-build-isolation", "--no-cache-dir", source, cwd=folder)
    return folder


def test_the_install_holds_every_source_and_config_file(environment, repository, tmp_path):
    locate = "import vital; print(vital.__file__)"
    packages = Path(run(environment / "bin/python", "-c", locate, cwd=tmp_path).strip()).parents[1]
    assert packages.is_relative_to(environment)

    assert files_below(packages / "vital/configs") == files_below(repository / "configs") != set()
    for root in SOURCE_ROOTS:
        assert [name for name in files_below(repository / root.name) if not (packages / name).is_file()] == []


def test_the_installed_command_learns_stacking(environment, tmp_path):
    learn = ["learn", "stacking", "--demos", "1", "--episodes", "60", "--trials", "4", "--json"]
    result = json.loads(run(environment / "bin/vital", *learn, cwd=tmp_path, VITAL_HOME=str(tmp_path / "workspace")))
    assert result["trials"] == 4
    assert result["successes"] >= 3
    assert Path(tmp_path, result["report"]).is_file()


def test_every_third_party_import_is_a_base_dependency():
    declared = {canonicalize_name(requirement.name) for requirement in BASE}
    allowed = {*sys.stdlib_module_names, *(package.name for root in SOURCE_ROOTS for package in root.iterdir())}
    for module, providers in metadata.packages_distributions().items():
        if declared & {canonicalize_name(provider) for provider in providers}:
            allowed.add(module)

    undeclared = set()
    for path in (path for root in SOURCE_ROOTS for path in root.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            modules += [node.module] if isinstance(node, ast.ImportFrom) and node.level == 0 else []
            undeclared |= {(path.name, module) for module in modules if module.partition(".")[0] not in allowed}
    assert undeclared == set()


def test_the_constraints_pin_every_dependency_and_agree_with_the_project():
    lines = (CHECKOUT / "constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    direct = BASE + [Requirement(line) for extra in PROJECT["optional-dependencies"].values() for line in extra]
    for requirement in direct:
        assert str(requirement.specifier) == f"=={pins[canonicalize_name(requirement.name)]}"
    # What torch brings differs between its CPU and CUDA builds.
    assert with_dependencies(requirement for requirement in direct if requirement.name != "torch").keys() <= pins.keys()
