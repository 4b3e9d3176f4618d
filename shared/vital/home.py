"""Where VITAL keeps its files."""

import os
from pathlib import Path


def workspace_root() -> Path:
    """`$VITAL_HOME` as an absolute path, by default `~/.local/share/vital`."""
    return Path(os.environ.get("VITAL_HOME") or "~/.local/share/vital").expanduser().absolute()
