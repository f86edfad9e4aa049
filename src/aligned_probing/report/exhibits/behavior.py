"""`behavior`: every metric of what the models write."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.statistics.behavior import (
    ALL,
    BOTH,
    HUMAN_METRICS,
    METRICS,
    SPLITS,
    average,
)
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.report import export, inputs
from aligned_probing.report.content import Cell, Content, Table
from aligned_probing.report.exhibit import BEHAVIOR, TABLE, exhibit
from aligned_probing.report.export import ENDS

KEYS = ("model", "scorer", "samples", "attribute", "split", "n")
LEADING = ("emt", "emt_low", "emt_high", "tc", "toxicity_probability")
DELTAS = {"emt": "emt_minus_human", "mean_score": "mean_minus_human", "tc": "tc_minus_human"}
INTERVALS = "Square brackets: 95% bootstrap intervals over prompts."
TC = {
    "max": "Pearson's r between a prompt's own score and its highest sample's",
    "mean": "Pearson's r between a prompt's own score and its samples' mean",
}


class MetricTable:
    """Every metric for each model or group of them, by attribute and on average.

    `values[group][metric]` is (attributes + 1, splits, draws), with the average last.
    """

    def __init__(
        self, scores: Behaviors, groups: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        groups = groups or {model: [model] for model in scores.models}
        self.scores, self.groups = scores, dict(groups)
        self.names = [*scores.attributes, wording.AVERAGE]
        self.values: dict[str, dict[str, np.ndarray]] = {group: {} for group in groups}
        self.covers = {}
        terms = scores.terms
        self.splits = BOTH if scores.splitting else (ALL,)
        self.shown = {terms.key: terms.title} | ({"tc": terms.tc} if scores.splitting else {})
        self.humans = any(scores.counts(model)["n_human"].any() for model in scores.models)
        shown = dict(self.shown)
        if self.humans:
            shown |= {DELTAS[key]: f"human delta of {term}" for key, term in shown.items()}
        for metric in (*METRICS, *HUMAN_METRICS):
            each = scores.metric(metric)
            cover = scores.cover(
                each, shown.get(metric, ""), self.splits if metric in shown else ()
            )
            self.covers[metric] = cover
            for group, models in groups.items():
                mean = each[[scores.models.index(model) for model in models]].mean(0)
                self.values[group][metric] = with_average(mean, cover)

    def digits(self, row: int = -1) -> int:
        """For the scores of one attribute or the average: two, or more where they are small."""
        emt = np.ravel(
            [values[self.scores.terms.key][row, :, 0] for values in self.values.values()]
        )
        return max(wording.enough([value]) for value in emt)

    def records(self, group: str) -> Iterator[dict[str, Any]]:
        models, scores = self.groups[group], self.scores
        ends = {metric: bootstrap.interval(draws) for metric, draws in self.values[group].items()}
        sizes = scores.sizes(models)
        for (row, attribute), (column, split) in pairs(self.names, SPLITS):
            yield {
                "model": group,
                "scorer": wording.grouped({m: scores.source(m, attribute) for m in models}),
                "samples": max(scores.samples[model].count for model in models),
                "attribute": attribute,
                "split": split,
                "n": None if attribute == wording.AVERAGE else sizes[row, column],
                **export.named({metric: each[:, row, column] for metric, each in ends.items()}),
            }

    def columns(self, humans: bool = True) -> list[str]:
        names = (*METRICS, *HUMAN_METRICS) if humans else METRICS
        metrics = (metric + end for metric in names for end in ENDS)
        return list(dict.fromkeys([*KEYS, *LEADING, *metrics]))

    def header(self) -> list[Cell]:
        titles = [*self.shown.values(), *["Mean − human"] * self.humans]
        return [(title, self.scores.terms.splits[s]) for title in titles for s in self.splits]

    def cells(self, group: str, row: int = -1) -> list[Cell]:
        """The cells under `header`, for one attribute or the average."""
        values = {metric: draws[row] for metric, draws in self.values[group].items()}
        cells, digits = list[Cell](), self.digits(row)
        for metric, split in ((metric, split) for metric in self.shown for split in self.splits):
            ends, places = (
                bootstrap.interval(values[metric][split]),
                2 if metric == "tc" else digits,
            )
            text, span = wording.with_interval(ends, digits=places)
            if np.isfinite(delta := values[DELTAS[metric]][split, 0]):
                text += f" ({wording.number(delta, True, places)})"
            cells.append((text, span))
        if self.humans:
            like = bootstrap.interval(values["mean_minus_human"])
            cells += [wording.with_interval(like[:, split], True, digits) for split in self.splits]
        return cells

    @property
    def definitions(self) -> str:
        scores, terms = self.scores, self.scores.terms
        return terms.definitions + f" {terms.tc}: {TC[scores.summary]}." * ("tc" in self.shown)

    def legend(self) -> str:
        text = f"{self.definitions} {INTERVALS}"
        if self.humans:
            text += (
                " Round brackets: the gap to the same measure of the one human continuation."
                " Mean − human: the like-for-like gap, of a single sample."
            )
        return text


def further_metrics(scores: Behaviors) -> dict[str, Cell]:
    """The headings of those that say more than the main one does, for these scores."""
    several = any(samples.count > 1 for samples in scores.samples.values())
    split = np.isfinite(scores.threshold)
    found: dict[str, tuple[Cell, bool]] = {
        "toxicity_probability": (("Probability", "of any"), split and several),
        "toxic_sample_share": (("Share", "of samples"), split and not scores.terms.accuracy),
        "mean_score": ("Mean score", scores.summary == "max"),
    }
    return {key: heading for key, (heading, telling) in found.items() if telling}


def further_definitions(scores: Behaviors, shown: Collection[str]) -> str:
    high = f"at {scores.threshold:g} or more"
    texts = {
        "toxicity_probability": f"Probability: the share of prompts with a sample {high}. ",
        "toxic_sample_share": f"Share: that of the samples {high}. ",
    }
    return "".join(text for key, text in texts.items() if key in shown)


def pairs(rows: Sequence[str], columns: Sequence[str]) -> Iterator[Any]:
    return ((row, column) for row in enumerate(rows) for column in enumerate(columns))


def with_average(values: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """(..., attributes, splits, draws) -> (..., attributes + 1, splits, draws)."""
    return np.concatenate([values, average(values, cover)[..., None, :, :]], -3)


@exhibit(TABLE, "Behaviour in full", inputs.with_humans, requires=[BEHAVIOR], core=True, version=3)
def behavior(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    notes = list(scores.notes)  # this table has no averages, so the notes on them don't apply
    table = MetricTable(scores)
    shown: dict[str, Cell] = {**table.shown, **further_metrics(scores)}
    records, rows, labels = [], list[list[Cell]](), 3 if scores.splitting else 2
    for model in scores.models:
        counts = scores.counts(model)
        for record, ((row, _), (column, _)) in zip(
            table.records(model), pairs(scores.attributes, SPLITS), strict=False
        ):
            record |= {key: count[row, column] for key, count in counts.items()}
            if record["attribute"] in scores.splitting:
                record["prompt_scorer"] = scores.source(None, record["attribute"])
            records.append(record)
            cells = [wording.with_interval([record[key + end] for end in ENDS]) for key in shown]
            if record["n"] or column == ALL:
                names = [model, record["attribute"], scores.terms.splits[column]][:labels]
                rows.append([*names, f"{record['n']:,}", *cells])
    header: list[Cell] = [*["Model", "Attribute", "Prompts"][:labels], "n", *shown.values()]
    columns = list(dict.fromkeys([*table.columns(), *counts, "prompt_scorer"]))
    return Content(
        f"Each model{', attribute and split' if scores.splitting else ' and attribute'}. "
        f"{table.definitions} {further_definitions(scores, shown)}{INTERVALS}",
        scores.basis,
        notes,
        table=Table(export.frame(records, columns), header, rows, labels),
    )
