"""What every request has in common. One names no file, so it can run wherever the workspace is."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from vital.errors import VitalError, unknown_name
from vital.workflows.site import Site
from vital.world import library
from vital.world.parts import Name
from vital.world.sent import whole_task
from vital.world.spec import Spec
from vital.world.task import Task, task_from_text

Result = dict[str, Any]


def within(allowed: range) -> Any:
    return Field(strict=True, ge=allowed[0], le=allowed[-1])


def _whole_task(text: str) -> str:
    whole_task(text)
    return text


TaskText = Annotated[str, AfterValidator(_whole_task)]  # a `Task.text`
Id = Annotated[str, Field(max_length=255)]  # only ever compared with stored ids, never made into a path


class StoredTask(Spec):
    """A task's name, and its text if it has a file. What is stored under a name outlives the file."""

    name: Name
    text: TaskText | None = None

    def resolve(self, site: Site) -> tuple[str, Task | None]:
        if not self.text and self.name not in (known := {*library.names("task"), *site.workspace.tasks()}):
            raise VitalError(unknown_name("task", self.name, known))
        return self.name, task_from_text(self.text) if self.text else None


class Request(BaseModel):
    """The command line fills each field from its option of the same name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    writes: ClassVar[bool] = False

    @abstractmethod
    def run(self, site: Site) -> Result:
        """The command's JSON. A `report` in it is a path in the workspace, and is fetched from a stack."""


class LongRequest(Request):
    """In a stack it is a job: queued, watched, and run again from its start if it was cut off."""

    writes = True

    task: TaskText | StoredTask

    @property
    def task_name(self) -> str:
        return task_from_text(self.task).name if isinstance(self.task, str) else self.task.name
