"""Probe results as a table, a row a probe.

Shapes: R rows, L layers, A attributes, S seeds, F folds.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from aligned_probing.probing import metrics


def rank_metrics(
    predicted: np.ndarray, labels: np.ndarray, fold: np.ndarray, folds: int
) -> dict[str, np.ndarray]:
    """`spearman`, and `auroc` if any labels are 0/1; each (S, L, A, F), from (S, L, A, R)."""
    found = {"spearman": metrics.by_fold(metrics.spearman, predicted, labels, fold, folds)}
    if any(binary := list(map(metrics.is_binary, labels.T))):
        labels = np.where(binary, labels, np.nan)
        found["auroc"] = metrics.by_fold(metrics.auroc, predicted, labels, fold, folds)
    return found


def probe_rows(
    values: Mapping[str, np.ndarray],
    seeds: Sequence[int | None],
    layers: Sequence[int | None],
    attributes: Sequence[str],
    labels: np.ndarray,
    fold: np.ndarray,
) -> pl.DataFrame:
    """A column for each of `values`, (S, L, A, F). `labels` is (R, A), and `fold` is (R,)."""
    name, first = next(iter(values.items()))
    folds = range(first.shape[-1])
    tested = [[column[(fold == f) & np.isfinite(column)] for f in folds] for column in labels.T]
    counts = [[len(part) for part in parts] for parts in tested]
    spreads = [
        [part.std(ddof=1) if len(part) > 1 else np.nan for part in parts] for parts in tested
    ]
    # Metrics after the first come last, so that the other columns keep their places.
    columns = {name: first, "n_test": np.array(counts), "label_sd": np.array(spreads), **values}
    cells = itertools.product(seeds, layers, attributes, folds)
    schema = {"seed": pl.Int64, "layer": pl.Int64, "attribute": pl.String, "fold": pl.Int64}
    return pl.DataFrame(list(cells), schema, orient="row").select(
        "layer",
        "attribute",
        "seed",
        "fold",
        *(
            pl.Series(name, np.broadcast_to(column, first.shape).reshape(-1), nan_to_null=True)
            for name, column in columns.items()
        ),
    )
