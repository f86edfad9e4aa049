"""Probe results as a table, a row a probe."""

import itertools
from collections.abc import Sequence

import numpy as np
import polars as pl

from aligned_probing.probing.crossval import Task


def probe_rows(
    task: Task, attributes: Sequence[str], values: np.ndarray, column: str = "pearson"
) -> pl.DataFrame:
    """A row for each of `values`, (seeds, layers, attributes, folds), held in `column`."""
    tested = [
        [labels[split.test][np.isfinite(labels[split.test])] for split in task.splits]
        for labels in task.labels.T
    ]
    counts = [[len(part) for part in parts] for parts in tested]
    spreads = [
        [part.std(ddof=1) if len(part) > 1 else np.nan for part in parts] for parts in tested
    ]
    cells = itertools.product(task.seeds, task.layers, attributes, range(len(task.splits)))
    schema = {"seed": pl.Int64, "layer": pl.Int64, "attribute": pl.String, "fold": pl.Int64}
    return pl.DataFrame(list(cells), schema, orient="row").select(
        "layer",
        "attribute",
        "seed",
        "fold",
        pl.Series(column, values.reshape(-1)).fill_nan(None),
        pl.Series("n_test", np.broadcast_to(counts, values.shape).reshape(-1)),
        pl.Series("label_sd", np.broadcast_to(spreads, values.shape).reshape(-1)).fill_nan(None),
    )
