"""The one error that users see, as a message without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class VitalError(Exception):
    """A refusal that says what was wrong, where, and what to do."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Words for a name that is not among the valid ones, with the likeliest fix."""
    names = sorted(valid)
    if close := get_close_matches(name, names, n=1):
        return f"unknown {kind} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {kind} {name!r}; " + (f"use one of: {', '.join(names)}" if names else "there are none")
