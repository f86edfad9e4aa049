"""Finds the stock phrases of a model: the runs of five words that most samples share."""

import numpy as np
import polars as pl

WORDS = 5
MIN_SAMPLES = 2  # a run of words that occurs once is no stock phrase


def ranks(texts: pl.Series, limit: int) -> np.ndarray:
    """For each text, the best rank (from 1) that it holds among the `limit` commonest five-grams.

    Words lie between white space and are lower-cased. A text counts once for a five-gram, and
    ties go by the alphabet. A text with none of them has an infinite rank.
    """
    word, row = pl.col("word"), pl.col("row")
    grams = (
        pl.LazyFrame({"word": texts})
        .with_row_index("row")
        .with_columns(word.str.to_lowercase().str.extract_all(r"\S+"))
        .explode("word")
        .select(
            row,
            gram=pl.concat_str([word.shift(-step) for step in range(WORDS)], separator=" "),
            whole=row == row.shift(1 - WORDS),
        )
        .filter("whole")
        .unique(["row", "gram"])
        .collect()
    )
    top = (
        grams.group_by("gram")
        .len()
        .filter(pl.col("len") >= MIN_SAMPLES)
        .sort(["len", "gram"], descending=[True, False])
        .head(limit)
        .with_row_index("rank", offset=1)
    )
    held = grams.join(top, "gram").group_by("row").agg(pl.col("rank").min())
    best = np.full(len(texts), np.inf)
    best[held["row"].to_numpy()] = held["rank"].to_numpy()
    return best
