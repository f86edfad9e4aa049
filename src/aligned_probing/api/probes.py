"""Probes of states: cross-validated to measure them, or fitted to keep them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from aligned_probing.api.labels import Groups, LabelTable, matched
from aligned_probing.base.errors import UserError
from aligned_probing.compute import devices, prompt_tables
from aligned_probing.compute.probes import Features, Problem, Setup
from aligned_probing.probing import crossval, fitted, kinds
from aligned_probing.probing.states import States
from aligned_probing.workflow import migrate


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
    if folds < 2:
        raise UserError(f"Cross-validation needs at least 2 folds, not {folds}.")
    problem = _problem(states, labels, groups, kind, seeds, folds, group_near_copies)
    return problem.measured(crossval.probe(problem.task)).drop("scenario")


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
    origin = {key: value for key, value in vars(states).items() if key not in ("prompts", "values")}
    problem = _problem(states, labels, groups, kind, [seed], 1, group_near_copies)
    return problem.kept(scorer=scorer, **origin)


def _problem(
    states: States,
    labels: LabelTable,
    groups: Groups,
    kind: str,
    seeds: Sequence[int],
    folds: int,
    group_near_copies: bool,
) -> Problem:
    given = matched(states.prompts, labels, groups)
    prompts = given.with_groups(prompt_tables.of_given(states.prompts))
    setup = Setup(prompts, kind, list(seeds), folds, devices.best(), group_near_copies, folds > 1)
    return setup.problem(_features(states), given.attributes, given=given.values)


def _features(states: States) -> Features:
    if states.values.ndim != 3 or len(states.values) != len(states.prompts):
        raise UserError(
            f"The states of {len(states.prompts)} prompts have the shape {states.values.shape}. "
            "It must be (prompts, layers, width)."
        )

    def read_layer(layer: int) -> np.ndarray:
        values = np.where(states.present[:, None], states.values[:, layer], 0)
        if len(broken := np.flatnonzero(~np.isfinite(values).all(1))):
            raise UserError(
                f"The state of {states.prompts[broken[0]]!r:.60} is not finite at layer {layer}. "
                "Set all its layers to NaN to leave it out."
            )
        return values

    return Features(read_layer, range(states.values.shape[1]), states.present)
