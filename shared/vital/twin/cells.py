"""The simulated cell that a task's cell file asks for."""

from vital.twin.full import Twin
from vital.world.state import Scene
from vital.world.task import Task


def open_cell(task: Task, scene: Scene) -> Twin:
    return Twin(task, scene)
