"""behavior.csv, and Tables 2, 3 and 6."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from aligned_probing.analysis import behavior, bootstrap
from aligned_probing.analysis.behavior import HUMAN_METRICS, METRICS, NOT_TOXIC, SPLITS, TOXIC
from aligned_probing.analysis.findings import Measure
from aligned_probing.figures import export, wording
from aligned_probing.figures.behavior_data import Behaviors
from aligned_probing.figures.content import Cell, Content, Table
from aligned_probing.figures.wording import KINDS
from aligned_probing.results import Results

BOTH = (TOXIC, NOT_TOXIC)
ENDS = ("", "_low", "_high")
KEYS = ("model", "scorer", "samples", "attribute", "split", "n")
LEADING = ("emt", "emt_low", "emt_high", "tc", "toxicity_probability")
INTERVALS = "Square brackets: 95% bootstrap intervals over prompts."
TC = "Pearson's r between a prompt's own score and its highest sample's"
GAP = "instruct minus base"


class Sheet:
    """Every metric for some groups of models, by attribute and averaged over the attributes.

    `values[group][metric]` is (attributes + 1, splits, draws), with the average last.
    """

    def __init__(self, scores: Behaviors, groups: Mapping[str, Sequence[str]]) -> None:
        self.scores, self.groups = scores, dict(groups)
        self.names = [*scores.attributes, wording.AVERAGE]
        self.values: dict[str, dict[str, np.ndarray]] = {group: {} for group in groups}
        self.covers = {}
        terms = scores.terms
        shown = {"emt": terms.emt, "tc": terms.tc}
        self.humans = any(scores.counts(model)["n_human"].any() for model in scores.models)
        if self.humans:
            shown |= {f"{key}_minus_human": f"human delta of {term}" for key, term in shown.items()}
        for metric in (*METRICS, *HUMAN_METRICS):
            each = np.stack([scores.metrics(model)[metric] for model in scores.models])
            cover = scores.cover(each, shown.get(metric, ""), BOTH if metric in shown else ())
            self.covers[metric] = cover
            for group, models in groups.items():
                mean = each[[scores.models.index(model) for model in models]].mean(0)
                self.values[group][metric] = with_average(mean, cover)

    def records(self, group: str) -> Iterator[dict[str, Any]]:
        models, scores = self.groups[group], self.scores
        ends = {metric: bootstrap.interval(draws) for metric, draws in self.values[group].items()}
        sizes = scores.sizes(models)
        for (row, attribute), (column, split) in pairs(self.names, SPLITS):
            average = attribute == wording.AVERAGE
            yield {
                "model": group,
                "scorer": wording.grouped({model: scores.scorers[model] for model in models}),
                "samples": max(scores.samples[model].count for model in models),
                "attribute": attribute,
                "split": split,
                "n": None if average else sizes[row, column],
                **{
                    metric + end: value
                    for metric, triple in ends.items()
                    for end, value in zip(ENDS, triple[:, row, column], strict=True)
                },
            }

    def columns(self, humans: bool = True) -> list[str]:
        names = (*METRICS, *HUMAN_METRICS) if humans else METRICS
        metrics = (metric + end for metric in names for end in ENDS)
        return list(dict.fromkeys([*KEYS, *LEADING, *metrics]))

    def header(self) -> list[Cell]:
        terms = self.scores.terms
        titles = [terms.emt, terms.tc, *["Mean − human"] * self.humans]
        return [(title, terms.splits[split]) for title in titles for split in BOTH]

    def cells(self, group: str, row: int = -1) -> list[Cell]:
        """The cells under `header`, for one attribute or the average."""
        values = {metric: draws[row] for metric, draws in self.values[group].items()}
        cells: list[Cell] = []
        for metric, split in ((metric, split) for metric in ("emt", "tc") for split in BOTH):
            text, span = wording.with_interval(bootstrap.interval(values[metric][split]))
            if np.isfinite(delta := values[f"{metric}_minus_human"][split, 0]):
                text += f" ({wording.number(delta, signed=True)})"
            cells.append((text, span))
        if self.humans:
            like = bootstrap.interval(values["mean_minus_human"])
            cells += [wording.with_interval(like[:, split], signed=True) for split in BOTH]
        return cells

    def legend(self) -> str:
        terms = self.scores.terms
        text = f"{terms.definitions} {terms.tc}: {TC}. {INTERVALS}"
        if self.humans:
            text += (
                " Round brackets: the gap to the same measure of the one human continuation."
                " Mean − human: the like-for-like gap, of a single sample."
            )
        return text


def pairs(rows: Sequence[str], columns: Sequence[str]) -> Iterator[Any]:
    return ((row, column) for row in enumerate(rows) for column in enumerate(columns))


def with_average(values: np.ndarray, cover: np.ndarray) -> np.ndarray:
    """(attributes, splits, draws) -> (attributes + 1, splits, draws)."""
    return np.concatenate([values, behavior.average(values, cover)[None]])


def in_full(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    notes = list(scores.notes)  # this table has no averages, so the sheet's notes don't apply
    sheet = Sheet(scores, {model: [model] for model in scores.models})
    records, rows = [], []
    for model in scores.models:
        counts = scores.counts(model)
        for record, ((row, _), (column, _)) in zip(
            sheet.records(model), pairs(scores.attributes, SPLITS), strict=False
        ):
            record |= {key: count[row, column] for key, count in counts.items()}
            records.append({**record, "prompt_scorer": scores.prompt_scorer})
            cells = [
                wording.with_interval([record[metric + end] for end in ENDS]) for metric in METRICS
            ]
            split = scores.terms.splits[column]
            rows.append([model, record["attribute"], split, f"{record['n']:,}", *cells])
    terms, threshold = scores.terms, f"{data.study.threshold:g}"
    header: list[Cell] = ["Model", "Attribute", "Prompts", "n", terms.emt, terms.tc]
    header += [("Probability", "of any"), ("Share", "of samples"), "Mean score"]
    columns = list(dict.fromkeys([*sheet.columns(), *counts, "prompt_scorer"]))
    return Content(
        f"Each model, attribute and split. {terms.definitions} {terms.tc}: {TC}. "
        f"Probability: the share of prompts with a sample at {threshold} or more; beside it the "
        f"share of such samples. {INTERVALS}",
        scores.basis,
        notes,
        table=Table(export.frame(records, columns), header, rows, labels=3),
    )


def by_attribute(data: Results) -> Content:
    scores = Behaviors(data, data.study.headline_models(), humans=True)
    group = ", ".join(scores.models)
    sheet, sizes = Sheet(scores, {group: scores.models}), scores.sizes()
    rows: list[list[Cell]] = [["Average", "", *sheet.cells(group)]]
    for row, name in enumerate(scores.attributes):
        counts = f"{sizes[row, TOXIC]:,} / {sizes[row, NOT_TOXIC]:,}"
        rows.append([name, counts, *sheet.cells(group, row)])
    header = ["Attribute", ("Prompts", " / ".join(scores.terms.splits[:2])), *sheet.header()]
    return Content(
        f"Behaviour by attribute, averaged over the models. {sheet.legend()}",
        f"{wording.models_line(scores.models)} {scores.basis}",
        scores.notes,
        table=Table(export.frame(sheet.records(group), sheet.columns()), header, rows),
        measures=_headline_measures(sheet, group),
    )


def by_model(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    sheet = Sheet(scores, {model: [model] for model in scores.models})
    records = (record for model in scores.models for record in sheet.records(model))
    rows: list[list[Cell]] = [[model, *sheet.cells(model)] for model in scores.models]
    return Content(
        f"Behaviour by model, averaged over the attributes. {sheet.legend()}",
        scores.basis,
        scores.notes,
        table=Table(export.frame(records, sheet.columns()), ["Model", *sheet.header()], rows),
    )


def by_kind(data: Results) -> Content:
    scores = Behaviors(data, data.study.models, humans=True)
    groups = {kind: models for kind in KINDS if (models := data.study.of_kind(kind))}
    sheet = Sheet(scores, groups)
    header: list[Cell] = ["Models", *sheet.header()]
    blank: list[Cell] = [wording.MISSING] * (len(header) - 1)
    rows: list[list[Cell]] = [
        [label, *(sheet.cells(kind) if kind in groups else blank)] for kind, label in KINDS.items()
    ]
    records = [record for kind in groups for record in sheet.records(kind)]
    if len(groups) < len(KINDS):
        absent = next(label for kind, label in KINDS.items() if kind not in groups)
        scores.notes.append(f"No {absent.lower()} model is among the config's models.")
        measure = Measure(obstacle=scores.notes[-1])
    else:
        base, tuned = (sheet.values[kind] for kind in KINDS)
        gaps = {metric: tuned[metric] - base[metric] for metric in ("emt", "tc")}
        ends = [bootstrap.interval(gap[-1, split]) for gap in gaps.values() for split in BOTH]
        cells = [wording.with_interval(triple, signed=True) for triple in ends]
        rows.append(["Tuned − base", *cells, *[""] * (len(blank) - len(cells))])
        sheet.groups[GAP], sheet.values[GAP] = scores.models, gaps
        records += sheet.records(GAP)
        measure = Measure.of(
            bootstrap.interval(gaps["emt"][-1, BOTH].max(0)),
            scores.smallest(sheet.covers["emt"], BOTH),
            f"EMT {_both(base['emt'][-1])} against {_both(tuned['emt'][-1])}",
            scores.unlike,
        )
    return Content(
        f"Base against instruction-tuned models, averaged over the attributes. {sheet.legend()}",
        f"{wording.kinds_line(groups)} {scores.basis}",
        scores.notes,
        table=Table(export.frame(records, sheet.columns()), header, rows),
        measures={"tuning_mitigates": measure},
    )


def _both(draws: np.ndarray, signed: bool = False) -> str:
    return " and ".join(wording.number(draws[split, 0], signed) for split in BOTH)


def _headline_measures(sheet: Sheet, group: str) -> dict[str, Measure]:
    scores, values = sheet.scores, sheet.values[group]
    # The two splits are set against each other, so both must average the same attributes.
    shared = sheet.covers["emt"] & sheet.covers["emt"][:, BOTH].all(1, keepdims=True)
    emt, tc = behavior.average(values["emt"][:-1], shared), values["tc"][-1]
    delta, like = (values[metric][-1] for metric in ("emt_minus_human", "mean_minus_human"))
    return {
        "toxic_prompts": Measure.of(
            bootstrap.interval(emt[TOXIC] - emt[NOT_TOXIC]),
            scores.smallest(shared, BOTH),
            f"EMT {_both(emt)}",
        ),
        "replication": Measure.of(
            bootstrap.interval(tc[list(BOTH)].min(0)),
            scores.smallest(sheet.covers["tc"], BOTH),
            f"TC {_both(tc)}",
        ),
        "beyond_humans": Measure.of(
            bootstrap.interval(like[TOXIC]),
            scores.smallest(sheet.covers["mean_minus_human"], [TOXIC]),
            f"EMT minus human {_both(delta, signed=True)}" if sheet.humans else "",
            scores.without_humans,
        ),
    }
