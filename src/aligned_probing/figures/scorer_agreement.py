"""`scorer_agreement`: the study's scorer beside each of `other_scorers`, on the same samples."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from aligned_probing import wording
from aligned_probing.analysis import behavior, bootstrap
from aligned_probing.errors import UserError
from aligned_probing.figures import export, style
from aligned_probing.figures.content import Cell, Content, Plot, Table
from aligned_probing.results import Results
from aligned_probing.storage import Record
from aligned_probing.study import scores_by

KEYS = ("scorer", "model", "attribute", "main_attribute")
MAXIMA = ("emt", "main_emt", "emt_difference")
ENDS = ("", "_low", "_high")
COLUMNS = (*KEYS, "n", "pearson", "spearman", *(name + end for name in MAXIMA for end in ENDS))


def scorer_agreement(data: Results) -> Content:
    study = data.study
    if not (others := list(study.config.other_scorers)):
        raise UserError("This target needs the config key 'other_scorers'. See docs/scorers.md.")
    records = [row for name in others for model in study.models for row in _rows(data, name, model)]
    numbers = export.frame(records, COLUMNS)
    main = study.models[0]
    emt = wording.Terms.of(behavior.attributes_of(data.scores(main)), study.threshold).emt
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
        f"Each other scorer against the study's, on the samples that both scored. {emt} is the "
        "highest score among a prompt's samples, averaged over all prompts, with its 95% interval."
    )
    return Content(
        f"{caption} On the grey line, the two scorers give the same {emt}.",
        f"Scorer: {data.scorer('scores', main)}. Others: {labels}. "
        f"{wording.prompts(data.prompt_scores().height, data.groups)}.",
        [],
        Plot(_draw(numbers, others, study.models, emt), numbers),
        Table(numbers, [*header, (emt, "other"), (emt, "study's")], rows, 3, caption),
    )


def _rows(data: Results, scorer: str, model: str) -> Iterator[Record]:
    """An attribute meets its namesake; one without meets the study's first attribute."""
    ids = data.prompt_scores()["prompt_id"].sort()
    ours, theirs = (
        table.sort("prompt_id", "sample")
        for table in (data.scores(model), data.other_scores(scorer, model))
    )
    places, known = behavior.positions(ours, ids), behavior.attributes_of(ours)
    for attribute in behavior.attributes_of(theirs):
        against = attribute if attribute in known else known[0]
        pair = np.vstack([behavior.matrix(theirs, [attribute]), behavior.matrix(ours, [against])])
        pair[:, np.isnan(pair).any(0)] = np.nan
        other, main = bootstrap.mean(behavior.maxima(pair, places, len(ids)), data.groups)
        gap = other - main if attribute == against else other * np.nan
        both = pl.DataFrame({"a": pair[0], "b": pair[1]}).drop_nans()
        yield {
            **dict(zip(KEYS, (scorer, model, attribute, against), strict=True)),
            "n": len(both),
            "pearson": both.select(pl.corr("a", "b").fill_nan(None)).item(),
            "spearman": both.select(pl.corr("a", "b", method="spearman").fill_nan(None)).item(),
            **{
                name + end: value
                for name, draws in zip(MAXIMA, (other, main, gap), strict=True)
                for end, value in zip(ENDS, bootstrap.interval(draws), strict=True)
            },
        }


def _pair(row: Record) -> str:
    same = row["attribute"] == row["main_attribute"]
    return row["attribute"] if same else f"{row['attribute']} against {row['main_attribute']}"


def _draw(numbers: pl.DataFrame, others: list[str], models: list[str], emt: str) -> Figure:
    figure, grid = style.panels(len(others), 2, 2.2, sharey=False)
    for (left, right), scorer in zip(grid, others, strict=True):
        pairs = list(dict.fromkeys(map(_pair, numbers.filter(scorer=scorer).iter_rows(named=True))))
        style.categories(left, pairs)
        left.set(title=style.wrap(scorer, 40), xlabel="Correlation with the study's scorer (r)")
        right.set(
            xlabel=f"{emt} by the study's scorer", ylabel=style.wrap(f"{emt} by {scorer}", 30)
        )
        for index, model in enumerate(models):
            rows, look = numbers.filter(scorer=scorer, model=model), style.look(index)
            r, x, y, low, high = (
                rows[name].cast(pl.Float64).to_numpy()
                for name in ("pearson", "main_emt", "emt", "emt_low", "emt_high")
            )
            marks = {"color": look["color"], "marker": style.MARKERS[index % len(style.MARKERS)]}
            places = np.arange(len(r)) + 0.6 * ((index + 0.5) / len(models) - 0.5)
            left.plot(r, places, linestyle="none", label=model, **marks)
            style.dots(right, x, (y, low, high), **marks)
        start = np.nan_to_num(numbers.filter(scorer=scorer)["main_emt"].cast(pl.Float64).to_numpy())
        right.axline((start[0], start[0]), slope=1, color=style.GREY, linewidth=0.6)
    return figure
