"""Joins prompts, features and labels into the task of a probe, and makes rows of its results.

Shapes: R prompts, D features, A attributes.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.probing import fitted, metrics, near_copies, recall, splits
from aligned_probing.probing.crossval import Outcome
from aligned_probing.probing.task import Task, Trainer

KEYS = pl.Schema([("seed", int), ("layer", int), ("attribute", str), ("fold", int)])


class Features(NamedTuple):
    """What is probed, in the order of the prompts."""

    read: Callable[[int], np.ndarray]  # a layer, (R, D)
    layers: Sequence[int]
    present: np.ndarray  # (R,); the others have zeros, and their labels are masked
    train: Trainer | None = None  # in the place of the task's kind of probe


@dataclass(frozen=True)
class Problem:
    """The scenarios that share their features. Their labels stand side by side in one task."""

    task: Task
    scenarios: list[str]
    attributes: list[str]
    train: Trainer | None = None

    @property
    def fold(self) -> np.ndarray:
        return splits.fold_of(self.task.splits)

    def parts(self) -> Iterator[tuple[str, slice]]:
        count = len(self.attributes)
        for index, scenario in enumerate(self.scenarios):
            yield scenario, slice(index * count, (index + 1) * count)

    def measured(self, outcome: Outcome) -> pl.DataFrame:
        """`rows` of `pearson` and `spearman`, and of `auroc` if any labels are 0 and 1."""
        labels, predicted = self.task.labels, outcome.predicted
        folds = self.fold, len(self.task.splits)
        ranks = {"spearman": metrics.by_fold(metrics.spearman, predicted, labels, *folds)}
        if any(binary := list(map(metrics.is_binary, labels.T))):
            labels = np.where(binary, labels, np.nan)
            ranks["auroc"] = metrics.by_fold(metrics.auroc, predicted, labels, *folds)
        return self.rows({"pearson": outcome.pearson, **ranks})

    def rows(self, values: Mapping[str, np.ndarray]) -> pl.DataFrame:
        """A row a probe, and a column for each of `values`, (seeds, layers, labels, folds)."""
        task, fold, folds = self.task, self.fold, range(len(self.task.splits))
        name, first = next(iter(values.items()))
        tested = [[y[(fold == f) & np.isfinite(y)] for f in folds] for y in task.labels.T]
        counts = [list(map(len, parts)) for parts in tested]
        spreads = [[y.std(ddof=1) if len(y) > 1 else np.nan for y in parts] for parts in tested]
        # Metrics after the first come last, so that the other columns keep their places.
        columns = {name: first, "n_test": np.array(counts), "label_sd": np.array(spreads), **values}
        cells = itertools.product(task.trained_seeds, task.layers, self.attributes, folds)
        keys = pl.DataFrame(list(cells), KEYS, orient="row")["layer", "attribute", "seed", "fold"]
        cubes = {name: np.broadcast_to(cube, first.shape) for name, cube in columns.items()}
        return pl.concat(
            keys.with_columns(
                *(pl.Series(n, c[:, :, part].ravel(), nan_to_null=True) for n, c in cubes.items()),
                scenario=pl.lit(scenario),
            )
            for scenario, part in self.parts()
        )

    def kept(self, **origin: Any) -> fitted.Probe:
        """The probes of a problem with no folds. `origin` is the rest of a `Probe`."""
        return fitted.Probe(*fitted.fit(self.task), self.attributes, self.task.kind, **origin)


@dataclass(frozen=True)
class Setup:
    """How a table of prompts is probed. It may have `group`, whose rows are held out together."""

    prompts: pl.DataFrame
    kind: str
    seeds: Sequence[int]
    folds: int  # with 1, the probes are fitted on all prompts and tested on none
    device: str
    group_near_copies: bool
    refuses_recall: bool = True

    def problem(self, features: Features, attributes: list[str], **labels: np.ndarray) -> Problem:
        """`labels` are each scenario's, (R, A), with NaN where one is missing."""
        values = np.hstack(list(labels.values())).astype(np.float64)
        values[~features.present] = np.nan
        parts = self._splits
        if self.group_near_copies and self.refuses_recall:
            recall.require_none(self._grouped, values, named="group" in self.prompts)
        task = Task(
            features.read, features.layers, values, parts, self.seeds, self.device, kind=self.kind
        )
        task.check_labels(attributes * len(labels))
        return Problem(task, list(labels), attributes, features.train)

    @cached_property
    def _grouped(self) -> pl.DataFrame:
        return near_copies.grouped(self.prompts) if self.group_near_copies else self.prompts

    @cached_property
    def _splits(self) -> list[splits.Split]:
        ids = self._grouped["prompt_id"].to_list()
        groups = self._grouped["group"].to_list() if "group" in self._grouped else None
        if self.folds == 1:
            return [splits.without_test(ids, groups)]
        return splits.cross_validation(ids, self.folds, groups)
