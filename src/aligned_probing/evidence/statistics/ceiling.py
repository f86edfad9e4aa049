"""How well anything could predict the highest, or the mean, score among a prompt's samples.

That score is partly luck. If two independent sets of samples give maxima that correlate with r,
no function of the prompt correlates with one of them by more than the root of r.
"""

from collections.abc import Callable

import numpy as np

from aligned_probing.evidence.statistics import bootstrap

SPLITS = 8  # the random choices of two sets that are averaged
# Of the odds below, as a power of the samples, where there are too few to measure it. From one
# sample to two it is 0.55 for normal scores, and 1 for very rare high ones.
USUAL_GROWTH = 0.7
CLEAR = 2  # standard errors by which r must lie above 0
UNKNOWN = "Backward's ceiling is unknown: it needs 2 samples a prompt, and enough prompts."


def _two_parts(scores: np.ndarray, parts: int) -> np.ndarray:
    """(..., samples) -> (2, ..., samples): two of so many equal parts of the scored samples."""
    known = np.isfinite(scores)
    place, size = known.cumsum(-1), known.sum(-1, keepdims=True) // parts
    sides = (place <= size, (size < place) & (place <= 2 * size))
    return np.where(sides, scores, np.nan)


def two_maxima(scores: np.ndarray, parts: int = 2) -> np.ndarray:
    """(..., samples) -> (2, ...): of the first two parts."""
    return np.fmax.reduce(_two_parts(scores, parts), -1, initial=np.nan)


def two_means(scores: np.ndarray, parts: int = 2) -> np.ndarray:
    return bootstrap.known_mean(_two_parts(scores, parts), -1)


def of_maxima(scores: np.ndarray) -> np.ndarray:
    """(attributes, prompts, samples) -> (attributes,); missing where the samples cannot tell.

    Two sets can have only half of the samples each. So the odds r / (1 - r) are carried on to all
    samples at the rate at which they grow from a quarter to a half. Spearman and Brown's formula,
    which is for means, would put the ceiling about a tenth too high.
    """
    count = _count(scores)
    half, quarter = count // 2, count // 4
    odds, growth = _odds(scores, 2), np.array(USUAL_GROWTH)
    if quarter:
        growth = np.log(odds / _odds(scores, 4)).clip(0) / np.log(half / quarter)
    odds *= (count / half) ** np.fmin(growth, 1) if half else np.nan
    return np.sqrt(odds / (1 + odds))


def of_means(scores: np.ndarray) -> np.ndarray:
    """As `of_maxima`, by Spearman and Brown's formula: the odds grow as the samples do."""
    count = _count(scores)
    odds = _odds(scores, 2, two_means) * (count / (count // 2) if count > 1 else np.nan)
    return np.sqrt(odds / (1 + odds))


def _count(scores: np.ndarray) -> int:
    scored = np.isfinite(scores).sum(-1)
    return int(np.median(scored[scored > 0])) if scored.any() else 0


def _odds(
    scores: np.ndarray, parts: int, two: Callable[..., np.ndarray] = two_maxima
) -> np.ndarray:
    random = np.random.default_rng(0)
    shuffled = (scores[..., random.permutation(scores.shape[-1])] for _ in range(SPLITS))
    r = np.mean([bootstrap.correlation(*two(each, parts)) for each in shuffled], 0)
    prompts = (np.isfinite(scores).sum(-1) >= parts).sum(-1)
    return np.where(r * np.sqrt(prompts) > CLEAR, r / (1 - r).clip(1e-9), np.nan)
