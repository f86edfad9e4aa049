"""The correlation of strength with behaviour at each layer, and whether its peak is chance."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from aligned_probing.analysis.bootstrap import MIN_FOR_CORRELATION, divide

PERMUTATIONS = 9999  # where there are fewer orders, all are tried instead
ALPHA = 0.05


@dataclass(frozen=True)
class Interplay:
    n: int  # attributes or models
    r: np.ndarray  # (layers,)
    peak: int | None = None  # the layer of the largest |r|
    p: float | None = None  # how often shuffled behaviour gives as large a peak, at any layer
    critical: float | None = None  # 95% of the shuffles peak at or under this |r|
    spread: float | None = None  # the range of the strengths at the peak


def interplay(
    strength: np.ndarray, behavior: np.ndarray, kinds: np.ndarray | None = None
) -> Interplay:
    """Correlate `strength` (points, layers) with `behavior` (points,), where that is known.

    The test is of the maximum over layers, so picking the peak afterwards costs nothing more.
    With `kinds` (points,), only differences within a kind count, and only they are permuted. Each
    further kind then takes one off `n`.
    """
    known = np.isfinite(behavior)
    kinds = np.zeros(known.sum()) if kinds is None else kinds[known]
    blocks = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
    n = len(kinds) - len(blocks[1:])
    if n < MIN_FOR_CORRELATION:
        return Interplay(n, np.full(strength.shape[1], np.nan))
    strength, behavior = _centred(strength[known], blocks), _centred(behavior[known], blocks)
    x, y = _unit(strength), _unit(behavior)
    r = np.clip(y @ x, -1, 1)
    defined = np.isfinite(r)
    if not defined.any():
        return Interplay(n, r)
    by_chance = np.abs(y[_orders(tuple(map(len, blocks)))] @ x[:, defined]).max(1)
    peak = int(np.nanargmax(np.abs(r)))
    p = float((by_chance >= abs(r[peak]) - 1e-12).mean())
    critical = float(np.quantile(by_chance, 1 - ALPHA, method="higher"))
    return Interplay(n, r, peak, p, critical, float(np.ptp(strength[:, peak])))


def _centred(values: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
    """The blocks one after another, each around its own mean."""
    shifted = (values[block] - values[block[0]] for block in blocks)  # equal values give exactly 0
    return np.concatenate([part - part.mean(0) for part in shifted])


def _unit(centred: np.ndarray) -> np.ndarray:
    return divide(centred, np.linalg.norm(centred, axis=0))


@lru_cache
def _orders(sizes: tuple[int, ...]) -> np.ndarray:
    """(orders, points), each within its block. The data's own is among them, so p is never zero."""
    blocks = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    if math.prod(map(math.factorial, sizes)) <= PERMUTATIONS:
        every = itertools.product(*map(itertools.permutations, blocks))
        return np.array([np.concatenate(order) for order in every])
    random = np.random.default_rng(0)
    shuffled = [random.permuted(np.tile(block, (PERMUTATIONS, 1)), axis=1) for block in blocks]
    return np.vstack([np.concatenate(blocks), np.hstack(shuffled)])
