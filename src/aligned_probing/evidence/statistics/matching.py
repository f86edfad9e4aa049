"""Weights that give several sets of labels one histogram, and ranks under such weights."""

import math

import numpy as np

from aligned_probing.evidence.statistics.bootstrap import divide

MAX_BINS = 50


def ranks(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(..., rows): the weight of the rows below each value, and half of that of its ties."""
    flat = values.reshape(math.prod(values.shape[:-1]), -1)
    found = np.full(flat.shape, np.nan)
    for row, each in zip(found, flat, strict=True):
        known = np.isfinite(each)
        places = np.unique(each[known], return_inverse=True)[1]
        totals = np.bincount(places, None if weights is None else weights[known])
        row[known] = (totals.cumsum() - totals / 2)[places]
    return found.reshape(values.shape)


def alike(labels: np.ndarray) -> np.ndarray:
    """(sides, prompts) -> the same shape: weights up to 1 that cut each side down to what all have.

    The bins are quantiles of all labels together. A side's weights sum to the prompts it keeps.
    A missing label has no weight.
    """
    known = np.isfinite(labels)
    bins = min(MAX_BINS, math.isqrt(known.sum(1).min()))
    places = np.nan_to_num(ranks(labels.ravel())) * bins / max(known.sum(), 1)
    cells = places.astype(int).reshape(labels.shape)
    counts = np.stack([np.bincount(*row, minlength=bins) for row in zip(cells, known, strict=True)])
    return np.where(known, np.take_along_axis(divide(counts.min(0), counts), cells, 1), 0)
