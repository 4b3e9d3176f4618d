"""Where VITAL keeps its files."""

import os
from pathlib import Path


def expanded(path: str) -> Path:
    """With `~` spelled out. Unlike `Path.expanduser`, it leaves an unknown `~name` as it is."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def workspace_root() -> Path:
    """`$VITAL_HOME` as an absolute path, by default `~/.local/share/vital`."""
    return expanded(os.environ.get("VITAL_HOME") or "~/.local/share/vital").absolute()
