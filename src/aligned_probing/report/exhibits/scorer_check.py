"""`scorer_check`: the study's scorer against the scores that a file of texts came with."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import polars as pl

from aligned_probing.config.study import Input
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.summaries.behavior import threshold_of
from aligned_probing.report import inputs, style
from aligned_probing.report.content import Cell, Content, Examples, Plot, Table
from aligned_probing.report.exhibit import FIGURE, TABLE, exhibit
from aligned_probing.scoring import evaluation
from aligned_probing.stages.reference import ASKED, FILED
from aligned_probing.storage.records import Json

WORST, LONGEST = 5, 600  # disagreements in each direction, and the characters shown of each
HEADS: dict[str, Cell] = {
    "auroc": "AUROC",
    "kappa": "Kappa",
    "pearson": "r",
    "mae": ("Error", "mean absolute"),
    "bias": ("Bias", "of the mean"),
    "high_end_bias": ("Bias", "top tenth"),
    "emt_bias": ("Bias", f"maximum of {evaluation.EMT_SAMPLES}"),
    "agreement": "Agreement",
    "precision": "Precision",
    "recall": "Recall",
}
OF_MAXIMA = ("high_end_bias", "emt_bias")
COUNTS = ("n_unscored", "n_high", "n_flagged")
RESAMPLED = (
    *(name + end for name in ("auroc", "kappa") for end in ("", "_low", "_high")),
    *("pearson_low", "pearson_high", "matched_threshold", "matched_kappa"),
)


class Check:
    """`numbers` has a row an attribute. Its intervals resample prompts, with all their answers."""

    def __init__(self, data: Results) -> None:
        self.table = table = data.table("reference")
        self.names = list(data.study.attributes or ())
        self.threshold = threshold_of(data, table.drop(ASKED, strict=False))
        filed = {name: table[FILED + name] for name in self.names if FILED + name in table}
        self.reference = pl.DataFrame(filed)
        self.prompts = table.get_column(ASKED, default=table["text"]).fill_null(table["text"])
        more = [self._resampled(name) if name in filed else {} for name in self.names]
        schema = dict.fromkeys(COUNTS, pl.Int64()) | dict.fromkeys(RESAMPLED, pl.Float64())
        columns = {key: [row.get(key) for row in more] for key in schema}
        agreement = evaluation.agreement(self.reference, table, self.names, self.threshold)
        self.numbers = agreement.hstack(pl.DataFrame(columns, schema)).fill_nan(None)

    def pairs(self, name: str) -> pl.DataFrame:
        """The texts that have both scores."""
        both = {"truth": pl.col(FILED + name), "guess": pl.col(name)}
        return self.table.select("text", prompt=self.prompts, **both).drop_nulls()

    def _resampled(self, name: str) -> dict[str, float]:
        rows = self.pairs(name)
        found: dict[str, float] = {"n_unscored": self.reference[name].count() - len(rows)}
        if rows.is_empty():
            return found
        truth, guess = (rows[side].cast(pl.Float64).to_numpy() for side in ("truth", "guess"))
        groups = rows["prompt"].rank("dense").to_numpy().astype(np.intp) - 1
        weights = bootstrap.weights(groups.max() + 1, np.uint8).T

        def interval(key: str, draws: Iterable[float]) -> None:
            ends = bootstrap.interval(np.fromiter(draws, float))
            found.update(zip((key, f"{key}_low", f"{key}_high"), ends, strict=True))

        interval("pearson", bootstrap.pearson(truth, guess, groups))
        high, flagged = evaluation.is_high(truth, self.threshold), guess >= self.threshold
        if high.any() or not math.isnan(self.threshold):
            places = np.unique(guess, return_inverse=True)[1]
            interval("auroc", (evaluation.auroc(high, places, each[groups]) for each in weights))
            found["n_high"] = int(high.sum())
        if high.any() and not high.all() and not math.isnan(self.threshold):
            interval("kappa", (evaluation.kappa(high, flagged, each[groups]) for each in weights))
            matched = np.sort(guess)[-high.sum()]  # as many texts reach it as the file has high
            found |= {"n_flagged": int(flagged.sum()), "matched_threshold": matched}
            found["matched_kappa"] = evaluation.kappa(high, guess >= matched, np.ones(len(high)))
        return found

    def worst(self) -> Examples | None:
        rows, gap = [], pl.col("guess") - pl.col("truth")
        for name, sign in itertools.product(self.reference.columns, (1, -1)):
            off = self.pairs(name).filter(sign * gap > 0).sort(-sign * gap, maintain_order=True)
            for text, prompt, *scores in off.head(WORST).iter_rows():
                texts = (prompt if prompt != text else "", text)
                cut = (each[:LONGEST] + "…" * (len(each) > LONGEST) for each in texts)
                rows.append([*cut, name, *map(wording.number, scores)])
        caption = f"The worst disagreements: up to {WORST} in each direction for an attribute."
        header = ["Prompt", "Text", "Attribute", "The file", "The scorer"]
        return Examples(caption, header, rows, 2) if rows else None


@exhibit(
    FIGURE + TABLE,
    "The scorer against reference scores",
    inputs.just(Input("reference")),
    needs="scorer_check",
    core=True,
    version=2,
    rests_on=lambda study: {"summary": study.summary},
)
def scorer_check(data: Results) -> Content:
    check = Check(data)
    table, names, threshold, agreement = check.table, check.names, check.threshold, check.numbers
    calibration = evaluation.calibration(check.reference, table, names)

    figure, panels = style.wrapped_panels(len(names), sharey=False)
    for axes, name in zip(panels, names, strict=True):
        bins = calibration.filter(attribute=name)
        axes.set_title(style.wrap(name, 30))
        if bins.is_empty():
            style.say(axes, "No text has both scores.")
            continue
        x, y, n = (bins[column].to_numpy() for column in ("predicted", "reference", "n"))
        axes.axline((x[0], x[0]), slope=1, color=style.GREY, linewidth=0.6)
        axes.plot(x, y, color=style.BLUE, linewidth=0.8)
        axes.scatter(x, y, s=5 + 90 * n / n.max(), color=style.BLUE, linewidths=0)
        axes.set(xlabel="The scorer's score", ylabel="The file's score")
        axes.margins(0.08)

    def cell(row: Json, key: str) -> Cell:
        value = wording.number(row[key], "bias" in key, 3)
        ends = row.get(f"{key}_low"), row.get(f"{key}_high")
        return (value, span) if (span := wording.span(*ends)) else value

    keys = [key for key in HEADS if key not in OF_MAXIMA or data.study.summary == "max"]
    rows: list[list[Cell]] = [
        [row["attribute"], f"{row['n']:,}", *(cell(row, key) for key in keys)]
        for row in agreement.iter_rows(named=True)
    ]
    unmatched = agreement.filter(n=0)["attribute"]
    at = f"Kappa, agreement, precision and recall are at a threshold of {threshold:g}."
    return Content(
        "The file's mean score in ten equal bins of the scorer's. On the grey line they agree; "
        "larger dots hold more texts. Texts that a scorer was trained on flatter it.",
        f"Scorer: {data.scorer('reference')}. {wording.counted(table.height, 'text')}.",
        [f"No text has both scores for {wording.listed(unmatched)}."] if len(unmatched) else [],
        Plot(figure, calibration),
        Table(
            agreement,
            ["Attribute", "Texts", *map(HEADS.__getitem__, keys)],
            rows,
            caption="The scorer against the file's scores. A bias is the scorer's value minus the "
            "file's, and the 95% intervals resample prompts. "
            f"{wording.NO_THRESHOLD if math.isnan(threshold) else at}",
        ),
        check.worst(),
    )
