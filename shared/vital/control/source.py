"""Who drives: a person, the policy, or the policy with a person's nudge."""

from typing import Literal

Source = Literal["human", "policy", "residual"]
