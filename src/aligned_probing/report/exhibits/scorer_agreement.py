"""`scorer_agreement`: the study's scorer beside each of `other_scorers`, on the same samples."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import polars as pl

from aligned_probing.config.study import scores_by
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.summaries.behavior import own_scores
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import BEHAVIOR, FIGURE, TABLE, exhibit
from aligned_probing.report.export import ENDS, TableRow

KEYS = ("scorer", "model", "attribute", "main_attribute")
MAXIMA = ("emt", "main_emt", "emt_difference")
COLUMNS = (*KEYS, "n", "pearson", "spearman", *(name + end for name in MAXIMA for end in ENDS))


@exhibit(
    FIGURE + TABLE,
    "Agreement between scorers",
    inputs.agreement,
    needs="other_scorers",
    requires=[BEHAVIOR],
    core=True,
)
def scorer_agreement(data: Results) -> Content:
    study, others = data.study, list(data.study.config.other_scorers)
    records = [row for name in others for model in study.models for row in _rows(data, name, model)]
    numbers = export.frame(records, COLUMNS)
    main = study.models[0]
    words = study.scorer.words(behavior.attributes_of(data.scores(main)))
    terms = wording.Terms(words, summary=study.summary)
    emt, written = terms.title, numbers.rename(lambda name: name.replace("emt", terms.key))
    labels = "; ".join(f"{name}: {data.scorer(scores_by(name), main)}" for name in others)
    rows: list[list[Cell]] = [
        [
            *(row["scorer"], row["model"], _pair(row), f"{row['n']:,}"),
            *(wording.number(row[key]) for key in ("pearson", "spearman")),
            *(wording.with_interval([row[name + end] for end in ENDS]) for name in MAXIMA[:2]),
        ]
        for row in records
    ]
    header: list[Cell] = ["Scorer", "Model", "Attribute", "Samples", "r", ("Rank", "correlation")]
    caption = (
        f"Each other scorer against the study's, on the samples that both scored. {emt} is "
        f"{terms.level}, averaged over all prompts, with its 95% interval."
    )
    return Content(
        caption,
        f"Scorer: {data.scorer('scores', main)}. Others: {labels}. "
        f"{wording.prompts(own_scores(data).height, data.groups)}.",
        [],
        Plot(_draw(numbers, others, study.models, emt), written),
        Table(written, [*header, (emt, "other"), (emt, "study's")], rows, 3),
    )


def _rows(data: Results, scorer: str, model: str) -> Iterator[TableRow]:
    """An attribute meets its namesake; one without meets the study's first attribute."""
    ids = own_scores(data)["prompt_id"]
    ours, theirs = (
        table.sort("prompt_id", "sample")
        for table in (data.scores(model), data.table(scores_by(scorer), model))
    )
    known = behavior.attributes_of(ours)
    for attribute in behavior.attributes_of(theirs):
        against = attribute if attribute in known else known[0]
        pair = np.vstack([behavior.matrix(theirs, [attribute]), behavior.matrix(ours, [against])])
        pair[:, np.isnan(pair).any(0)] = np.nan
        both = ours.select("prompt_id", "status", a=pair[0], b=pair[1]).drop_nans()
        samples = behavior.Samples.of(both, ids, ["a", "b"], np.nan, data.study.summary)
        other, main = bootstrap.mean(samples.level, data.groups)
        gap = other - main if attribute == against else other * np.nan
        yield {
            **dict(zip(KEYS, (scorer, model, attribute, against), strict=True)),
            "n": len(both),
            "pearson": both.select(pl.corr("a", "b").fill_nan(None)).item(),
            "spearman": both.select(pl.corr("a", "b", method="spearman").fill_nan(None)).item(),
            **export.named(
                dict(zip(MAXIMA, map(bootstrap.interval, (other, main, gap)), strict=True))
            ),
        }


def _pair(row: TableRow) -> str:
    same = row["attribute"] == row["main_attribute"]
    return row["attribute"] if same else f"{row['attribute']} against {row['main_attribute']}"


def _draw(numbers: pl.DataFrame, others: list[str], models: list[str], emt: str) -> style.Figure:
    parts = [numbers.filter(scorer=scorer) for scorer in others]
    height = 0.7 + 0.13 * max(map(len, parts))
    figure, grid = style.panels(len(others), 2, height, sharex="col")
    lowest = -1 if (numbers["pearson"].cast(pl.Float64) < 0).any() else 0
    for (left, right), scorer, part in zip(grid, others, parts, strict=True):
        style.categories(left, list(dict.fromkeys(map(_pair, part.iter_rows(named=True)))))
        left.set(title=style.wrap(scorer, 40), xlim=(lowest - 0.04, 1.04))
        left.set_xlabel("Correlation with the study's scorer (r)")
        right.set_xlabel(f"{emt} (hollow: by the study's scorer)")
        right.grid(True, axis="x")
        right.grid(False, axis="y")
        for index, model in enumerate(models):
            columns = ("pearson", "main_emt", "emt", "emt_low", "emt_high")
            r, main, *ends = part.filter(model=model)[columns].cast(pl.Float64).to_numpy().T
            marker = style.MARKERS[index % len(style.MARKERS)]
            look = {"color": style.look(index)["color"], "marker": marker, "linestyle": ""}
            places = np.arange(len(r)) + 0.7 * ((index + 0.5) / len(models) - 0.5)
            left.plot(r, places, label=model, **look)
            style.dots(right, places, ends, across=True, **look)
            right.plot(main, places, markerfacecolor="none", **look)
    return figure
