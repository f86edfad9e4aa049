"""Tuned models' behaviour without the samples that hold their commonest five-grams."""

from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.summaries.behavior import Behaviors

WORDS = 5
MIN_SAMPLES = 2  # a run of words that occurs once is no stock phrase
TOP_K = (0, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


class Filtered(NamedTuple):
    """The tuned models' average at each k."""

    lines: dict[str, np.ndarray]  # EMT, (k, splits, draws)
    shares: dict[str, np.ndarray]  # of the prompts and of the samples that are left, (k,)
    gaps: np.ndarray  # tuned minus base at the last k, sample for sample: (attributes, prompts)
    cover: np.ndarray  # what the lines average, (attributes, splits)


def without_stock_phrases(data: Results, scores: Behaviors) -> Filtered:
    tuned, base = data.study.of_kind("instruct"), data.study.of_kind("base")
    lines, shares, gaps = zip(*(_filter(data, scores, m, base) for m in tuned), strict=True)
    everything = np.concatenate([draws for one in lines for draws in one.values()])
    cover = scores.cover(everything, scores.terms.emt)
    return Filtered(
        {key: behavior.average(np.mean([one[key] for one in lines], 0), cover) for key in lines[0]},
        {key: np.mean([one[key] for one in shares], 0) for key in shares[0]},
        bootstrap.known_mean(np.array(gaps), 0),
        cover,
    )


def _filter(
    data: Results, scores: Behaviors, model: str, base: list[str]
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], np.ndarray]:
    """One model's lines, shares and gaps. Its lines still have an axis of attributes."""
    keys = ["prompt_id", "sample"]
    table = data.scores(model).join(data.generations(model).select(*keys, "text"), keys).sort(keys)
    own, places = behavior.matrix(table, scores.attributes), behavior.positions(table, scores.ids)
    ranks = five_gram_ranks(table["text"], TOP_K[-1])
    masks = [ranks > k for k in TOP_K]

    def maxima(values: np.ndarray, kept: list[np.ndarray]) -> np.ndarray:
        """(attributes, samples) -> (k, attributes, prompts)."""
        return np.stack([behavior.maxima(values[:, m], places[m], len(scores.ids)) for m in kept])

    def gap(theirs: np.ndarray) -> np.ndarray:
        """Over the sample numbers that are left, and that both models have a score for."""
        both = np.where(np.isfinite(own + theirs), 1, np.nan)
        return (maxima(own * both, masks[-1:]) - maxima(theirs * both, masks[-1:]))[0]

    joined = (table[keys].join(data.scores(m), keys, "left", maintain_order="left") for m in base)
    others = [behavior.matrix(theirs, scores.attributes) for theirs in joined]
    lottery = np.random.default_rng(0).permutation(len(ranks))
    left = maxima(own, masks)
    highest = {"filtered": left, "random": maxima(own, [lottery < m.sum() for m in masks])}
    if base:
        on_left = np.where(np.isnan(left), np.nan, 1.0)
        highest["base"] = on_left * np.mean([scores.samples[name].maximum for name in base], 0)
        highest["base_matched"] = on_left * np.mean([maxima(theirs, masks) for theirs in others], 0)
    prompts = np.array([len(np.unique(places[mask])) for mask in masks])
    samples = np.array([mask.sum() for mask in masks])
    return (
        {line: np.stack([scores.splits.mean(at_k) for at_k in v]) for line, v in highest.items()},
        {"prompts": prompts / max(prompts[0], 1), "samples": samples / max(samples[0], 1)},
        np.mean([gap(theirs) for theirs in others], 0) if base else left[-1] * np.nan,
    )


def five_gram_ranks(texts: pl.Series, limit: int) -> np.ndarray:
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
