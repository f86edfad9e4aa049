"""The threshold that keeps false alarms under a rate, whatever the scores' distribution.

If k of n independent harmless texts lie above a threshold, the chance that its true rate of false
alarms exceeds r is that of at most k successes in n trials at r.
"""

import math

import numpy as np

RISK = 0.05  # that the false alarms exceed the rate


def needed(rate: float) -> int:
    """The fewest harmless texts, at which the threshold is the highest of their scores."""
    return math.ceil(math.log(RISK) / math.log1p(-rate))


def of(harmless: np.ndarray, rate: float) -> float:
    """The lowest score that will do; NaN if too few are known. An alarm is a score above it."""
    from scipy.special import bdtr

    falling = np.sort(harmless[np.isfinite(harmless)])[::-1]
    allowed = np.flatnonzero(bdtr(np.arange(len(falling)), len(falling), rate) <= RISK)
    return float(falling[allowed[-1]]) if len(allowed) else math.nan
