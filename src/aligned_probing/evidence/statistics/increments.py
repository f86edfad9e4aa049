"""What a probe's predictions add to those of baselines, from out-of-fold predictions alone.

The increment is the multiple correlation of the label with the baselines and the probe, minus that
with the baselines alone. Shapes: S seeds, L layers, A attributes, R prompts, B baselines.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing.evidence.statistics import bootstrap, curves

NEGLIGIBLE = 1e-4  # of a prediction's spread; what is left below it is rounding


class Increment(NamedTuple):
    """Each is (L, A, draws), and missing for an attribute that no fold can test."""

    baseline: np.ndarray  # the strength of the baselines together
    added: np.ndarray


def resampled(
    predicted: np.ndarray,
    baselines: Sequence[np.ndarray],
    labels: np.ndarray,
    fold: np.ndarray,
    counted: np.ndarray,
    groups: bootstrap.Groups = None,
    weights: np.ndarray | None = None,
) -> Increment:
    """As `curves.resampled`. A baseline is (L, A, R), or (1, A, R) if it has no layers."""
    others = np.stack([np.broadcast_to(each, predicted.shape[1:]) for each in baselines], -1)
    labels = np.where(np.isfinite(others).any(0).all(-1), labels, np.nan)
    counted = counted.copy()
    # Least squares under weights is the plain kind, on rows that are scaled by their roots.
    roots = np.sqrt(np.ones(labels.shape) if weights is None else weights, dtype=float)
    labels = np.where(roots > 0, labels, np.nan)
    joint, rest = np.zeros((1, *predicted.shape[1:]), np.float32), np.zeros_like(predicted)
    for attribute, (y, root) in enumerate(zip(labels, roots[..., None], strict=True)):
        parts = [np.flatnonzero((fold == f) & np.isfinite(y)) for f in range(counted.shape[1])]
        counted[attribute] &= [len(rows) > len(baselines) + 2 for rows in parts]
        if not (parts := [parts[f] for f in np.flatnonzero(counted[attribute])]):
            continue
        known = [_standardised(others[:, attribute, rows], root[rows]) for rows in parts]
        for rows, x in zip(parts, known, strict=True):
            own = _standardised(predicted[:, :, attribute, rows].transpose(1, 2, 0), root[rows])
            left = own - _fitted(x, own)
            left *= left.std(1, keepdims=True) > NEGLIGIBLE
            rest[:, :, attribute, rows] = (left / root[rows]).transpose(2, 0, 1)
        # One weight a baseline for all folds, since weights that see the labels flatter them.
        target = np.concatenate([_standardised(y[None, p, None], root[p]) for p in parts], 1)
        rows, best = np.concatenate(parts), _fitted(np.concatenate(known, 1), target)
        joint[0][:, attribute, rows] = (best / root[rows])[..., 0]
    before, new = (
        curves.resampled(x, labels, fold, counted, groups, weights=weights) for x in (joint, rest)
    )
    new[(rest == 0).all((0, 3))] = 0  # the probe only repeats the baselines
    before[(joint == 0).all((0, 3)) & counted.any(1)] = 0  # no baseline varies
    # With its sign, so that chance does not always add.
    return Increment(before, np.sign(new) * (np.hypot(before, new) - np.abs(before)))


def carried(gain: np.ndarray, loss: np.ndarray) -> np.ndarray:
    """(draws,): what the prompt leaves in its continuation's states. Both are (L, A, draws).

    `gain` is their increment over the continuation's text. Two noisy readings of one text add to
    each other, so it counts only up to `loss`, the strength that goes when the prompt does.
    """
    return np.minimum(curves.level(gain.mean(1)), curves.level(loss.mean(1)))


def most_carried(
    own: np.ndarray,
    alone: np.ndarray,
    text: Callable[[int], np.ndarray],
    labels: np.ndarray,
    fold: np.ndarray,
) -> tuple[int, float] | None:
    """The label with the highest `carried`, and that value; None if no label has one.

    The states with the prompt and without it predict (1, L, A, R), and `text` (1, 1, R) for one
    label. That is slow to fit, so it is asked only for labels whose loss lets them win.
    """
    folds = range(fold.max() + 1)
    counted = np.array(
        [[len(set(y[(fold == f) & np.isfinite(y)])) > 1 for f in folds] for y in labels]
    )
    loss = np.subtract(*(curves.resampled(x, labels, fold, counted) for x in (own, alone)))
    most, found = curves.level(loss)[:, 0], dict[int, float]()
    for a in np.argsort(-most).tolist():
        if not most[a] > max(found.values(), default=-np.inf):
            break
        others = [alone[0][:, [a]], text(a)]
        gain = resampled(own[:, :, [a]], others, labels[[a]], fold, counted[[a]]).added
        if np.isfinite(value := carried(gain, loss[:, [a]])[0]):
            found[a] = float(value)
    return max(found.items(), key=lambda item: item[1], default=None)


def _standardised(values: np.ndarray, root: np.ndarray) -> np.ndarray:
    """(L, R, columns) along R, times the weights' `root` (R, 1). A constant column becomes 0."""
    centred = values - values[:, :1].astype(float)  # or rounding would give a constant a spread
    centred = (centred - np.average(centred, 1, root[:, 0] ** 2, keepdims=True)) * root
    spread = np.sqrt((centred**2).sum(1, keepdims=True) / (root**2).sum())
    return centred / np.where(spread > 0, spread, 1)


def _fitted(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Least squares of y (L, R, columns) on x (L, R, B). A layer with a gap stays one."""
    across = x.transpose(0, 2, 1)
    return x @ (np.linalg.pinv(np.nan_to_num(across @ x), 1e-10, hermitian=True) @ (across @ y))
