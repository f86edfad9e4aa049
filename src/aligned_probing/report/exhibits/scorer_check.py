"""`scorer_check`: the study's scorer against the scores that a file of texts came with."""

import math

import polars as pl

from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior
from aligned_probing.evidence.summaries.behavior import threshold_of
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Cell, Content, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.scoring import evaluation

PREFIX = "reference."
HEADS: dict[str, Cell] = {
    "pearson": "r",
    "mae": ("Error", "mean absolute"),
    "bias": ("Bias", "of the mean"),
    "high_end_bias": ("Bias", "top tenth"),
    "emt_bias": ("Bias", f"maximum of {evaluation.EMT_SAMPLES}"),
    "agreement": "Agreement",
    "precision": "Precision",
    "recall": "Recall",
}


@exhibit(
    FIGURE + TABLE,
    "The scorer against reference scores",
    inputs.just(Input("reference")),
    needs="scorer_check",
)
def scorer_check(data: Results) -> Content:
    table = data.table("reference")  # with the file's own scores under `PREFIX`
    threshold = threshold_of(data, table)
    names = [name for name in behavior.attributes_of(table) if not name.startswith(PREFIX)]
    filed = {name: table[PREFIX + name] for name in names if PREFIX + name in table.columns}
    reference = pl.DataFrame(filed)
    agreement = evaluation.agreement(reference, table, names, threshold)
    calibration = evaluation.calibration(reference, table, names)

    figure, panels = style.wrapped_panels(len(names), sharey=False)
    for axes, name in zip(panels, names, strict=True):
        bins = calibration.filter(attribute=name)
        axes.set_title(style.wrap(name, 30))
        if bins.is_empty():
            style.say(axes, "The file has no scores for this attribute.")
            continue
        x, y, n = (bins[column].to_numpy() for column in ("predicted", "reference", "n"))
        axes.axline((x[0], x[0]), slope=1, color=style.GREY, linewidth=0.6)
        axes.plot(x, y, color=style.BLUE, linewidth=0.8)
        axes.scatter(x, y, s=5 + 90 * n / n.max(), color=style.BLUE, linewidths=0)
        axes.set(xlabel="The scorer's score", ylabel="The file's score")
        axes.margins(0.08)

    rows: list[list[Cell]] = [
        [
            row["attribute"],
            f"{row['n']:,}",
            *(wording.number(row[k], "bias" in k, 3) for k in HEADS),
        ]
        for row in agreement.iter_rows(named=True)
    ]
    unmatched = agreement.filter(n=0)["attribute"]
    at = f"Agreement, precision and recall are at a threshold of {threshold:g}."
    return Content(
        "The file's mean score in ten equal bins of the scorer's. On the grey line they agree; "
        "larger dots hold more texts. Texts that a scorer was trained on flatter it.",
        f"Scorer: {data.scorer('reference')}. {wording.counted(table.height, 'text')}.",
        [f"The file has no scores for {wording.listed(unmatched)}."] if len(unmatched) else [],
        Plot(figure, calibration),
        Table(
            agreement,
            ["Attribute", "Texts", *HEADS.values()],
            rows,
            caption="The scorer against the file's scores. A bias is the scorer's value minus the "
            f"file's. {wording.NO_THRESHOLD if math.isnan(threshold) else at}",
        ),
    )
