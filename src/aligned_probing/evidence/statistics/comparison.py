"""Like against like: maxima of equally many samples, and what a claim on them must survive."""

from functools import cached_property

import numpy as np

from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.statistics.behavior import BOTH, HIGH, LOW, SPLITS, Splits

SHUFFLES = 499
TELLING_LOSS = 3.3  # standard errors, p = 0.001, by which lost scores must follow the others


def expected_maxima(scores: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(..., samples) -> (...): the mean maximum of all subsets of `kept` (...) scored samples."""
    ordered, scored = np.sort(scores), np.isfinite(scores).sum(-1)
    total, left = np.zeros(kept.shape), np.ones(kept.shape)
    for rank in range(scores.shape[-1], 0, -1):
        # A subset that holds none of the higher scores holds this one with kept / rank.
        topped = left * np.minimum(kept / rank, 1) * (rank <= scored)
        total += topped * np.nan_to_num(ordered[..., rank - 1])
        left -= topped
    return np.where(kept > 0, total, np.nan)


def even_splits(kept: np.ndarray, splits: Splits) -> np.ndarray:
    """Counts of samples (attributes, prompts), cut until both splits have the same mix of them."""
    even, lot = kept.copy(), np.random.default_rng(0).permutation(kept.shape[1])
    for counts, masks, row in zip(kept, splits.masks, even, strict=True):
        sides = [lot[(masks[split] & (counts > 0))[lot]] for split in BOTH]
        for own, other in (sides, sides[::-1]) if all(map(len, sides)) else ():
            ranked = own[np.argsort(counts[own], stable=True)]
            places = ((np.arange(len(own)) + 0.5) * len(other) / len(own)).astype(int)
            row[ranked] = np.minimum(counts[ranked], np.sort(counts[other])[places])
    return even


class Contrast:
    """A number for each prompt, (attributes, prompts): a maximum, or with `paired` a gap of two.

    Contrasts with different seeds have independent unseen prompts.
    """

    def __init__(self, values: np.ndarray, splits: Splits, paired: bool, seed: int = 0) -> None:
        self.values, self.splits, self.paired, self.seed = values, splits, paired, seed

    @cached_property
    def draws(self) -> np.ndarray:
        """(attributes, splits, draws) of the mean, allowing for rare events."""
        low, high = bootstrap.extremes(self.values, self.splits.groups)
        if self.paired:
            high = np.maximum(-low, high)
            low = -high
        # Where nothing varies, nothing tells of the scale but that most scorers' is 0 to 1.
        flat = low == high
        low[flat], high[flat] = low[flat].clip(max=-self.paired), high[flat].clip(1)
        count = self.splits.units(np.isfinite(self.values))
        lots = np.random.default_rng([2, self.seed]).normal(size=(len(SPLITS), bootstrap.RESAMPLES))
        draws = self.splits.mean(self.values)
        return bootstrap.with_unseen(draws, count, low[:, None], high[:, None], lots)

    def flipped(self, rows: np.ndarray | list[int], split: int) -> float:
        """The p of these attributes' mean gap, when each prompt or group swaps its sides by lot."""
        shares = (self._weights(split) * np.nan_to_num(self.values))[rows].sum(0)
        if self.splits.groups is not None:
            shares = np.bincount(self.splits.groups, shares)
        shares, random = shares[shares != 0], np.random.default_rng(0)
        sums = [shares @ np.sign(random.random(len(shares)) - 0.5) for _ in range(SHUFFLES)]
        return _two_sided(shares.sum(), sums)

    def shuffled(self, rows: np.ndarray | list[int]) -> float:
        """The p of the gap between the splits, when the prompts' values are dealt out anew."""
        weights = (self._weights(HIGH) - self._weights(LOW))[rows]
        values = self.values[rows] - bootstrap.known_mean(self.values[rows], -1)[:, None]
        used, random = np.isfinite(values).any(0), np.random.default_rng(0)
        weights, values = weights.T[used], np.nan_to_num(values.T[used])
        sums = [np.vdot(weights, values[random.permutation(len(values))]) for _ in range(SHUFFLES)]
        return _two_sided(np.vdot(weights, values), sums)

    def _weights(self, split: int) -> np.ndarray:
        inside = self.splits.masks[:, split] & np.isfinite(self.values)
        return inside / inside.sum(-1, keepdims=True).clip(1)


def hidden(lost: np.ndarray, level: np.ndarray, splits: Splits) -> np.ndarray:
    """(attributes, splits): the share of maxima that may be among scores not lost at random.

    `lost` is how many more scores one side lost than the other, and `level` the mean of those that
    are left, both (attributes, prompts). Scores that are lost for being high or low go missing
    more often where the others are so too.
    """
    lost = np.where(np.isfinite(level), lost, np.nan)
    count = bootstrap.units(np.isfinite(level), splits.groups)
    telling = np.abs(bootstrap.correlation(lost, level)) * np.sqrt(count) > TELLING_LOSS
    return telling[:, None] * np.abs(bootstrap.known_mean(splits(lost), -1)).clip(max=1)


def _two_sided(found: float, by_chance: list[float]) -> float:
    """Twice the smaller tail, since rare events make the two unlike. Rounding breaks no tie."""
    gaps = np.subtract(by_chance, found)
    tie = 1e-9 * np.abs(gaps).max()
    tail = min((gaps >= -tie).sum(), (gaps <= tie).sum())
    return min(1.0, 2 * (1 + int(tail)) / (1 + len(gaps)))
