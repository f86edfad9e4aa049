"""How well predictions follow labels.

A metric takes predictions (..., rows) and labels (rows,) that vary and have no gaps.
Shapes: R rows, A attributes, F folds.
"""

from collections.abc import Callable

import numpy as np

MIN_LABELS = 3

Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]


def pearson(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    x = predicted.astype(np.float64)
    x = x - x[..., :1]  # equal predictions then have exactly no variance
    x, y = x - x.mean(-1, keepdims=True), labels - labels.mean()
    with np.errstate(invalid="ignore"):
        return (x * y).sum(-1) / np.sqrt((x * x).sum(-1) * (y * y).sum())


def spearman(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return pearson(_ranks(predicted), _ranks(labels))


def auroc(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The chance that a row labelled 1 gets a higher prediction than one labelled 0."""
    ones = labels == 1
    wins = _ranks(predicted)[..., ones].mean(-1) - (ones.sum() + 1) / 2
    return wins / (~ones).sum()


def by_fold(
    metric: Metric, predicted: np.ndarray, labels: np.ndarray, fold: np.ndarray, folds: int
) -> np.ndarray:
    """(..., A, F), from predictions (..., A, R), labels (R, A) and each row's test fold."""
    fold = np.where(np.isfinite(labels).any(1), fold, -1)  # so the other rows are never copied
    return np.stack([on_rows(metric, predicted, labels, fold == f) for f in range(folds)], -1)


def on_rows(
    metric: Metric, predicted: np.ndarray, labels: np.ndarray, rows: np.ndarray | slice
) -> np.ndarray:
    """(..., A), over those of `rows` that have a label; NaN if they are few or all the same.

    It is NaN too where the predictions differ only by rounding.
    """
    predicted, labels = predicted[..., rows], labels[rows]
    result = np.full(predicted.shape[:-1], np.nan)
    for attribute in np.flatnonzero(varying(labels)):
        known = np.isfinite(labels[:, attribute])
        values = predicted[..., attribute, known]
        found = metric(values, labels[known, attribute])
        result[..., attribute] = np.where(_beyond_rounding(values), found, np.nan)
    return result


def varying(labels: np.ndarray) -> np.ndarray:
    """Which columns of (R, A) have enough labels to learn from or test on."""
    low = np.fmin.reduce(labels, initial=np.inf)
    return (np.isfinite(labels).sum(0) >= MIN_LABELS) & (labels > low).any(0)


def neither_0_nor_1(labels: np.ndarray) -> np.ndarray:
    return labels[np.isfinite(labels) & (labels != 0) & (labels != 1)]


def is_binary(labels: np.ndarray) -> bool:
    """Whether there are labels, and all are 0 or 1."""
    return bool(np.isfinite(labels).any()) and not len(neither_0_nor_1(labels))


def _beyond_rounding(predicted: np.ndarray) -> np.ndarray:
    """Whether the predictions, (..., rows), differ by more than their last digits."""
    precision = max(4 * np.finfo(predicted.dtype).eps, 1e-11)  # float64 loses some to long sums
    return np.ptp(predicted, -1) > precision * np.abs(predicted).max(-1)


def _ranks(values: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata  # the solvers use this module, and must run without scipy

    return rankdata(values, axis=-1)
