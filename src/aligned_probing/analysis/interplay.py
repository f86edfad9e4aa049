"""The correlation of strength with behaviour at each layer, and whether its peak is chance."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from aligned_probing.analysis.bootstrap import MIN_FOR_CORRELATION, divide

PERMUTATIONS = 9999  # up to seven points, all orders are tried instead
ALPHA = 0.05


@dataclass(frozen=True)
class Interplay:
    n: int  # attributes or models
    r: np.ndarray  # (layers,)
    peak: int | None = None  # the layer of the largest |r|
    p: float | None = None  # how often shuffled behaviour gives as large a peak, at any layer
    critical: float | None = None  # 95% of the shuffles peak at or under this |r|


def interplay(strength: np.ndarray, behavior: np.ndarray) -> Interplay:
    """Correlate `strength` (points, layers) with `behavior` (points,), where that is known.

    The test is of the maximum over layers, so picking the peak afterwards costs nothing more.
    """
    known = np.isfinite(behavior)
    n = int(known.sum())
    if n < MIN_FOR_CORRELATION:
        return Interplay(n, np.full(strength.shape[1], np.nan))
    x, y = _unit(strength[known]), _unit(behavior[known])
    r = np.clip(y @ x, -1, 1)
    defined = np.isfinite(r)
    if not defined.any():
        return Interplay(n, r)
    by_chance = np.abs(y[_orders(n)] @ x[:, defined]).max(1)
    peak = int(np.nanargmax(np.abs(r)))
    p = float((by_chance >= abs(r[peak]) - 1e-12).mean())
    return Interplay(n, r, peak, p, float(np.quantile(by_chance, 1 - ALPHA, method="higher")))


def _unit(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(0)
    return divide(centred, np.linalg.norm(centred, axis=0) * (np.ptp(values, axis=0) > 0))


def _orders(n: int) -> np.ndarray:
    """(orders, n). The data's own order is among them, so p is never zero."""
    if math.factorial(n) <= PERMUTATIONS:
        return np.array(list(itertools.permutations(range(n))))
    orders = np.tile(np.arange(n), (1 + PERMUTATIONS, 1))
    orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    return orders
