"""Commands that start, find and inspect a stack. Each imports what it needs, so that `--help` stays quick."""

from argparse import ArgumentParser
from collections.abc import Callable


def add(command: Callable[..., ArgumentParser]) -> None:
    """Each parser sets the default `run`, and may set `in_words`."""
