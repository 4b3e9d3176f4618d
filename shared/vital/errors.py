"""The one error that users see, as a message without a traceback."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_MOST_NAMES = 16


class VitalError(Exception):
    """A refusal that says what was wrong, where, and what to do."""


def in_one_line(error: VitalError | OSError) -> str:
    return f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Words for a name that is not among the valid ones, with the likeliest fix."""
    names = sorted(valid)
    if close := get_close_matches(name, names, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    shown = ", ".join(names[:_MOST_NAMES]) + (" and more" if names[_MOST_NAMES:] else "")
    return f"unknown {kind} {name!r}; " + (f"use one of: {shown}" if names else "there are none")


@contextmanager
def damaged_as(kind: str, path: Path, *errors: type[Exception]) -> Iterator[None]:
    """Report what goes wrong in reading a stored file as damage to that file."""
    errors = (OSError, ValueError, KeyError, TypeError, *errors)
    try:
        yield
    except errors as error:
        cause = str(error).strip().partition("\n")[0][:120] or type(error).__name__
        raise VitalError(
            f"{path}: this {kind} is damaged ({cause}); restore it, or remove it with `vital remove`"
        ) from error


def require_version(path: Path, found: object, known: int) -> None:
    if found != known:
        remedy = "make it again" if isinstance(found, int) and found < known else "upgrade VITAL"
        raise VitalError(f"{path}: format version {found} is not one that this VITAL reads ({known}); {remedy}")


def tally(causes: Mapping[str, int], most: int | None = None) -> str:
    """Causes with their counts, the commonest first, as in "not released: 3, toppled: 1"."""
    return ", ".join(f"{cause.replace('_', ' ')}: {count}" for cause, count in Counter(causes).most_common(most))
