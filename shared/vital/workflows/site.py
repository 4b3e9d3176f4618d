"""Where a request runs: on the user's machine, or in a stack's trainer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from vital.generate.cluster import Cluster, cluster
from vital.store.catalog import Catalog
from vital.store.workspace import Workspace

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    workspace: Workspace
    catalog: Catalog
    cluster: Callable[[], AbstractContextManager[Cluster]] = cluster
    choices: dict[str, Any] = field(default_factory=dict)
    keep_choices: Callable[[dict[str, Any]], None] = lambda _: None

    def chosen(self, name: str, choose: Callable[[], T]) -> T:
        """A default, as plain JSON data. A resumed job keeps its first choice, whatever has been stored since."""
        if name not in self.choices:
            self.choices[name] = choose()
            self.keep_choices(self.choices)
        return cast("T", self.choices[name])
