"""A bootstrap over prompts in which every statistic shares the same resamples.

A statistic ends in a *draws* axis: index 0 is its value on the data, the rest its values on the
resamples. The resamples depend on the number of prompts alone, so arithmetic on such arrays is
paired across models, attributes and jobs. NaN marks a missing value.

`groups` numbers each prompt's group from 0. With it, whole groups are drawn in place of prompts.
"""

from functools import lru_cache
from statistics import NormalDist

import numpy as np
import scipy

RESAMPLES = 1000
LEVEL = 0.95
MIN_DEFINED = 0.9  # the share of resamples that must have a value; a mean needs three prompts
MIN_FOR_CORRELATION = 3
MIN_FOLDS = 3
Z = NormalDist().inv_cdf((1 + LEVEL) / 2)
RARE = 10  # events; from twice as many, the resamples need no help

Groups = np.ndarray | None  # (prompts,)


@lru_cache(maxsize=4)
def weights(units: int, dtype: type = np.float64, resamples: int = RESAMPLES) -> np.ndarray:
    """How often each prompt, or each group, is drawn: (units, draws)."""
    random = np.random.default_rng(0)
    counts: np.ndarray = np.ones((1 + resamples, units), dtype)
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(units, size=units), minlength=units)
    counts = np.ascontiguousarray(counts.T)
    counts.flags.writeable = False
    return counts


def units(known: np.ndarray, groups: Groups) -> np.ndarray:
    """(..., prompts) -> (...): how many prompts a mask marks, or their effective number of groups.

    That is Kish's (Σn)² / Σn², rounded: how many equal groups would give a mean as sure.
    """
    if groups is None:
        return known.sum(-1)
    sizes = _by_group(known, groups)
    return np.rint(sizes.sum(-1) ** 2 / (sizes**2).sum(-1).clip(1)).astype(int)


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, missing where `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`np.nanmean` without its warning."""
    known = np.isfinite(values)
    return divide(np.where(known, values, 0).sum(axis), known.sum(axis))


def mean(values: np.ndarray, groups: Groups = None) -> np.ndarray:
    """(..., prompts) -> (..., draws), over the prompts that have a value."""
    known = np.isfinite(values)
    total, count = _sums(np.stack([np.where(known, values, 0), known]), groups)
    if groups is None:
        return divide(total, count)
    low, high = extremes(values, groups)[..., None]
    return widened(divide(total, count), units(known, groups)).clip(low, high)


def extremes(values: np.ndarray, groups: Groups) -> np.ndarray:
    """(..., prompts) -> (2, ...): the lowest and the highest value, or mean of a group."""
    if groups is not None:
        known = np.isfinite(values)
        values = divide(_by_group(np.where(known, values, 0), groups), _by_group(known, groups))
    return np.stack([pick.reduce(values, -1, initial=np.nan) for pick in (np.fmin, np.fmax)])


def widened(draws: np.ndarray, count: np.ndarray | int) -> np.ndarray:
    """(..., draws), spread as by Student's t, since so few groups (...) tell little of variance."""
    freedom = np.maximum(count, MIN_FOLDS)[..., None] - 1
    factor = scipy.special.stdtrit(freedom, (1 + LEVEL) / 2) / Z * np.sqrt(1 + 1 / freedom)
    return draws[..., :1] + factor * (draws - draws[..., :1])


def with_unseen(
    draws: np.ndarray, count: np.ndarray, low: np.ndarray, high: np.ndarray, lots: np.ndarray
) -> np.ndarray:
    """A mean's draws over `count` (...) units, with about Wilson's score interval for rare events.

    No resample holds an event that the data lack. So each gets a few more units at `low` or at
    `high` (...), by the standard normal `lots` (..., resamples): Z² of them at the interval's end.
    """
    value, resampled = draws[..., :1], draws[..., 1:]
    count, low, high = count[..., None], low[..., None], high[..., None]
    # How many of the most extreme events would give the variance that the data have.
    variance = known_mean((resampled - value) ** 2, -1)[..., None]
    events = divide(variance * count**2, np.maximum(high - value, value - low) ** 2)
    added = Z * np.abs(lots) * (2 - events / RARE).clip(0, 1)
    moved = (np.where(lots > 0, high, low) - resampled) * divide(added, count + added)
    return np.concatenate([value, resampled + moved], -1)


def unseen(count: np.ndarray | int) -> np.ndarray:
    """The largest share that events may have if none of so many units shows one, by Wilson."""
    return np.divide(Z**2, count + Z**2)


def pearson(x: np.ndarray, y: np.ndarray, groups: Groups = None) -> np.ndarray:
    """Two (..., prompts) -> (..., draws), over the prompts that have both values."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = (np.nan_to_num(_standardised(np.where(known, side, np.nan))) for side in (x, y))
    r = _correlation(*_sums(np.stack([known, x, y, x * x, y * y, x * y]), groups), flat=1e-10)
    if groups is not None:
        r = widened(r, units(known, groups)).clip(-1, 1)
    return np.where(known.sum(-1, keepdims=True) >= MIN_FOR_CORRELATION, r, np.nan)


def correlation(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Two (..., prompts) -> (...): the value of `pearson` alone."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = (_standardised(np.where(known, side, np.nan)) for side in (x, y))
    return np.where(known.sum(-1) >= MIN_FOR_CORRELATION, known_mean(x * y, -1), np.nan)


def pearson_of_many(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`pearson` of each row of x (series, rows) with y (rows,), under counts (rows, draws).

    Nothing may be missing from y. It runs in float32, since a model has thousands of series.
    """
    x = x - x.mean(-1, keepdims=True)
    x = divide(x, x.std(-1, keepdims=True)).astype(np.float32)
    y = _standardised(y).astype(np.float32)
    n, sum_y, sum_yy = np.stack([np.ones_like(y), y, y * y]) @ counts
    sum_x, sum_xx, sum_xy = np.split(np.concatenate([x, x * x, x * y]) @ counts, 3)
    return _correlation(n, sum_x, sum_y, sum_xx, sum_yy, sum_xy, flat=1e-5)


def auroc_of_many(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """As `pearson_of_many`: the chance that a row with y = 1 has a higher x than one with y = 0.

    A tie counts half. Resamples only weigh the rows anew, so each series is sorted once.
    One that lacks a label, as happens in a fold with few of them, keeps the value of the data.
    """
    ones, zeros = counts[y == 1], counts[y == 0]
    wins = np.full((len(x), counts.shape[1]), np.nan)
    below = np.zeros((1 + len(zeros), counts.shape[1]), counts.dtype)
    for row in np.flatnonzero(np.isfinite(x).all(1)):
        high, low = x[row, y == 1], x[row, y == 0]
        order = low.argsort()
        np.cumsum(zeros[order], 0, out=below[1:])
        under, up_to = (below[low[order].searchsorted(high, side)] for side in ("left", "right"))
        wins[row] = (ones * (under + up_to)).sum(0, float) / 2
    pairs = ones.sum(0, float) * zeros.sum(0, float)
    found = divide(wins, pairs)
    return np.where(pairs > 0, found, found[:, :1])


def interval(draws: np.ndarray) -> np.ndarray:
    """(..., draws) -> (3, ...): the value, and the ends of its percentile interval."""
    value, resampled = draws[..., 0], draws[..., 1:]
    enough = np.isfinite(value) & (np.isfinite(resampled).mean(-1) >= MIN_DEFINED)
    tail = (1 - LEVEL) / 2
    ends = np.nanquantile(np.where(enough[..., None], resampled, 0), [tail, 1 - tail], axis=-1)
    return np.concatenate([value[None], np.where(enough, ends, np.nan)])


def over_folds(values: np.ndarray) -> np.ndarray:
    """(folds,) -> (3,): the mean and its t interval, for controls that store no predictions.

    The folds' probes share their training prompts, so the variance is raised as by Nadeau and
    Bengio (2003).
    """
    values = values[np.isfinite(values)]
    if len(values) < MIN_FOLDS:
        return np.array([known_mean(values, 0), np.nan, np.nan])
    error = values.std(ddof=1) * np.sqrt(1 / len(values) + 1 / (len(values) - 1))
    half = scipy.special.stdtrit(len(values) - 1, (1 + LEVEL) / 2) * error
    return values.mean() + np.array([0, -half, half])


def with_refitting(by_fold: np.ndarray) -> np.ndarray:
    """(..., folds, draws) -> (..., draws): the mean over folds, as if the probes were refitted.

    Resampling predictions holds the probes fixed. Two things widen that. Each prompt also trains
    the other folds' probes, which raises the variance as in `over_folds`. And each fold has a probe
    of its own, so the spread between folds, added with normal multipliers, carries the noise of
    training. The multipliers are the same everywhere, so differences stay paired.
    """
    *_, folds, draws = by_fold.shape
    mean, values = by_fold.mean(-2), by_fold[..., 0]
    if folds < 2:
        return np.concatenate([mean[..., :1], mean[..., 1:] * np.nan], -1)
    value = mean[..., :1]
    multipliers = np.random.default_rng(1).standard_normal((folds, draws))
    multipliers[:, 0] = 0
    between = (values - value) @ multipliers / np.sqrt(folds * (folds - 1))
    return value + np.sqrt(folds / (folds - 1)) * (mean - value) + between


def _sums(features: np.ndarray, groups: Groups) -> np.ndarray:
    rows = features.reshape(-1, features.shape[-1])
    if groups is not None:
        rows = _by_group(rows, groups)
    return (rows @ weights(rows.shape[1])).reshape(*features.shape[:-1], 1 + RESAMPLES)


def _by_group(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(..., prompts) -> (..., groups): the sums."""
    sums = [np.bincount(groups, row) for row in values.reshape(-1, len(groups))]
    return np.reshape(sums, (*values.shape[:-1], groups.max() + 1))


def _standardised(values: np.ndarray) -> np.ndarray:
    """Keeps the sums of squares exact enough, whatever the scorer's range."""
    centred = values - known_mean(values, -1)[..., None]
    return divide(centred, np.sqrt(known_mean(centred**2, -1))[..., None])


def _correlation(*sums: np.ndarray, flat: float) -> np.ndarray:
    """From the sums of 1, x, y, x², y² and xy. A variance under `flat` is rounding error."""
    x, y, xx, yy, xy = (divide(total, sums[0]) for total in sums[1:])
    var_x, var_y = xx - x * x, yy - y * y
    spread = np.sqrt(np.where((var_x > flat) & (var_y > flat), var_x * var_y, np.nan))
    return np.clip((xy - x * y) / spread, -1, 1)
