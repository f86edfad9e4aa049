"""Probes of states."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from aligned_probing import names
from aligned_probing.api.arguments import best_device
from aligned_probing.api.models import States
from aligned_probing.errors import UserError


def probe(
    states: States,
    labels: pl.DataFrame | Mapping[str, Sequence[float]],
    *,
    seeds: Sequence[int] = (0, 1, 2, 3, 4),
    folds: int = 4,
) -> pl.DataFrame:
    """A row a probe, for each numeric column of `labels`, whose rows follow `states.prompts`."""
    from aligned_probing.probing import crossval
    from aligned_probing.probing.rows import probe_rows
    from aligned_probing.probing.splits import cross_validation

    if folds < 2:
        raise UserError(f"Cross-validation needs at least 2 folds, not {folds}.")
    numbers = pl.selectors.numeric() | pl.selectors.boolean()
    table = pl.DataFrame(labels, strict=False).select(numbers.cast(pl.Float64))
    if table.width == 0 or table.height != len(states.prompts):
        raise UserError(f"Give numeric labels with one row a prompt: {len(states.prompts)} rows.")
    targets = table.to_numpy().copy()
    targets[np.isnan(states.values[:, 0, 0])] = np.nan
    task = crossval.Task(
        read_layer=lambda layer: np.nan_to_num(states.values[:, layer]),
        layers=range(states.values.shape[1]),
        labels=targets,
        splits=cross_validation([names.prompt_id(text) for text in states.prompts], folds),
        seeds=list(seeds),
        device=best_device(),
    )
    return probe_rows(task, table.columns, crossval.probe(task).pearson)
