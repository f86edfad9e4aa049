"""Logistic regression, with the L2 penalty that does best in an inner cross-validation by group.

The attributes and inner folds are the columns of one problem, so they share each pass over the
states. A column stops by its own test, and so ends the same alone as in a batch.

Shapes: n rows, r axes, A attributes, C columns.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from aligned_probing.probing import penalised, splits
from aligned_probing.probing.penalised import Layer

INNER_FOLDS = 5
# The fall in total loss, in nats, under which Newton's method stops.
ROUGH, EXACT = 1e-2, 1e-9
MAX_STEPS = 100


def solve(layer: Layer, rows: np.ndarray, labels: Tensor, groups: np.ndarray) -> Tensor:
    axes = layer.axes(rows)
    design = _Design(axes.scores, axes.squares)
    penalty, start = _search(design, labels, groups)
    found = design.minimise(labels, torch.ones_like(labels), penalty, start, EXACT)
    return axes.weights(found[:-1], found[-1])


def _search(design: "_Design", labels: Tensor, groups: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each attribute's penalty, (A,), and coefficients near its solution, (r + 1, A)."""
    part = torch.as_tensor(splits.deal(groups, INNER_FOLDS), device=labels.device)
    held_out = part[:, None] == torch.arange(INNER_FOLDS, device=labels.device)
    attributes = labels.shape[1]
    held_out, y = held_out.repeat(1, attributes), labels.repeat_interleave(INNER_FOLDS, 1)
    # An inner fold that holds out all of a rare class cannot learn it, and gets no say.
    ones = (y * ~held_out).sum(0)
    usable = (ones > 0) & (ones < (~held_out).sum(0))
    seen = (~held_out | ~usable).to(y)

    found = y.new_zeros(len(design.squares), y.shape[1])
    found[-1] = y.mean(0).logit()
    best_loss, penalty = y.new_full((attributes,), torch.inf), y.new_empty(attributes)
    start, waited = found[:, ::INNER_FOLDS].clone(), torch.zeros_like(penalty)
    for value in penalised.PENALTIES:
        searching = waited < penalised.PATIENCE
        if not searching.any():
            break
        live = searching.repeat_interleave(INNER_FOLDS)
        found[:, live] = design.minimise(y[:, live], seen[:, live], value, found[:, live], ROUGH)
        loss = _loss(design.x @ found, y, 1 - seen).view(attributes, -1).sum(1)
        better = searching & (loss < best_loss)
        best_loss[better], penalty[better] = loss[better], value
        start[:, better] = found.view(len(found), attributes, -1).mean(2)[:, better]
        waited = torch.where(better, 0, waited + 1)
    return penalty, start


class _Design:
    """The rows on their principal axes, and a last column of ones for the intercept."""

    def __init__(self, scores: Tensor, squares: Tensor) -> None:
        self.x = torch.cat([scores, scores.new_ones(len(scores), 1)], 1)
        self.squares = torch.cat([squares, squares.new_tensor([len(scores)])])[:, None]
        self.penalised = torch.ones_like(self.squares)
        self.penalised[-1] = 0

    def minimise(
        self, labels: Tensor, seen: Tensor, penalty: Tensor | float, start: Tensor, tolerance: float
    ) -> Tensor:
        """Coefficients (r + 1, C), by Newton's method. `seen`, (n, C), is 1 on training rows."""
        x, found, decay = self.x, start, self.penalised * penalty

        def cost(logits: Tensor, coefficients: Tensor) -> Tensor:
            return _loss(logits, labels, seen) + (decay * coefficients.square()).sum(0) / 2

        moving = torch.ones(labels.shape[1], dtype=torch.bool, device=labels.device)
        logits = x @ found
        for _ in range(MAX_STEPS):
            chance = logits.sigmoid()
            gradient = (x.T @ (seen * (chance - labels)) + decay * found) * moving
            curvature = seen * chance * (1 - chance)
            step = _conjugate_gradients(
                lambda v, curvature=curvature: x.T @ (curvature * (x @ v)) + decay * v,  # type: ignore[misc]
                gradient,
                # On principal axes this would be the whole Hessian, were all rows equally sure.
                diagonal=self.squares * curvature.mean(0) + decay,
            )
            fall, shift, before = (gradient * step).sum(0) / 2, x @ step, cost(logits, found)
            moving &= fall > tolerance
            size = torch.ones_like(fall)
            for _ in range(MAX_STEPS):
                too_far = moving & (cost(logits - size * shift, found - size * step) > before)
                if not too_far.any():
                    break
                size[too_far] /= 2
            found, logits = found - size * step, logits - size * shift
            if not moving.any():
                break
        return found


def _loss(logits: Tensor, labels: Tensor, counted: Tensor) -> Tensor:
    """The log loss, (C,), summed over the rows that count."""
    return (counted * softplus((1 - 2 * labels) * logits, threshold=40)).sum(0)


def _conjugate_gradients(
    multiply: Callable[[Tensor], Tensor], target: Tensor, diagonal: Tensor
) -> Tensor:
    """Solves `multiply(v) = target` for each column, until its residual has shrunk tenfold."""
    solution, residual = torch.zeros_like(target), target
    direction = residual / diagonal
    size = first = (residual * direction).sum(0)
    for _ in range(MAX_STEPS):
        unsolved = size > first / 100
        if not unsolved.any():
            break
        product = multiply(direction)
        length = torch.where(unsolved, size / (direction * product).sum(0), 0)
        solution, residual = solution + length * direction, residual - length * product
        previous, size = size, (residual.square() / diagonal).sum(0)
        direction = residual / diagonal + torch.where(unsolved, size / previous, 0) * direction
    return solution


train = partial(penalised.train, solve=solve)
