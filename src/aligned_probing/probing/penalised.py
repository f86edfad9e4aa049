"""What ridge and logistic probes share: standardised states, turned to their principal axes.

In those axes one decomposition serves every penalty, and every attribute that lacks the same
labels. All of it is in float64, as the decomposition squares the states' condition number.

Shapes: R rows, n of them to train on, D features, r axes, A attributes.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base.progress import Progress
from aligned_probing.probing import metrics
from aligned_probing.probing.splits import Split
from aligned_probing.probing.task import Task, Trained

# Strongest first, so that of two that do equally well the simpler probe wins.
PENALTIES = [10.0 ** (power / 2) for power in range(12, -3, -1)]
PATIENCE = 2  # a search that must fit each penalty tries so many past the best so far


@dataclass(frozen=True)
class Axes:
    """Training rows on their principal axes: `scores.T @ scores` is `diag(squares)`."""

    scores: Tensor  # (n, r)
    squares: Tensor  # (r,)
    standardised: Tensor  # (n, D)
    centre: Tensor  # (D,)
    factor: Tensor  # (D,): one over the standard deviation, and 0 for a constant feature

    def weights(self, coefficients: Tensor, intercept: Tensor) -> Tensor:
        """(D + 1, A) on the states as they are, with the bias last, from (r, A) and (A,)."""
        by_row = self.scores @ (coefficients / self.squares[:, None])
        slopes = self.factor[:, None] * (self.standardised.T @ by_row)
        return torch.cat([slopes, (intercept - self.centre @ slopes)[None]])


class Layer:
    def __init__(self, states: np.ndarray, device: str) -> None:
        self.states = torch.from_numpy(states.astype(np.float64)).to(device)
        # A shift changes no result, and keeps large means from cancelling in the products.
        self.shift = self.states.mean(0)
        self.states -= self.shift

    def axes(self, rows: np.ndarray) -> Axes:
        z = take(self.states, rows)
        varies = z.amax(0) > z.amin(0)
        mean = z.mean(0)
        z -= mean
        factor = torch.where(varies, z.square().mean(0).rsqrt(), 0)
        z *= factor
        wide = len(z) < z.shape[1]  # then the rows' products with each other are the smaller matrix
        if wide:
            products = z @ z.T
        elif 2 * len(z) < len(self.states):
            products = z.T @ z
        else:
            others = take(self.states, np.setdiff1d(np.arange(len(self.states)), rows))
            products = self._products.addmm(others.T, others, alpha=-1)
            products.addr_(mean, mean, alpha=-len(z)).mul_(factor).mul_(factor[:, None])
        squares, vectors = torch.linalg.eigh(products)
        rounding = int((squares <= 1e-12 * squares[-1]).sum())
        squares, vectors = squares[rounding:], vectors[:, rounding:]
        scores = vectors * squares.sqrt() if wide else z @ vectors
        return Axes(scores, squares, z, mean + self.shift, factor)

    def outputs(self, weights: Tensor, rows: np.ndarray) -> Tensor:
        """(rows, A), from weights (D + 1, A)."""
        return take(self.states, rows) @ weights[:-1] + (self.shift @ weights[:-1] + weights[-1])

    @cached_property
    def _products(self) -> Tensor:
        """Of all rows, once a layer. Each fold subtracts the rows that it does not train on."""
        return self.states.T @ self.states


def take(matrix: Tensor, rows: np.ndarray) -> Tensor:
    """`matrix[rows]`, which torch would copy number by number."""
    return matrix.index_select(0, torch.as_tensor(rows, device=matrix.device))


# (layer, rows to train on, their labels (n, A), their groups) -> weights (D + 1, A)
Solver = Callable[[Layer, np.ndarray, Tensor, np.ndarray], Tensor]


def train(task: Task, solve: Solver) -> Iterator[Trained]:
    """Fit on the train and dev parts together; the solver holds out what it needs."""
    labels = torch.as_tensor(task.labels, dtype=torch.float64, device=task.device)
    by_split = [list(problems(task.labels, split)) for split in task.splits]
    progress = Progress(len(task.layers) * len(task.splits), "layers and folds")
    for index, number in enumerate(task.layers):
        layer = Layer(task.read_layer(number), task.device)
        for split, of_split in zip(task.splits, by_split, strict=True):
            weights = labels.new_full((len(layer.shift) + 1, labels.shape[1]), torch.nan)
            for rows, columns, groups in of_split:
                weights[:, columns] = solve(layer, rows, labels[rows][:, columns], groups)
            outputs = layer.outputs(weights, split.test)
            parts = (part.T[None].cpu().numpy() for part in (weights, outputs))
            yield Trained(0, slice(index, index + 1), split, *parts)
            progress.advance()
        del layer  # or two layers would be in memory at once


def problems(
    labels: np.ndarray, split: Split
) -> Iterator[tuple[np.ndarray, list[int], np.ndarray]]:
    """Rows to train on, the attributes that have labels on just those, and the rows' groups."""
    rows = np.concatenate([split.train, split.dev])
    known = np.isfinite(labels[rows])
    alike: dict[bytes, list[int]] = {}
    for attribute in np.flatnonzero(metrics.varying(labels[rows])).tolist():
        alike.setdefault(known[:, attribute].tobytes(), []).append(attribute)
    for columns in alike.values():
        own = rows[known[:, columns[0]]]
        # Holding out the only group would leave nothing to choose the penalty with.
        yield own, columns, split.groups[own] if np.ptp(split.groups[own]) else np.arange(len(own))
