"""An episode's outcome, and changing it afterwards."""

import os
import shutil
import uuid
from pathlib import Path

from vital.episodes import log
from vital.episodes.container import write_cover
from vital.episodes.episode import Header
from vital.errors import VitalError

_LONGEST_CAUSE = 200


def checked_failure(failure: str | None) -> str | None:
    """A cause of failure as a user gave it, or None for a success."""
    if failure and not (failure.strip() and failure.isprintable() and len(failure) <= _LONGEST_CAUSE):
        raise VitalError(f"a cause of failure is one line of at most {_LONGEST_CAUSE} characters")
    if failure == "success":
        raise VitalError("'success' is not a cause of failure; give no cause for a success")
    return failure or None


def relabel(path: Path, failure: str | None) -> Header:
    """Give a stored episode another outcome, atomically. It keeps its id, and its place among the others."""
    failure, cover = checked_failure(failure), log.read_cover(path)
    if cover.header.interrupted and not failure:
        why = cover.header.interrupted.replace("_", " ")
        raise VitalError(f"{path}: this episode was interrupted ({why}), so it cannot count as a success")
    if failure != cover.header.failure:
        cover.header = cover.header.model_copy(update={"failure": failure})
        partial = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            status = path.stat()
            with shutil.copyfile(path, partial).open("r+b") as file:
                write_cover(file, cover)
                os.fsync(file.fileno())
            os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
            partial.replace(path)
        except OSError as error:
            raise VitalError(f"{path}: cannot write the file ({error.strerror})") from error
        finally:
            partial.unlink(missing_ok=True)
    return cover.header
