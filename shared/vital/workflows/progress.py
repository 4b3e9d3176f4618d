"""What a workflow tells the user while it runs, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


def say(text: str) -> None:
    sys.stderr.write(f"{text}\n")


@contextmanager
def bar(label: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """A progress bar, and the function that advances it. Into a file it is drawn seldom."""
    with tqdm(desc=f"{label:<11}", total=total, unit=unit, mininterval=0.1 if sys.stderr.isatty() else 10) as shown:
        yield shown.update
