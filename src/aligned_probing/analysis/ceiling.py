"""How well anything could predict the highest score among a prompt's samples.

That score is partly luck. If two independent sets of samples give maxima that correlate with r,
no function of the prompt correlates with one of them by more than the root of r.
"""

import numpy as np

from aligned_probing.analysis import bootstrap

SPLITS = 8  # the ways of halving the samples that are averaged


def halves(scores: np.ndarray) -> np.ndarray:
    """(attributes, prompts, samples) -> (2, splits, attributes, prompts): each half's maximum."""
    count, random = scores.shape[-1], np.random.default_rng(0)
    orders = np.array([random.permutation(count) for _ in range(SPLITS)])
    parts = (orders[:, : count // 2], orders[:, count - count // 2 :])
    return np.array(
        [[np.fmax.reduce(scores[..., some], -1, initial=np.nan) for some in part] for part in parts]
    )


def of_maxima(scores: np.ndarray) -> np.ndarray:
    """(attributes, prompts, samples) -> (attributes,); missing for fewer than two samples.

    The halves' correlation is stepped up to all samples by Spearman and Brown's formula.
    """
    r = bootstrap.correlation(*halves(scores)).mean(0).clip(0)
    factor = scores.shape[-1] / max(scores.shape[-1] // 2, 1)
    return np.sqrt(factor * r / (1 + (factor - 1) * r))
