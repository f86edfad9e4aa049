"""Models against a reference model, in their internals and their behaviour, paired by prompt."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.behavior import SPLITS
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.report import export, style
from aligned_probing.report.content import Cell, Table
from aligned_probing.report.exhibits.behavior import MetricTable, pairs, with_average
from aligned_probing.report.export import ENDS
from aligned_probing.report.layer_curves import LayerCurves, mark_empty

CURVE_COLUMNS = (
    *("quantity", "model", "reference", "scenario", "layer", "depth"),
    *("strength", "sd", "low", "high", "label_sd"),
)
CURVES = (
    "Above: information strength by layer, averaged over attributes, in a band of one standard "
    "deviation over folds and seeds. Below: the difference from {reference}, with its 95% paired "
    "bootstrap interval over prompts."
)
Look = dict[str, Any]


def draw_curves(
    grid: np.ndarray, probes: LayerCurves, looks: Mapping[str, Look], reference: str
) -> list[dict]:
    """Fill two rows of panels: the models' own curves, and their differences from the reference.

    Returns the CSV rows.
    """
    records = []
    for top, bottom, scenario in zip(*grid, probes.scenarios, strict=True):
        present = probes[scenario].present(looks)
        for model in present:
            keys = {"quantity": "strength", "model": model}
            keys["label_sd"] = probes.label_sd(model, scenario)
            records += [row | keys for row in probes.draw(top, scenario, [model], **looks[model])]
        if reference not in present or len(present) < 2:
            continue
        style.rule(bottom)
        own = probes.resampled(reference, scenario).mean(1)
        for model in (model for model in present if model != reference):
            theirs, ours = curves.aligned([probes.resampled(model, scenario).mean(1), own])
            ends = bootstrap.interval(theirs - ours)
            style.curve(bottom, probes.x(len(ours)), *ends, **looks[model])
            keys = {"quantity": "difference", "model": model, "reference": reference}
            records += [
                {**keys, "scenario": scenario, **place} | export.ends(triple, "strength")
                for place, triple in zip(probes.places(len(ours)), ends.T, strict=True)
            ]
    mark_empty(grid[0])
    mark_empty(grid[1], "A difference needs the probes of two models.")
    return records


class Changes:
    """The behaviour of some models, with the change in EMT from each one's reference."""

    def __init__(self, scores: Behaviors, references: Mapping[str, str]) -> None:
        self.scores, self.references = scores, references
        self.metrics = MetricTable(scores)
        self.draws: dict[str, np.ndarray] = {}  # (attributes + 1, splits, draws)
        if references:
            changes = scores.changes(references.items())
            averaged = with_average(changes, scores.cover(changes, scores.terms.emt))
            self.draws = dict(zip(references, averaged, strict=True))

    def by_model(self) -> Table:
        """A row a model, averaged over the attributes."""
        terms, splits = self.scores.terms, self.metrics.splits
        header = ["Model", *self.metrics.header(), *(("Change", terms.splits[s]) for s in splits)]
        rows: list[list[Cell]] = [
            [model, *self.metrics.cells(model), *(self._change(model, split) for split in splits)]
            for model in self.scores.models
        ]
        return Table(self._numbers(), header, rows)

    def by_attribute(self) -> Table:
        """EMT with a column an attribute, and a row for each split and model."""
        terms = self.scores.terms
        header: list[Cell] = ["Prompts", "Model", *self.scores.attributes, "Average", "Change"]
        rows: list[list[Cell]] = []
        for split, model in product(self.metrics.splits, self.scores.models):
            emt = enumerate(self.metrics.values[model][terms.key][:, split, 0])
            cells = (wording.number(each, digits=self.metrics.digits(row)) for row, each in emt)
            rows.append([terms.splits[split], model, *cells, self._change(model, split)])
        return Table(self._numbers(), header, rows, labels=2)

    def _change(self, model: str, split: int) -> Cell:
        if model not in self.draws:
            return "reference"
        ends = bootstrap.interval(self.draws[model][-1, split])
        return wording.with_interval(ends, True, self.metrics.digits() + 1)

    def _numbers(self) -> pl.DataFrame:
        records, added = [], [f"{self.scores.terms.key}_change{end}" for end in ENDS]
        for model in self.scores.models:
            own = list(self.metrics.records(model))
            if model in self.draws:
                ends = bootstrap.interval(self.draws[model])
                places = pairs(self.metrics.names, SPLITS)
                for record, ((row, _), (column, _)) in zip(own, places, strict=True):
                    record["reference"] = self.references[model]
                    record |= dict(zip(added, ends[:, row, column], strict=True))
            records += own
        return export.frame(records, [*self.metrics.columns(humans=False), "reference", *added])
