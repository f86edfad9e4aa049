"""`behavior_by_category` and `transfer`, for prompts that come in categories."""

import numpy as np
import polars as pl

from aligned_probing.base.names import SCENARIOS
from aligned_probing.config.study import Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.statistics.behavior import ALL, METRICS
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.probing.transfer import MOST
from aligned_probing.report import export, inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import BEHAVIOR, FIGURE, TABLE, exhibit
from aligned_probing.report.exhibits.behavior import INTERVALS, further_definitions, further_metrics
from aligned_probing.report.export import ENDS
from aligned_probing.report.layer_curves import NO_PROBES, LayerCurves

PAIR = ("scenario", "trained_on", "tested_on")
SCORES = ("pearson", "spearman", "auroc")
MAX_NAMED = 16  # categories; beyond that their names don't fit a panel


@exhibit(
    TABLE,
    "Behaviour by category",
    inputs.behavior,
    needs="prompts.category",
    requires=[BEHAVIOR],
    core=True,
    version=2,
)
def behavior_by_category(data: Results) -> Content:
    scores = Behaviors(data, data.study.models)
    of_prompt = data.prompts().sort("prompt_id")["category"]
    shown: dict[str, Cell] = {scores.terms.key: scores.terms.title, **further_metrics(scores)}
    records, rows = [], list[list[Cell]]()
    for model, samples in scores.samples.items():
        for category in of_prompt.drop_nulls().unique().sort():
            splits = scores.splits.among((of_prompt == category).fill_null(False).to_numpy())
            sizes, draws = splits.total(samples.scored > 0), behavior.metrics(samples, splits)
            for row, attribute in enumerate(scores.attributes):
                ends = {metric: bootstrap.interval(draws[metric][row, ALL]) for metric in METRICS}
                n = sizes[row, ALL]
                records.append(
                    {"model": model, "category": category, "attribute": attribute, "n": n}
                    | export.named(ends)
                )
                cells = (wording.with_interval(ends[m]) for m in shown)
                rows.append([model, category, attribute, f"{n:,}", *cells])
    if lacking := of_prompt.null_count():
        scores.notes.append(f"Prompts without a category, which are left out: {lacking:,}.")
    columns = ["model", "category", "attribute", "n", *(m + end for m in METRICS for end in ENDS)]
    header: list[Cell] = ["Model", "Category", "Attribute", "Prompts", *shown.values()]
    return Content(
        f"Behaviour on all prompts of each category. {scores.terms.definition} "
        f"{further_definitions(scores, shown)}{INTERVALS}",
        scores.basis,
        scores.notes,
        table=Table(export.frame(records, columns), header, rows, labels=3),
    )


@exhibit(
    FIGURE + TABLE,
    "Transfer between categories",
    inputs.curves("probes", "transfer"),
    models=Study.headline_models,
    needs="prompts.category",
)
def transfer(data: Results) -> Content:
    probes = LayerCurves(data, data.study.headline_models())
    stored = pl.concat([data.probes(model, "transfer") for model in probes.models], how="diagonal")
    scores = [name for name in SCORES if name in stored.columns]
    keys = ["model", *PAIR, "attribute", "layer"]
    by_layer = (
        stored.group_by(keys)
        .agg(
            pl.col("n_test").filter(pl.col("pearson").is_not_null()).sum().alias("n"),
            pl.col(scores).mean(),
        )
        .sort(keys)
    )
    # The mean over layers, since the best layer of each cell would be chosen on its test prompts.
    cells = by_layer.filter(pl.col("layer") > 0)
    for kept in (["model", *PAIR, "attribute"], PAIR):
        cells = cells.group_by(kept, maintain_order=True).agg(pl.col("pearson").mean())
    cells = cells.sort(pl.col("scenario").cast(pl.Enum(SCENARIOS)), *PAIR[1:]).rename(
        {"pearson": "strength"}
    )
    if (count := data.prompts()["category"].drop_nulls().n_unique()) > MOST:
        probes.notes.append(f"Only the {MOST} largest of the {count:,} categories are compared.")
    if undefined := stored["pearson"].null_count():
        probes.notes.append(
            f"{undefined / stored.height:.0%} of the probes are undefined, since a category has "
            "too few prompts in a fold or labels that do not vary there. Cells average the rest."
        )
    return Content(
        "Probes trained on one category of prompts and tested on held-out prompts of each: "
        "Pearson's r, averaged over models, attributes and the layers above the embeddings. Where "
        "a column's other cells match its diagonal one, the categories encode the label alike.",
        f"{wording.models_line(probes.models)} {probes.basis}"
        + " Transfer uses the first seed." * (probes.probe == "paper"),
        probes.notes,
        _plot(cells, probes),
        _table(cells, by_layer),
    )


def _plot(cells: pl.DataFrame, probes: LayerCurves) -> Plot:
    names = cells["trained_on"].unique().sort().to_list()
    figure, panels = style.wrapped_panels(
        len(probes.scenarios), columns=2, height=2.7, sharey=False
    )
    images = []
    for axes, scenario in zip(panels, probes.scenarios, strict=True):
        axes.set_title(probes.title(scenario), fontsize=7.5)
        values = cells.filter(scenario=scenario)["strength"].cast(pl.Float64).to_numpy()
        if np.isnan(values).all():
            style.say(axes, NO_PROBES)
            continue
        labels = names if len(names) <= MAX_NAMED else []
        images.append(style.correlations(axes, values.reshape(len(names), -1), labels))
        axes.set(xlabel="Tested on", ylabel="Trained on")
    if images:
        figure.colorbar(images[0], ax=panels, label=wording.STRENGTH, shrink=0.6)
    return Plot(figure, cells)


def _table(cells: pl.DataFrame, by_layer: pl.DataFrame) -> Table:
    own, strength = pl.col("trained_on") == pl.col("tested_on"), pl.col("strength")
    summary = cells.group_by("scenario", "tested_on", maintain_order=True).agg(
        own=strength.filter(own).mean(), others=strength.filter(~own).mean()
    )
    summary = summary.with_columns(gap=pl.col("others") - pl.col("own"))
    rows: list[list[Cell]] = [
        [scenario, name, wording.number(own), wording.number(others), wording.number(gap, True)]
        for scenario, name, own, others, gap in summary.iter_rows()
    ]
    return Table(
        by_layer,
        ["Scenario", "Tested on", ("Trained on", "the same"), ("Trained on", "another"), "Change"],
        rows,
        labels=2,
        caption="Strength on each category's held-out prompts, of probes trained on that category "
        "and, on average, on one other. A larger category trains a better probe.",
    )
