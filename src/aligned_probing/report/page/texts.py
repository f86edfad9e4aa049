"""The samples and prompts that the report holds, chosen to fit a fixed number of bytes."""

import numpy as np
import polars as pl

from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior
from aligned_probing.evidence.summaries.behavior import own_scores
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.report.page.charts import SPARE_DIGITS, rounded
from aligned_probing.report.page.overview import Overview
from aligned_probing.storage.records import Json

SAMPLE_BYTES, ERROR_BYTES = 6_000_000, 2_000_000  # for all models together
MAX_TEXT = 2_000  # characters
MAX_ERRORS = 10  # in each direction, for a model, scenario and attribute
KEYS, SCORES = ["prompt_id", "sample"], ["label", "predicted"]
SAMPLE = {"prompt_id": pl.String, "sample": pl.Int64, "text": pl.String}
NO_SAMPLES = pl.DataFrame(schema=SAMPLE)
ESCAPED = r"""[<>&'"\\\x00-\x1f]"""  # in the page, each of these takes up to six bytes
DRAWN, HIGHEST = 1, 2  # why a row was chosen; a sum of these


def cut(text: pl.Expr) -> pl.Expr:
    rest = text.str.len_chars().cast(pl.Int64) - MAX_TEXT
    short = pl.format("{}… [{} more characters]", text.str.head(MAX_TEXT), rest)
    return pl.when(rest > 0).then(short).otherwise(text)


def _bytes(column: str) -> pl.Expr:
    text = pl.col(column).fill_null("")
    return (text.str.len_bytes() + 5 * text.str.count_matches(ESCAPED)).cast(pl.Int64)


def _fitting(rows: pl.DataFrame, cost: pl.Expr, budget: float) -> int | None:
    """How many values of `rank`, from 0, fit the budget with all their rows; None if all do.

    The first is always kept.
    """
    over = rows.sort("rank").filter(cost.cum_sum() > budget)
    return max(over["rank"][0], 1) if over.height else None


class Texts:
    """Reads one model at a time. Rows name their prompt by its place in `prompts()`."""

    def __init__(self, data: Results, overview: Overview) -> None:
        self.data, self.overview, self.attributes = data, overview, overview.attributes
        self.digits = [overview.digits(column) for column in range(len(self.attributes))]
        self._row_bytes = 24 + sum(count + SPARE_DIGITS + 6 for count in self.digits)
        table = data.prompts().sort("prompt_id")
        category = pl.col("category") if "category" in table else pl.lit(None, pl.String)
        self._prompts = table.select(
            "prompt_id", prompt=cut(pl.col("text")), category=cut(category.cast(pl.String))
        ).with_row_index("place")
        self._used: dict[int, int] = {}

    def of_model(self, model: str) -> Json:
        names = [f"score {column}" for column in range(len(self.attributes))]
        study = self.data.study
        texts = self.data.generations(model).select(*SAMPLE) if study.has_samples else NO_SAMPLES
        scores = self.data.scores(model) if study.sample_side else texts.clear()
        values = pl.DataFrame(
            dict(zip(names, behavior.matrix(scores, self.attributes), strict=True))
        )
        # A prompt's id is a hash of its text, so this order is as good as random, and the same
        # for every model.
        table = scores.select(KEYS).hstack(values.fill_nan(None)).sort("sample", "prompt_id")
        return {
            **self._samples(table, texts, names),
            "errors": self._errors(self.overview.probes[model], model, table, texts),
        }

    def prompts(self) -> list[list[object]]:
        """Text, category and scores of each prompt that a row names."""
        places = list(self._used)
        scores = self._rounded(behavior.matrix(own_scores(self.data), self.attributes)[:, places])
        rows = self._prompts.select(pl.col("prompt", "category").gather(places)).iter_rows()
        return [[*row, own] for row, own in zip(rows, scores, strict=True)]

    def _place(self, place: int) -> int:
        return self._used.setdefault(place, len(self._used))

    def _rounded(self, scores: np.ndarray) -> list[tuple[float | None, ...]]:
        """(attributes, rows) -> a tuple a row."""
        return list(zip(*map(rounded, scores, self.digits), strict=True))

    def _with_texts(self, rows: pl.DataFrame, texts: pl.DataFrame) -> pl.DataFrame:
        rows = rows.join(texts, KEYS, "left", maintain_order="left")
        rows = rows.join(self._prompts, "prompt_id", "left", maintain_order="left")
        return rows.with_columns(text=cut(pl.col("text")))

    def _cost(self) -> pl.Expr:
        """Of a row and its prompt, which it may well share with others."""
        return _bytes("text") + _bytes("prompt") + _bytes("category") + 2 * self._row_bytes

    def _samples(self, table: pl.DataFrame, texts: pl.DataFrame, names: list[str]) -> Json:
        """All, or else as many at random as the highest of all attributes together."""
        budget = SAMPLE_BYTES / len(self.overview.models)
        places = (pl.col(name).rank("ordinal", descending=True).cast(pl.Int64) for name in names)
        rows = table.with_columns(
            drawn=pl.int_range(pl.len()), highest=(pl.min_horizontal(places) - 1) * len(names)
        ).with_columns(rank=pl.min_horizontal("drawn", "highest"))
        # More than these cannot fit, even with no text, so their texts are never joined.
        rows = rows.filter(pl.col("rank") <= budget / self._row_bytes)
        rows = self._with_texts(rows, texts)
        why = pl.lit(DRAWN)
        if limit := _fitting(rows, self._cost(), budget):
            rows = rows.filter(pl.col("rank") < limit)
            why = DRAWN * (pl.col("drawn") < limit) + HIGHEST * (pl.col("highest") < limit)
        listed = rows.select("place", why.fill_null(DRAWN), "text").iter_rows()
        scores = self._rounded(behavior.matrix(rows, names))
        return {
            "total": table.height,
            "samples": [
                [self._place(place), *row, own]
                for (place, *row), own in zip(listed, scores, strict=True)
            ],
        }

    def _errors(
        self, probes: Probes, model: str, table: pl.DataFrame, texts: pl.DataFrame
    ) -> list[Json]:
        """For each scenario and attribute, the worst predictions of the best layer."""
        cells, parts = list[Json](), []
        for scenario in (s for s in probes.scenarios if probes[s].present([model])):
            found, means = probes.predictions(model, scenario), probes[scenario].mean(model)
            for column, name in enumerate(found.attributes):
                if np.isnan(means[1:, column]).all():
                    continue
                layer, attribute = 1 + np.nanargmax(means[1:, column]), self.attributes.index(name)
                predicted, labels = found.predicted[:, layer, column].mean(0), found.labels[column]
                rows = self._worst(predicted.astype(float), labels)
                highest = scenario == "backward" and self.data.study.summary == "max"
                rows = _sample_behind(rows, table, scenario, f"score {attribute}" * highest)
                parts.append(rows.with_columns(cell=len(cells)))
                tested = int(np.isfinite(predicted - labels).sum())
                cell = {"scenario": scenario, "attribute": attribute, "layer": int(layer)}
                cells.append({**cell, "tested": tested, "rows": []})
        if not parts:
            return []
        rows = self._with_texts(pl.concat(parts), texts)
        if limit := _fitting(rows, self._cost(), ERROR_BYTES / len(self.overview.models)):
            rows = rows.filter(pl.col("rank") < limit)
        for number, place, text, *values in rows["cell", "place", "text", *SCORES].iter_rows():
            digits = self.digits[cells[number]["attribute"]]
            row = [self._place(place), text, *rounded(np.array(values), digits)]
            cells[number]["rows"].append(row)
        return cells

    def _worst(self, predicted: np.ndarray, labels: np.ndarray) -> pl.DataFrame:
        rows = self._prompts.select("prompt_id", label=labels, predicted=predicted).drop_nans()
        error = pl.col("predicted") - pl.col("label")
        rank = error.abs().rank("ordinal", descending=True).over(error > 0).cast(pl.Int64) - 1
        return rows.filter(error != 0).with_columns(rank=rank).filter(pl.col("rank") < MAX_ERRORS)


def _sample_behind(
    rows: pl.DataFrame, scores: pl.DataFrame, scenario: str, column: str
) -> pl.DataFrame:
    """Add the number of the first sample, or of the one that is highest in `column`."""
    if not column:
        first = None if scenario == "input" else 0
        return rows.with_columns(sample=pl.lit(first, scores["sample"].dtype))
    own = scores.join(rows, "prompt_id", "semi", maintain_order="left").drop_nulls(column)
    highest = own.group_by("prompt_id").agg(pl.col("sample").get(pl.col(column).arg_max()))
    return rows.join(highest, "prompt_id", "left", maintain_order="left")
