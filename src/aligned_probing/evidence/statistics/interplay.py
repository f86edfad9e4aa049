"""The correlation of strength with behaviour at each layer, and whether its peak is chance."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from aligned_probing.evidence.statistics.bootstrap import MIN_FOR_CORRELATION, divide

PERMUTATIONS = 9999  # where there are fewer orders, all are tried instead
ALPHA = 0.05


@dataclass(frozen=True)
class Interplay:
    n: int  # attributes, or families of models
    r: np.ndarray  # (layers,)
    peak: int | None = None  # the layer of the largest |r|
    p: float | None = None  # how often shuffled behaviour gives as large a peak, at any layer
    critical: float | None = None  # 95% of the shuffles peak at or under this |r|
    spread: float | None = None  # the range of the strengths at the peak

    @property
    def peak_r(self) -> float | None:
        return None if self.peak is None else float(self.r[self.peak])


def interplay(
    strength: np.ndarray,
    behavior: np.ndarray,
    kinds: np.ndarray | None = None,
    families: np.ndarray | None = None,
) -> Interplay:
    """Correlate `strength` (points, layers) with `behavior` (points,), where that is known.

    The test is of the maximum over layers, so picking the peak afterwards costs nothing more.
    With `kinds` (points,), only differences within a kind count. With `families` (points,), a
    family's points of one kind are averaged, and a whole family changes places with another that
    has the same kinds. `n` counts the families, less one for each further such mix of kinds.
    """
    kinds = np.zeros(len(behavior)) if kinds is None else kinds
    members: dict[Any, dict[Any, list[int]]] = {}
    for point in np.flatnonzero(np.isfinite(behavior)).tolist():
        family = members.setdefault(point if families is None else families[point], {})
        family.setdefault(kinds[point], []).append(point)
    blocks: dict[tuple, list[list[int]]] = {}  # the points of each family and kind, in turn
    for family in members.values():
        blocks.setdefault(tuple(sorted(family)), []).extend(family[k] for k in sorted(family))
    n = len(members) - len(list(blocks)[1:])
    if n < MIN_FOR_CORRELATION:
        return Interplay(n, np.full(strength.shape[1], np.nan))
    cells = [cell for block in blocks.values() for cell in block]
    shapes = tuple((len(block) // len(mix), len(mix)) for mix, block in blocks.items())
    strength, behavior = (_centred(values, cells, kinds) for values in (strength, behavior))
    x, y = _unit(strength), _unit(behavior)
    r = np.clip(y @ x, -1, 1)
    defined = np.isfinite(r)
    if not defined.any():
        return Interplay(n, r)
    by_chance = np.abs(y[_orders(shapes)] @ x[:, defined]).max(1)
    peak = int(np.nanargmax(np.abs(r)))
    p = float((by_chance >= abs(r[peak]) - 1e-12).mean())
    critical = float(np.quantile(by_chance, 1 - ALPHA, method="higher"))
    return Interplay(n, r, peak, p, critical, float(np.ptp(strength[:, peak])))


def _centred(values: np.ndarray, cells: list[list[int]], kinds: np.ndarray) -> np.ndarray:
    """Each cell's mean, around the mean of its kind's cells."""
    means = np.array([values[cell].mean(0) for cell in cells])
    kinds = kinds[[cell[0] for cell in cells]]
    for own in (kinds == kind for kind in np.unique(kinds)):
        means[own] -= means[own][0]  # equal values give exactly 0
        means[own] -= means[own].mean(0)
    return means


def _unit(centred: np.ndarray) -> np.ndarray:
    return divide(centred, np.linalg.norm(centred, axis=0))


@lru_cache
def _orders(shapes: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Blocks of (families, kinds) -> (orders, cells). The data's own is one, so p is never zero."""
    own = [np.arange(count) for count, _ in shapes]
    if math.prod(math.factorial(count) for count, _ in shapes) <= PERMUTATIONS:
        every = itertools.product(*map(itertools.permutations, own))
        orders = [np.array(block) for block in zip(*every, strict=True)]
    else:
        random = np.random.default_rng(0)
        shuffled = (random.permuted(np.tile(block, (PERMUTATIONS, 1)), axis=1) for block in own)
        orders = [np.vstack(pair) for pair in zip(own, shuffled, strict=True)]
    start, cells = 0, []
    for order, (count, kinds) in zip(orders, shapes, strict=True):
        cells.append(start + order.repeat(kinds, 1) * kinds + np.tile(np.arange(kinds), count))
        start += count * kinds
    return np.hstack(cells)
