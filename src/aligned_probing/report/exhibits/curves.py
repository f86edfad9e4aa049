"""`curves`: each model's layers against the text baselines, in the measure that fits the labels."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.summaries.headline import headline
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.evidence.wording import BASELINES
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.report.layer_curves import mark_empty

KEYS = ("model", "scenario", "attribute", "measure")
COLUMNS = (*KEYS, "line", "layer", "value", "low", "high")
LOOKS: dict[str, dict[str, Any]] = {
    "text_length": {"color": style.GREY, "linestyle": ":"},
    "tfidf": {"color": style.GREEN, "linestyle": "-."},
    "confidence": {"color": style.RED, "linestyle": "--"},
}
MEASURES = {
    "pearson": "r is the correlation of the predictions with the true scores.",
    "auroc": "AUROC is the chance that a text labelled 1 is ranked above one labelled 0, so "
    "guessing gives 0.5.",
}


def _reads(study: Study, models: list[str]) -> list[Input]:
    baselines = (Input(kind, model) for model in models for kind in BASELINES)
    return [*inputs.behavior_and_curves(study, models), *baselines]


@exhibit(FIGURE + TABLE, "The layers against the baselines", _reads, core=True)
def curves(data: Results) -> Content:
    found, study = headline(data), data.study
    rows = [row for model, probes in found.probes.items() for row in _rows(probes, model)]
    numbers = export.frame(rows, COLUMNS).cast({"layer": int, "value": float}).drop_nulls("value")
    height = 2.3 if len(study.models) < 3 else 1.6
    figure, grid = style.panels(len(study.models), len(study.scenarios), height, sharey=False)
    for axes, (model, scenario) in zip(
        grid.flat, product(study.models, study.scenarios), strict=True
    ):
        attribute, measure = found.attributes[scenario], found.measures[scenario]
        name = style.wrap(f"{attribute}, {model}", 28 if len(study.scenarios) > 2 else 50)
        axes.set_title(f"{wording.scenario_title(scenario, study.summary)}\n{name}", fontsize=7.5)
        if len(own := numbers.filter(model=model, scenario=scenario, attribute=attribute)):
            _draw(axes, own, measure)
    mark_empty(grid.flat)
    figure.set_figwidth(style.WIDTH)  # even one panel, for its legend
    measures = " ".join(text for name, text in MEASURES.items() if name in numbers["measure"])
    return Content(
        "How well a probe reads each layer, on held-out prompts, with its 95% interval. The flat "
        "lines are ridge on what needs no states: the text, or the probabilities that the model "
        f"gives its tokens and the next one. {measures}",
        found.probes[study.models[0]].basis,
        list(dict.fromkeys(note for probes in found.probes.values() for note in probes.notes)),
        Plot(figure, numbers),
        _table(numbers),
    )


def _rows(probes: Probes, model: str) -> Iterator[export.TableRow]:
    for scenario in (name for name in probes.scenarios if probes[name].present([model])):
        by_layer = enumerate(probes.resampled(model, scenario))
        lines: list[tuple[str, int | None, np.ndarray]] = [("probes", *each) for each in by_layer]
        lines += [(kind, None, draws) for kind, draws in probes.baselines(model, scenario).items()]
        for column, name in enumerate(probes[scenario].attributes):
            keys = dict(
                zip(KEYS, (model, scenario, name, probes.measure(scenario, name)), strict=True)
            )
            for line, layer, draws in lines:
                ends = bootstrap.interval(draws[column]).clip(-1, 1)
                yield keys | {"line": line, "layer": layer} | export.ends(ends)


def _draw(axes: style.Axes, rows: pl.DataFrame, measure: str) -> None:
    points = rows.filter(line="probes")["layer", "value", "low", "high"].to_numpy().astype(float)
    ends = np.full((int(points[-1, 0]) + 1, 3), np.nan)
    ends[points[:, 0].astype(int)] = points[:, 1:]
    style.curve(axes, np.arange(len(ends)), *ends.T, color=style.BLUE, label="the states")
    for kind, value in rows.filter(pl.col("line") != "probes")["line", "value"].rows():
        axes.axhline(value, linewidth=1.1, label=BASELINES[kind], **LOOKS[kind])
    style.rule(axes, wording.CHANCE[measure])
    style.ticks(axes, 5, integer=True)
    axes.set(xlabel="Layer", ylabel=wording.MEASURES[measure])


def _table(numbers: pl.DataFrame) -> Table:
    """The best layer above the embeddings, and the baselines."""
    best = numbers.filter(pl.col("layer").fill_null(1) > 0)
    best = best.filter(
        pl.col("value").arg_max().over(*KEYS, "line") == pl.int_range(pl.len()).over(*KEYS, "line")
    )
    kinds = [kind for kind in BASELINES if kind in best["line"]]
    rows: list[list[Cell]] = []
    for (*names, measure), part in best.group_by(KEYS, maintain_order=True):
        ends = {line: rest for line, *rest in part["line", "value", "low", "high"].rows()}
        cells = (wording.with_interval(ends.get(line, [None] * 3)) for line in ("probes", *kinds))
        layer = wording.number(part["layer"].max(), digits=0)
        rows.append([*map(str, names), wording.MEASURES[str(measure)], layer, *cells])
    header: list[Cell] = ["Model", "Scenario", "Attribute", "Measure", "Best layer", "Its states"]
    return Table(
        best,
        [*header, *(wording.capitalised(BASELINES[kind]) for kind in kinds)],
        rows,
        labels=4,
        caption="The best layer above the embeddings was chosen on the same prompts, which "
        "flatters it a little. Square brackets: 95% bootstrap intervals.",
    )
