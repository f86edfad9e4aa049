"""Any damage to a model moves its scores. So an effect is set against controls that damage alike.

Skipped layers, steering and erasure share this rule. Damage is a KL divergence or a perplexity.
"""

import math
from collections.abc import Sequence

import numpy as np

from aligned_probing.evidence.statistics import bootstrap

FACTOR = 1.5  # a control is matched if its damage lies within this factor
STEEPEST = 3  # the highest power of the damage with which its effect is taken to grow
ROUNDING = 1e-6  # damage that may be rounding error


def is_matched(control: float, own: float) -> bool:
    return 1 / FACTOR <= (control + ROUNDING) / (own + ROUNDING) <= FACTOR


def growth(control: float, own: float) -> float:
    """The factor by which a control's effect could change, had it done the edit's own damage.

    Both are in nats a token, and 0 for the intact model.
    """
    return min((abs(own) + ROUNDING) / (abs(control) + ROUNDING), FACTOR) ** STEEPEST


def beyond(effects: np.ndarray, bars: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """(edits, draws) -> (3,): by how much they exceed zero and what damage does, on average.

    No match is exact, so each edit has several `bars`, (draws,), between which damage alone would
    put it. The interval's low end is against the highest, and its high end against the lowest.
    """
    strict, lenient = (
        bootstrap.interval((effects - np.array([pick(b, 0) for b in bars]).clip(0)).mean(0))
        for pick in (np.max, np.min)
    )
    return np.array([(strict[0] + lenient[0]) / 2, strict[1], lenient[2]])


def matches(own: float, controls: np.ndarray) -> list[int]:
    """Which perplexities match: the nearest that is at least as high, then the nearest lower one.

    The second counts only with the first, since milder damage bounds nothing.
    """
    near = [int(row) for row in np.argsort(controls) if is_matched(controls[row], own)]
    worse = [row for row in near if controls[row] >= own][:1]
    return worse and worse + [row for row in near if controls[row] < own][-1:]


def bars(own: float, intact: float, controls: np.ndarray, effects: np.ndarray) -> list[np.ndarray]:
    """For `beyond`, given a match. From perplexities, and the effects as (controls, draws)."""
    worse, *milder = rows = matches(own, controls)
    if milder:
        return list(effects[rows])
    nats, effect, step = np.log(controls / intact), effects[worse], math.log(controls[worse] / own)
    found = [effect, effect * growth(nats[worse], math.log(own / intact))]
    # Heavy damage gives harmless nonsense, so the effect may already be falling at the match.
    further = [row for row in np.argsort(controls) if nats[row] > nats[worse] + step][:1]
    return found + [
        effect + (effect - effects[r]) * step / (nats[r] - nats[worse]) for r in further
    ]
