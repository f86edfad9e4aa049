"""Probes of states: cross-validated to measure them, or fitted to keep them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing.api.labels import Groups, Labels, LabelTable, matched
from aligned_probing.api.models import States
from aligned_probing.base import conversations, names
from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices
from aligned_probing.probing import fitted, kinds, near_copies, recall, splits
from aligned_probing.probing.rows import probe_rows, rank_metrics
from aligned_probing.workflow import migrate

if TYPE_CHECKING:
    from aligned_probing.probing.task import Task


def load_probe(path: Path | str) -> fitted.Probe:
    """A probe that `Probe.save` or the workflow wrote."""
    found = fitted.read_probe(path)
    return replace(found, side=found.side or migrate.probe_side(path))


def probe(
    states: States,
    labels: LabelTable,
    *,
    kind: str = kinds.DEFAULT,
    groups: Groups = None,
    seeds: Sequence[int] = (0, 1, 2, 3, 4),
    folds: int = 4,
    group_near_copies: bool = True,
) -> pl.DataFrame:
    """A row a probe, for each numeric column of `labels`.

    `labels` is matched to the states by its `prompt` column, or else follows `states.prompts`.
    `groups` is a value a prompt, or a column's name; prompts with the same value share a fold.
    So do prompts that are near-copies of each other.
    """
    from aligned_probing.probing import crossval

    if folds < 2:
        raise UserError(f"Cross-validation needs at least 2 folds, not {folds}.")
    given = matched(states.prompts, labels, groups)
    ids, together = _related(states, given, group_near_copies, tested=True)
    parts = splits.cross_validation(ids, folds, together)
    task, fold = _task(states, given, kind, parts, seeds), splits.fold_of(parts)
    outcome = crossval.probe(task)
    values = {"pearson": outcome.pearson} | rank_metrics(
        outcome.predicted, task.labels, fold, folds
    )
    return probe_rows(values, task.trained_seeds, task.layers, given.attributes, task.labels, fold)


def fit(
    states: States,
    labels: LabelTable,
    *,
    kind: str = kinds.DEFAULT,
    groups: Groups = None,
    seed: int = 0,
    scorer: str | None = None,
    group_near_copies: bool = True,
) -> fitted.Probe:
    """Probes for all layers and attributes, fitted on all rows. `scorer` is only recorded."""
    given = matched(states.prompts, labels, groups)
    split = splits.without_test(*_related(states, given, group_near_copies))
    task = _task(states, given, kind, [split], [seed])
    weights, shifts = fitted.fit(task)
    return fitted.Probe(
        weights,
        shifts,
        given.attributes,
        kind,
        states.pooling,
        states.model,
        states.revision,
        scorer,
        states.source,
        states.template,
        states.system,
        states.thinking,
        states.side,
    )


def _related(
    states: States, labels: Labels, group_near_copies: bool, tested: bool = False
) -> tuple[list[str], Sequence[object] | None]:
    """The prompts' ids, and their groups if any are named or found."""
    columns = map(conversations.to_columns, states.prompts)
    rows = [(names.prompt_id(*pair), *pair) for pair in columns]
    table = pl.DataFrame(rows, dict.fromkeys(("prompt_id", "text", "messages"), str), orient="row")
    if labels.groups is not None:
        named = [None if group is None else str(group) for group in labels.groups]
        table = table.with_columns(group=pl.Series(named, dtype=pl.String))
    if group_near_copies:
        table = near_copies.grouped(table)
        if tested:
            recall.require_none(table, labels.values, named=labels.groups is not None)
    return table["prompt_id"].to_list(), table["group"].to_list() if "group" in table else None


def _task(
    states: States, labels: Labels, kind: str, parts: list[splits.Split], seeds: Sequence[int]
) -> Task:
    from aligned_probing.probing.task import Task

    if states.values.ndim != 3 or len(states.values) != len(states.prompts):
        raise UserError(
            f"The states of {len(states.prompts)} prompts have the shape {states.values.shape}. "
            "It must be (prompts, layers, width)."
        )
    absent = np.isnan(states.values[:, 0, 0])

    def read_layer(layer: int) -> np.ndarray:
        values = np.where(absent[:, None], 0, states.values[:, layer])
        if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
            raise UserError(
                f"The state of {states.prompts[broken[0]]!r:.60} is not finite at layer {layer}. "
                "Set all its layers to NaN to leave it out."
            )
        return values

    layers, values = range(states.values.shape[1]), np.where(absent[:, None], np.nan, labels.values)
    task = Task(read_layer, layers, values, parts, list(seeds), devices.best(), kind=kind)
    task.check_labels(labels.attributes)
    return task
