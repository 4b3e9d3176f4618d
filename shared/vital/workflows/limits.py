"""What an option may be, for the command line and the trainer alike. This module imports nothing heavy."""

from typing import Literal

Model = Literal["spline", "lstm", "gru", "transformer", "replay"]

SEED = range(2**32)
DEMOS = range(1, 1001)
EPISODES = range(1, 1_000_001)
EPISODES_TO_LEARN = EPISODES[9:]
AUDITS = range(1, 10_001)
EPOCHS = range(1, 10_001)
TRIALS = range(1, 100_001)
WORKERS = range(1, 513)
