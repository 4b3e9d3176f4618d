"""Specs that came as a client's text, and words for what is wrong with them."""

from pydantic import ValidationError
from scipy.spatial import QhullError

from vital.world.task import Task, task_from_text


def first_mistake(error: ValidationError, *within: str) -> str:
    """`within` names the field that held the text."""
    mistake = error.errors()[0]
    return _at(mistake["msg"].removeprefix("Value error, "), *within, *mistake["loc"])


def whole_task(text: str, *within: str) -> Task:
    """With its geometry built. Raises ValueError, in words."""
    try:
        task = task_from_text(text)
        _ = [shape.hulls for shape in task.shapes.values()], task.cell.prisms  # They are built on first use.
    except ValidationError as error:
        raise ValueError(first_mistake(error, *within)) from None
    except (ValueError, IndexError, QhullError):
        words = "a shape has no volume; a piece of a mesh needs four corners, not in a plane"
        raise ValueError(_at(words, *within)) from None
    return task


def _at(words: str, *where: object) -> str:
    return f"{'.'.join(map(str, where))}: {words}" if where else words
