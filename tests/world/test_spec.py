from pathlib import Path
from typing import Literal

import pytest
from pydantic import Field, ValidationError, ValidationInfo, field_validator

from vital.errors import VitalError
from vital.world.spec import Spec, read_spec


class Part(Spec):
    mass: float = Field(gt=0)
    shape: Literal["box", "cylinder"] = "box"
    size: tuple[float, float, float] | None = None
    yaw: float | tuple[float, float] = 0
    count: int = 1
    fixed: bool = False
    on: str | None = None
    mesh: Path | None = None

    @field_validator("mesh")
    @classmethod
    def beside_the_file(cls, mesh, info: ValidationInfo):
        if mesh.suffix == ".step":
            raise ValueError("export it as STL")
        if mesh.suffix == ".broken":
            raise VitalError("a message of its own")
        return info.context["folder"] / mesh


class Goal(Spec):
    near: float | None = None
    negated: "Goal | None" = Field(None, alias="not")
    all: tuple["Goal", ...] = ()


class Task(Spec):
    name: str = ""
    parts: dict[str, Part] = Field(default_factory=dict)
    goal: Goal | None = None
    heights: tuple[float, ...] = ()


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "task.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_spec(path, Task)

    return read


@pytest.fixture
def refusal(read, tmp_path):
    def refusal(content):
        with pytest.raises(VitalError) as caught:
            read(content)
        assert str(caught.value).startswith(str(tmp_path / "task.yaml"))
        return str(caught.value).removeprefix(str(tmp_path / "task.yaml"))

    return refusal


def test_scalars_mean_what_people_expect(read, tmp_path):
    task = read(
        "version: 1\nname: 2024-01-02\nparts:\n"
        "  no: {mass: 1e-3, on: y, count: 010, fixed: True, size: [1,2,3], mesh: cup.stl}\n"
        "  y: {mass: .5, on: 1:30, yaw: [-1, +1]}\n"
        "  7: {mass: 2, on: 'true', size: null}\n"
    )
    assert task.name == "2024-01-02"
    assert {name: (part.mass, part.on) for name, part in task.parts.items()} == {
        "no": (0.001, "y"),
        "y": (0.5, "1:30"),
        "7": (2, "true"),
    }
    part = task.parts["no"]
    assert (part.count, part.fixed, part.size, part.mesh) == (10, True, (1, 2, 3), tmp_path / "cup.stl")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert read("name: Schüssel\r\nheights: [1, 2]\r\n".encode(encoding)) == Task(name="Schüssel", heights=(1, 2))


def test_aliases_and_merges(read):
    parts = read("parts:\n  a: &a {mass: 1, count: 2}\n  b: *a\n  c: {mass: 3, <<: *a}\n").parts
    assert parts["b"] == parts["a"]
    assert parts["c"] == Part(mass=3, count=2)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("mas: 1", ".mas: unknown key 'mas'; did you mean 'mass'?"),
        ("mass: true", ".mass: expected a number, not true or false"),
        ("mass: 0,2", ".mass: expected a number, found '0,2'; write 0.2 with a decimal point"),
        ("mass: 75 g", ".mass: expected a number, found '75 g'; leave the unit out"),
        ("mass: -1", ".mass: should be greater than 0, found -1"),
        ("mass:", ".mass: expected a number, found no value"),
        ("mass: .nan", ".mass: expected a number, found '.nan'"),
        ("mass: 1e999", ".mass: should be a finite number"),
        ("count: 1.5", ".count: expected a whole number, found 1.5"),
        ("shape: cilinder", ".shape: unknown value 'cilinder'; did you mean 'cylinder'?"),
        ("size: [1, 2]", ".size: too few values, found 2"),
        ("size: [1, false, 2]", ".size[1]: expected a number, not true or false"),
        ("size: [0,1, 2]", ".size: '0,1' looks like a decimal comma; write 0.1"),
        ("size: [0,1,0,2]", ".size: too many values: expected 3 at most, found 4; decimals take a point"),
        ("yaw: [0, 90°]", ".yaw[1]: expected a number, found '90°'; leave the unit out"),
        ("on: 3", ".on: expected text, found 3; put it in quotes"),
        ("mesh: cup.step", ".mesh: export it as STL"),
    ],
)
def test_a_bad_entry_names_its_line_keys_and_cause(refusal, entry, message):
    mass = "" if entry.startswith("mas") else "    mass: 1\n"
    assert refusal(f"parts:\n  cup:\n    fixed: false\n    {entry}\n{mass}").startswith(f", line 4: parts.cup{message}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name: a\nparts:\n  cup:\n    count: 1\n", ", line 3: parts.cup: missing key 'mass'"),
        ("goal:\n  all:\n    - near: 1\n    - not:\n        naer: 1\n", ", line 5: goal.all[1].not.naer: unknown key"),
        ("parts:\n  cup: {mass: 0,2}\n", ", line 2: parts.cup: '0,2' looks like a decimal comma"),
        ("heights: [0,1, 0,2]\n", ", line 1: heights: '0,1' looks like a decimal comma"),
        ("name: a\nheights: []\nname: b\n", ", line 3: name: duplicate key, also on line 1"),
        ("version: 2\nnew_key: 1\n", ", line 1: version: this VITAL reads version 1; upgrade VITAL"),
        ("version: true\n", ", line 1: version: expected 1, found true"),
        ("version: 0\n", ", line 1: version: expected 1, found 0"),
        ("", ": the file is empty"),
        ("# only a comment\n", ": the file is empty"),
        ("name:cup\n", ", line 1: expected 'key: value' entries"),
        ("parts:\n\tcup: 1\n", ", line 2: YAML does not allow a tab here"),
        ("heights: [1, 2\nname: a\n", ", line 2: not valid YAML"),
        ("name: a\n---\nname: b\n", ", line 2: not valid YAML"),
        ("name: !!python/name:os.getcwd\n", ", line 1: tags are not supported"),
        ("[a]: 1\n", ", line 1: a key must be a name"),
        ("<<: 1\n", ", line 1: '<<' takes an alias"),
        (b"\x89PNG\r\n\x1a\n\0\0", ": not YAML text"),
        ("goal: &goal {not: *goal}\n", ", line 1: nested more than 40 levels deep; does an alias"),
        ("goal: &goal {<<: *goal}\n", ", line 1: nested more than 40 levels deep; does an alias"),
        pytest.param("heights: " + "[" * 100_000, ", line 1: nested more than 40 levels deep", id="deep"),
        pytest.param("#" * 1_000_001, ": the file is larger than the limit of 1 MB", id="large"),
    ],
)
def test_a_bad_file_is_refused(refusal, content, message):
    assert refusal(content).startswith(message)


def test_an_alias_bomb_is_refused(refusal):
    levels = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    assert "once aliases are expanded" in refusal("a0: &a0 x\n" + levels)


@pytest.mark.parametrize(("name", "cause"), [("absent.yaml", "No such file"), (".", "Is a directory")])
def test_an_unreadable_path_is_refused(tmp_path, name, cause):
    with pytest.raises(VitalError, match=cause):
        read_spec(tmp_path / name, Task)


def test_a_validators_own_refusal_passes_through(read):
    with pytest.raises(VitalError, match=r"^a message of its own$"):
        read("parts: {cup: {mass: 1, mesh: cup.broken}}")


def test_specs_are_frozen_and_survive_json():
    task = Task(parts={"cup": Part(mass=1, size=(1, 2, 3))}, heights=(0.1,))
    assert Task.model_validate_json(task.model_dump_json(exclude_none=True)) == task
    with pytest.raises(ValidationError, match="frozen"):
        task.name = "other"
