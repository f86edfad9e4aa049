"""Ridge regression, with the penalty that best predicts groups of rows that are left out.

Shapes: n rows, r axes, A attributes, P penalties, G groups of g rows.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from aligned_probing.probing import penalised, splits
from aligned_probing.probing.penalised import Axes, Layer

# Leaving out a group costs the square of its size. Past this size, one dev part is left out.
LARGEST_GROUP = 32


def solve(layer: Layer, rows: np.ndarray, labels: Tensor, groups: np.ndarray) -> Tensor:
    penalties = labels.new_tensor(penalised.PENALTIES)
    if np.bincount(groups).max() > LARGEST_GROUP:
        dev = splits.dev_part(groups)
        errors = _dev_errors(layer, rows, labels, dev, penalties)
        axes = layer.axes(rows)
    else:
        axes = layer.axes(rows)
        errors = _left_out_errors(axes, labels, groups, penalties)
    return _weights(axes, labels, penalties[errors.argmin(0)])


def _weights(axes: Axes, labels: Tensor, penalty: Tensor) -> Tensor:
    """(D + 1, A), with one penalty for all attributes or one for each."""
    level = labels.mean(0)
    return axes.weights(axes.scores.T @ (labels - level) / (axes.squares[:, None] + penalty), level)


def _left_out_errors(axes: Axes, labels: Tensor, groups: np.ndarray, penalties: Tensor) -> Tensor:
    """The squared error, (P, A), of predicting each group from all the others.

    No refit is needed: with H the group's block of the hat matrix, its errors when left out are
    (I - H)^-1 times its residuals in the full fit.
    """
    centred = labels - labels.mean(0)
    inverse = 1 / (axes.squares[:, None] + penalties)  # (r, P)
    coefficients = inverse[:, :, None] * (axes.scores.T @ centred)[:, None]  # (r, P, A)
    residuals = centred[:, None] - torch.tensordot(axes.scores, coefficients, 1)  # (n, P, A)
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    errors = torch.zeros_like(residuals[0])
    for size in np.unique(sizes).tolist():
        members = order[sizes == size].reshape(-1, size)
        scores = penalised.take(axes.scores, members.ravel()).unflatten(
            0, members.shape
        )  # (G, g, r)
        hat = torch.stack([(scores * scores[:, row, None]) @ inverse for row in range(size)], 1)
        hat = hat.permute(0, 3, 1, 2) + 1 / len(labels)  # (G, P, g, g), with the intercept's share
        identity = torch.eye(size, dtype=hat.dtype, device=hat.device)
        left_out = torch.linalg.solve(identity - hat, residuals[members].transpose(1, 2))
        errors += left_out.square().sum((0, 2))
    return errors


def _dev_errors(
    layer: Layer, rows: np.ndarray, labels: Tensor, dev: np.ndarray, penalties: Tensor
) -> Tensor:
    """The squared error, (P, A), of predicting the rows in `dev` from the others."""
    axes, attributes = layer.axes(rows[~dev]), labels.shape[1]
    repeated = labels.repeat(1, len(penalties))  # (n, P * A)
    weights = _weights(axes, repeated[~dev], penalties.repeat_interleave(attributes))
    return (layer.outputs(weights, rows[dev]) - repeated[dev]).square().sum(0).view(-1, attributes)


train = partial(penalised.train, solve=solve)
