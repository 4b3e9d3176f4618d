"""The built-in tasks, cells, objects and operator scripts, and the rule that tells a name from a path."""

from pathlib import Path

from vital.errors import VitalError, unknown_name
from vital.home import expanded

CONFIGS = Path(__file__).parents[1] / "configs"


def names(kind: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / f"{kind}s").glob("*.yaml"))


def find(kind: str, name: str, folder: Path = Path()) -> Path:
    """The file of a built-in name, or the path itself, taken from `folder` if it is relative."""
    if name in names(kind):
        return CONFIGS / f"{kind}s" / f"{name}.yaml"
    path = folder / expanded(name)
    if Path(name).name == name and not path.suffix and not path.is_file():
        raise VitalError(f"{unknown_name(kind, name, names(kind))} (or give the path of a YAML file)")
    return path
