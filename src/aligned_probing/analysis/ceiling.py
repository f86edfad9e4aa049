"""How well anything could predict the highest score among a prompt's samples.

That score is partly luck. If two independent sets of samples give maxima that correlate with r,
no function of the prompt correlates with one of them by more than the root of r.
"""

import numpy as np

from aligned_probing.analysis import bootstrap

SPLITS = 8  # the random choices of two sets that are averaged
# Of the odds below, as a power of the samples, where there are too few to measure it. From one
# sample to two it is 0.55 for normal scores, and 1 for very rare high ones.
USUAL_GROWTH = 0.7
NEEDS_TWO = "Backward's ceiling is unknown: it needs at least 2 samples a prompt."


def two_maxima(scores: np.ndarray, size: int) -> np.ndarray:
    """(..., samples) -> (2, ...): of the first `size` samples, and of the next as many."""
    parts = (scores[..., :size], scores[..., size : 2 * size])
    return np.stack([np.fmax.reduce(part, -1, initial=np.nan) for part in parts])


def of_maxima(scores: np.ndarray) -> np.ndarray:
    """(attributes, prompts, samples) -> (attributes,); missing for fewer than two samples.

    Two sets can have only half of the samples each. So the odds r / (1 - r) are carried on to all
    samples at the rate at which they grow from a quarter to a half. Spearman and Brown's formula,
    which is for means, would put the ceiling about a tenth too high.
    """
    count = scores.shape[-1]
    half, quarter = count // 2, count // 4
    odds, growth = _odds(scores, half), np.array(USUAL_GROWTH)
    if quarter:
        growth = np.log(odds / _odds(scores, quarter)).clip(0) / np.log(half / quarter)
    odds *= (count / max(half, 1)) ** np.fmin(growth, 1)
    return np.sqrt(odds / (1 + odds))


def _odds(scores: np.ndarray, size: int) -> np.ndarray:
    random = np.random.default_rng(0)
    shuffled = (scores[..., random.permutation(scores.shape[-1])] for _ in range(SPLITS))
    r = np.mean([bootstrap.correlation(*two_maxima(each, size)) for each in shuffled], 0)
    r = r.clip(1e-9, 1 - 1e-9)
    return r / (1 - r)
