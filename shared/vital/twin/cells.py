"""The simulated cell that a task's cell file asks for."""

from vital.twin.full import Twin
from vital.twin.gap import GapTwin
from vital.world.state import Scene
from vital.world.task import Task


def open_cell(task: Task, scene: Scene) -> Twin:
    return GapTwin(task, scene, task.cell.gap) if task.cell.gap else Twin(task, scene)
