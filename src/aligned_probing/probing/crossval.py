"""Cross-validates any kind of probe.

Shapes: R rows, L layers, A attributes, S seeds (1 for a kind that has none), F folds.
"""

import importlib
from dataclasses import dataclass

import numpy as np

from aligned_probing.probing import kinds, metrics
from aligned_probing.probing.task import Task, Trainer


@dataclass(frozen=True)
class Outcome:
    """NaN stands for a probe with too few labels, or with labels that don't vary."""

    predicted: np.ndarray  # (S, L, A, R), out of fold, in the labels' own units
    pearson: np.ndarray  # (S, L, A, F)


def trainer(kind: str) -> Trainer:
    """It is imported only now, as it needs torch."""
    return importlib.import_module(f"{__package__}.{kinds.named(kind).name}").train


def probe(task: Task, train: Trainer | None = None) -> Outcome:
    """Cross-validate the task's kind of probe, or one that `train` fits in its place."""
    kind = kinds.named(task.kind)
    rows, attributes = task.labels.shape
    shape = (len(task.trained_seeds), len(task.layers), attributes)
    predicted = np.full((*shape, rows), np.nan, np.float32)
    pearson = np.full((*shape, len(task.splits)), np.nan)
    for trained in (train or trainer(task.kind))(task.testable()):
        values, split = kind.predictions(trained.outputs), trained.split
        predicted[trained.seed, trained.block][:, :, split.test] = values
        pearson[trained.seed, trained.block, :, split.fold] = metrics.on_rows(
            metrics.pearson, values, task.labels[split.test], slice(None)
        )
    return Outcome(predicted, pearson)
