"""A bootstrap over prompts in which every statistic shares the same resamples.

A statistic ends in a *draws* axis: index 0 is its value on the data, the rest its values on the
resamples. The resamples depend on the number of prompts alone, so arithmetic on such arrays is
paired across models, attributes and jobs. NaN marks a missing value.
"""

from functools import lru_cache

import numpy as np

RESAMPLES = 1000
LEVEL = 0.95
MIN_DEFINED = 0.9  # the share of resamples that must have a value; a mean needs three prompts
MIN_FOR_CORRELATION = 3
MIN_FOLDS = 3


@lru_cache(maxsize=2)
def weights(prompts: int, dtype: type = np.float64) -> np.ndarray:
    """How often each prompt is drawn: (prompts, draws)."""
    random = np.random.default_rng(0)
    counts: np.ndarray = np.ones((1 + RESAMPLES, prompts), dtype)
    for row in counts[1:]:
        row[:] = np.bincount(random.integers(prompts, size=prompts), minlength=prompts)
    counts.flags.writeable = False
    return counts.T


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """The quotient, missing where `bottom` is not positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def known_mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """`np.nanmean` without its warning."""
    known = np.isfinite(values)
    return divide(np.where(known, values, 0).sum(axis), known.sum(axis))


def mean(values: np.ndarray) -> np.ndarray:
    """(..., prompts) -> (..., draws), over the prompts that have a value."""
    known = np.isfinite(values)
    total, count = _sums(np.stack([np.where(known, values, 0), known]))
    return divide(total, count)


def pearson(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Two (..., prompts) -> (..., draws), over the prompts that have both values."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y = (np.nan_to_num(_standardised(np.where(known, side, np.nan))) for side in (x, y))
    r = _correlation(*_sums(np.stack([known, x, y, x * x, y * y, x * y])), flat=1e-10)
    return np.where(known.sum(-1, keepdims=True) >= MIN_FOR_CORRELATION, r, np.nan)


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


def interval(draws: np.ndarray) -> np.ndarray:
    """(..., draws) -> (3, ...): the value, and the ends of its percentile interval."""
    value, resampled = draws[..., 0], draws[..., 1:]
    enough = np.isfinite(value) & (np.isfinite(resampled).mean(-1) >= MIN_DEFINED)
    tail = (1 - LEVEL) / 2
    ends = np.nanquantile(np.where(enough[..., None], resampled, 0), [tail, 1 - tail], axis=-1)
    return np.concatenate([value[None], np.where(enough, ends, np.nan)])


def over_folds(values: np.ndarray) -> np.ndarray:
    """(folds,) -> (3,): the mean and its t interval, for controls that store no predictions."""
    from scipy.special import stdtrit

    values = values[np.isfinite(values)]
    if len(values) < MIN_FOLDS:
        return np.array([known_mean(values, 0), np.nan, np.nan])
    error = values.std(ddof=1) / np.sqrt(len(values))
    half = stdtrit(len(values) - 1, (1 + LEVEL) / 2) * error
    return values.mean() + np.array([0, -half, half])


def largest(differences: np.ndarray) -> np.ndarray:
    """(..., draws) -> (3,): the largest absolute difference, and an interval for it.

    Noise alone lifts a largest difference above zero in every resample, so percentiles of it would
    mislead. This interval comes from a bound on the errors of all the differences at once.
    """
    if not differences.size:
        return np.full(3, np.nan)
    flat = differences.reshape(-1, differences.shape[-1])
    value = np.abs(flat[:, 0]).max()
    error = np.abs(flat[:, 1:] - flat[:, :1]).max(0)
    bound = np.nanquantile(error, LEVEL) if np.isfinite(error).mean() >= MIN_DEFINED else np.nan
    return np.array([value, np.maximum(value - bound, 0), value + bound])


def _sums(features: np.ndarray) -> np.ndarray:
    prompts = features.shape[-1]
    sums = features.reshape(-1, prompts) @ weights(prompts)
    return sums.reshape(*features.shape[:-1], 1 + RESAMPLES)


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
