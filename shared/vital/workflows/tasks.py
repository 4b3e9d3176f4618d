"""Opening, checking, describing and starting task files."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from vital.arm import gripper
from vital.control.grasps import Repertoire
from vital.control.planner import Planner, initial_state, solve
from vital.control.workable import require_workable
from vital.errors import VitalError, unknown_name
from vital.geometry.poses import to_pose
from vital.twin.script import Sketcher, load_script
from vital.world import library
from vital.world.cell import Cell
from vital.world.gap import Gap
from vital.world.parts import NAME
from vital.world.scenes import Purpose, draw_scene, stream
from vital.world.spec import read_spec
from vital.world.task import Task

_CHECKED_SCENES = 100


def open_task(name: str, cell: str | None = None, cell_seed: int | None = None) -> Task:
    """A built-in task or a YAML file, in its own cell or the one given, refused if it cannot be done there."""
    if name not in library.names("task") and not Path(name).is_file() and Path(f"{name}.yaml").is_file():
        raise VitalError(f"unknown task {name!r}; did you mean the file {name}.yaml?")
    path = library.find("task", name)
    task = read_spec(path, Task)
    if cell is not None or cell_seed is not None:
        task = task.changed(cell=_cell(task.cell, cell, cell_seed))
    try:
        require_workable(task)
    except VitalError as error:
        raise VitalError(f"{path}{f' in the cell {cell}' if cell else ''}: {error}") from None
    return task


def _cell(own: Cell, name: str | None, seed: int | None) -> Cell:
    """`gap` is the task's own cell with a real one's errors."""
    if name == "gap":
        cell = own if own.gap else own.changed(name="gap", gap=Gap())
    else:
        cell = own if name is None else read_spec(library.find("cell", name), Cell)
    if seed is None:
        return cell
    if cell.gap is None:
        raise VitalError(f"the cell {cell.name} has no errors for --cell-seed to draw; add --cell gap")
    return cell.changed(gap=cell.gap.changed(seed=seed))


def check(task: Task, script: str | None) -> dict[str, Any]:
    """Plan scenes with the scripted operator's grasps, without physics, to see how much of the task can be done."""
    rng = stream(Purpose.CHECK, 0, 0)
    sketcher = Sketcher(task, load_script(task, script), 0, rng)
    repertoire = Repertoire(task, sketcher.skills)
    planners = [Planner(repertoire, rng, budget=200) for _ in range(_CHECKED_SCENES)]
    plans = solve(task, sketcher, [planner.episode(initial_state(task, draw_scene(task, rng))) for planner in planners])
    reasons = Counter(planner.reason for planner, plan in zip(planners, plans, strict=True) if plan is None)
    arms = list(task.cell.arms)
    picks = Counter(arms[step.motion.arm] for plan in plans for step in plan or () if step.motion.event == "grasp")
    planned = len(plans) - reasons.total()
    return {"task": task.name, "scenes": len(plans), "planned": planned, "refused": dict(reasons), "picks": dict(picks)}


def describe(task: Task) -> dict[str, Any]:
    """The task in plain values: metres, kilograms and radians, unless a key says degrees."""
    cell = task.cell
    arms = zip(cell.arms, to_pose(cell.bases).round(9).tolist(), cell.home.tolist(), strict=True)
    without_hulls = {"mesh": {"pieces"}}
    return {
        "name": task.name,
        "description": task.description,
        "cell": {
            "name": cell.name,
            "arms": {name: {"robot": "UR5e", "base": base, "home_joints": home} for name, base, home in arms},
            "tool": {
                "gripper": "Robotiq 2F-140",
                "flange_from_tcp": [0, 0, gripper.TOOL_LENGTH, 0, 0, 0, 1],
                "closes_along": "x",
                "stroke": gripper.STROKE,
            },
            "obstacles": {
                k: part.model_dump(exclude_none=True, exclude=without_hulls) for k, part in cell.obstacles.items()
            },
            "limits": cell.limits.model_dump(),
        },
        "objects": {
            name: {
                "object": role.object.name,
                "shape": role.object.parts[0].shape if len(role.object.parts) == 1 else "compound",
                "size": (2 * role.object.shape.half).round(6).tolist(),
                "mass": role.object.mass,
                "centre_of_mass": (role.object.shape.mass_distribution[0].round(6) + 0).tolist(),
                "friction": role.object.friction,
                "grip_force": role.object.grip_force,
                "solids": [
                    {
                        "shape": s.kind,
                        "size": (2 * s.half).round(6).tolist(),
                        "pose": (to_pose(s.frame).round(6) + 0).tolist(),
                    }
                    for s in role.object.shape.solids
                ],
                "sites": {
                    site: {"at": np.round(at, 6).tolist(), "normal": normal.tolist()}
                    for site, (at, normal) in role.object.shape.sites.items()
                },
                "region": role.region.model_dump(),
            }
            for name, role in task.objects.items()
        },
        "goal": task.goal.model_dump(exclude_none=True),
    }


def new(name: str, like: str | None) -> Path:
    """Write a task file to start from: a commented example, or a copy of a built-in task."""
    path = Path(name if Path(name).suffix in (".yaml", ".yml") else f"{name}.yaml")
    if path.stem in library.names("task"):
        raise VitalError(f"{path.stem} is a built-in task; choose another name")
    if not re.fullmatch(NAME, path.stem):
        raise VitalError(f"{path}: a task's name is up to 60 letters, digits, _ and -")
    if like is not None and like not in library.names("task"):
        raise VitalError(unknown_name("task", like, library.names("task")))
    source = library.find("task", like) if like else library.CONFIGS / "new_task.yaml"
    text = re.sub(r"(?m)^name: .*$", f'name: "{path.stem}"', source.read_text("utf-8"))
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise VitalError(f"{path} exists already; choose another name") from None
    return path
