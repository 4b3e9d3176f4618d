"""Which stack, if any, the user's commands go to."""

import os

from vital.wire.stack import Stack


def connected_stack() -> Stack | None:
    return Stack.from_environment() if os.environ.get("VITAL_HOST") else None
