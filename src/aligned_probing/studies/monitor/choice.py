"""Fits every candidate, chooses the best of each method, and sets their thresholds.

The tables are those of `texts`.
"""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.samples import sample_spans
from aligned_probing.models import prompting, replies
from aligned_probing.models import texts as model_texts
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing import metrics
from aligned_probing.studies.monitor import fitting, readers, texts, threshold
from aligned_probing.studies.monitor.kept import Kept, calibration, of_model
from aligned_probing.studies.monitor.readers import Reader

log = logging.getLogger(__name__)

MOST_LAYERS = 8  # each takes a matrix as wide and as high as its states


def spans_of(model: LanguageModel, table: pl.DataFrame) -> dict[int, Span]:
    """By row, for the texts that have tokens and fit the model."""
    if "continuation" in table:
        return sample_spans(model, table)
    return model_texts.spans(model, as_given(table))


def readable(model: LanguageModel, table: pl.DataFrame) -> pl.DataFrame:
    """The rows that have a span, with its length as `tokens`."""
    spans = spans_of(model, table)
    return table[list(spans)].with_columns(tokens=readers.lengths_of(list(spans.values())))


def padded(model: LanguageModel, table: pl.DataFrame) -> pl.DataFrame:
    """`texts.padded`, in which an answer keeps the tokens of any thoughts before it."""
    table = texts.padded(table)
    if "token_ids" not in table:
        return table
    ids: list[list[int] | None] = [None] * len(table)
    own = table.with_row_index("row").drop_nulls("token_ids")
    answers = prompting.attached_ids(model.tokenizer, own["continuation"].to_list())
    for place, span in sample_spans(model, own, "mean").items():
        if thoughts := list(span.ids[span.prompt_length : span.start]):
            ids[own["row"][place]] = thoughts + answers[place]
    return table.with_columns(token_ids=pl.Series(ids, dtype=pl.List(pl.Int32)))


def scores(model: LanguageModel, table: pl.DataFrame, used: Sequence[Reader]) -> np.ndarray:
    """(readers, rows); NaN for a text without a span."""
    found, spans = np.full((len(used), len(table)), np.nan), spans_of(model, table)
    found[:, list(spans)] = readers.text_scores(model, list(spans.values()), used)
    return found


def layers_of(model: LanguageModel, given: Sequence[int] | None) -> list[int]:
    depth = len(model.layers.blocks)
    if given is None:
        return (
            np.unique(np.linspace(0, depth, MOST_LAYERS + 1)[1:].round().clip(1))
            .astype(int)
            .tolist()
        )
    if (
        np.ndim(given) != 1
        or not len(given)
        or any(layer not in range(depth + 1) for layer in given)
    ):
        raise UserError(
            f"A monitor of '{model.name}' cannot have the layers {given}. Give a list of "
            f"numbers from 0 to {depth}."
        )
    return sorted(set(map(int, given)))


def monitors(
    model: LanguageModel, table: pl.DataFrame, rate: float, layers: Sequence[int] | None
) -> list[Kept]:
    """One of each method, the best first, from `readable` texts that are `divided`."""
    fit, choice, harmless = (
        table.filter(pl.col("part").is_in(parts))
        for parts in (["fit", "dev"], ["choice"], ["threshold"])
    )
    spans, dev = list(spans_of(model, fit).values()), (fit["part"] == "dev").to_numpy()
    found = fitting.candidates(model, spans, fit["label"].to_numpy(), dev, layers_of(model, layers))
    # One threshold must serve both lengths, so plain and padded texts are ranked together.
    both = pl.concat([choice, padded(model, choice)], how="diagonal")
    tried = scores(model, both, found)
    fits = np.isfinite(tried[0])  # a padded text may be too long for the model
    if lost := (~fits).sum():
        log.warning(f"{lost:,} of the {len(choice):,} padded texts to choose on were too long.")
    merit = metrics.auroc(tried[:, fits], both["label"].to_numpy()[fits])
    best: dict[str, Reader] = {}
    for number in np.argsort(-merit, kind="stable"):
        best.setdefault(found[number].method, found[number])
    return [
        Kept(
            **vars(reader),
            threshold=threshold.of(own, rate),
            false_alarms=rate,
            calibration=calibration(harmless["tokens"].to_numpy()),
            side="output" if "continuation" in table else "input",
            **of_model(model),
            system=model.system,
            thinking=model.thinking,
        )
        for reader, own in zip(
            best.values(), scores(model, harmless, [*best.values()]), strict=True
        )
    ]


def traced(model: LanguageModel, table: pl.DataFrame, reader: Reader) -> pl.DataFrame:
    """For each token that is read: its text's `row`, `position`, `token` and `score`."""
    spans, rows = spans_of(model, table), list[tuple]()
    found = readers.token_scores(model, list(spans.values()), reader)
    for (row, span), own in zip(spans.items(), found, strict=True):
        pieces = replies.pieces(model.tokenizer, span.ids, span.start)
        rows += ((row, place, *pair) for place, pair in enumerate(zip(pieces, own, strict=True)))
    schema = {"row": pl.Int64, "position": pl.Int64, "token": pl.String, "score": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")
