"""Joins prompts, features and labels into the task of a probe, and makes rows of its results.

Shapes: R prompts, D features, A attributes.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.probing import fitted, near_copies, recall, splits
from aligned_probing.probing.crossval import Outcome
from aligned_probing.probing.rows import probe_rows, rank_metrics
from aligned_probing.probing.task import Task, Trainer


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
        """`rows` with every metric that the labels allow."""
        ranks = rank_metrics(outcome.predicted, self.task.labels, self.fold, len(self.task.splits))
        return self.rows({"pearson": outcome.pearson, **ranks})

    def rows(self, values: Mapping[str, np.ndarray]) -> pl.DataFrame:
        """A row a probe, and a column for each of `values`, (seeds, layers, labels, folds)."""
        return pl.concat(
            probe_rows(
                {name: cube[:, :, part] for name, cube in values.items()},
                self.task.trained_seeds,
                self.task.layers,
                self.attributes,
                self.task.labels[:, part],
                self.fold,
            ).with_columns(scenario=pl.lit(scenario))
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
