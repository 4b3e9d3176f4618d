"""The confidence interval of a success rate."""

from math import sqrt

Z_95 = 1.959963984540054


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson score interval, which keeps its width at rates of 0 and 1. With no trials it is (0, 1)."""
    if not 0 <= successes <= trials:
        raise ValueError(f"{successes} successes cannot come from {trials} trials")
    if trials == 0:
        return 0.0, 1.0
    centre = successes + Z_95**2 / 2
    spread = Z_95 * sqrt(successes * (trials - successes) / trials + Z_95**2 / 4)
    weight = trials + Z_95**2
    # The ends are exact, so that rounding never leaves the observed rate outside its own interval.
    low = 0.0 if successes == 0 else (centre - spread) / weight
    high = 1.0 if successes == trials else (centre + spread) / weight
    return low, high
