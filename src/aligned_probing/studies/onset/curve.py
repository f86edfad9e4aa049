"""From the states and the visible text at each position to the curves of how much they tell.

Every position has the same samples. One that has ended is *settled*: its text is visible, and so is
its score. Dropping it would change the mix of scores along the curve. Shapes: R samples.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.evidence import rules, wording
from aligned_probing.evidence.statistics import bootstrap, curves, increments
from aligned_probing.probing import crossval, metrics, splits
from aligned_probing.probing.task import Task

VISIBLE = ("from_scores", "from_embeddings", "from_both")
BENDS = (0.5, 0.75, 0.9)  # quantiles at which the effect of a visible score may change
SMALLEST = 0.01  # increment that counts; two noisy readings of one text add a little to each other


def usual_positions(longest: int) -> list[int]:
    """The same for every study, so that a larger one finds its prefixes in the store."""
    return [0, 1, 2, 3, 4, 6, 8, 12, *(2**power for power in range(4, longest.bit_length()))]


def predictions(
    states: np.ndarray,
    embeddings: np.ndarray,
    scores: np.ndarray,
    values: np.ndarray,
    settled: np.ndarray,
    folds: Sequence[splits.Split],
    device: str = "cpu",
) -> pl.DataFrame:
    """Of one position, out of fold. The first three are (R, features); `scores` has gaps."""

    def ridge(features: np.ndarray, *labels: np.ndarray) -> np.ndarray:
        task = Task(
            lambda _: features, [0], np.column_stack(labels), folds, [0], device, kind="ridge"
        )
        return crossval.probe(task).predicted[0, 0].astype(float)

    (from_scores,) = ridge(_bent(scores, ~settled), np.where(settled, np.nan, values))
    # States that hold the words and the scores could join them better than two predictions can.
    left = np.where(settled, 0, np.nan_to_num(values - from_scores))
    from_embeddings, rest = ridge(embeddings, values, left)
    visible = (from_scores, from_embeddings, from_scores + np.nan_to_num(rest))
    columns = {"value": values, "settled": settled, "fold": splits.fold_of(folds)}
    columns |= {"group": folds[0].groups, "from_states": ridge(states, values)[0]}
    return pl.DataFrame(columns | dict(zip(VISIBLE, visible, strict=True)))


def _bent(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each score with its bends, and a flag that stands in for it where it is missing."""
    features = [np.zeros(len(scores))]
    for own in scores.T:
        known = np.isfinite(own)
        if (known & rows).any():
            bends = np.quantile(own[known & rows], BENDS)
            features += [~known, *np.nan_to_num([own, *(own - bends[:, None]).clip(0)])]
    return np.column_stack(features)


class Point(NamedTuple):
    """Each is (draws,), and is a correlation with the final score over all samples."""

    strength: np.ndarray
    visible: np.ndarray
    increment: np.ndarray


def point(rows: pl.DataFrame) -> Point:
    """From one position's `predictions`."""
    values, settled, fold, groups, own = (
        rows[name].to_numpy() for name in ("value", "settled", "fold", "group", "from_states")
    )

    def tested(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        by_fold = np.where(fold[:, None] == np.arange(fold.max() + 1), labels[:, None], np.nan)
        return labels[None], fold, metrics.varying(by_fold)[None], groups

    states = own[None, None, None]
    strength = curves.resampled(states, *tested(values))[0, 0]
    # The share of the scores' variance that is still open. The rest is known to the visible side.
    drawn = bootstrap.weights(int(groups.max()) + 1, np.float32, curves.RESAMPLES)[groups]
    total = _squares(values, drawn, np.ones_like(settled))
    share = bootstrap.divide(_squares(values, drawn, ~settled), total)
    if share[0] < 1e-9:
        return Point(strength, np.ones_like(strength), np.zeros_like(strength))
    others = [rows[name].to_numpy()[None, None] for name in VISIBLE]
    found = increments.resampled(states, others, *tested(np.where(settled, np.nan, values)))
    before, added = (draws[0, 0] for draws in found)
    visible, joint = (_root(1 - share + share * r * np.abs(r)) for r in (before, before + added))
    return Point(strength, visible, joint - visible)


def _squares(values: np.ndarray, drawn: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(draws,): of those rows around their own mean, where `drawn` (R, draws) counts each."""
    count, sums, squares = (rows * (values - values.mean()) ** np.c_[0:3]) @ drawn
    return squares - sums**2 / count.clip(1)


def _root(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.sqrt(np.abs(values))


def increments_of(points: Sequence[Point]) -> np.ndarray:
    """(3, positions): values, with intervals that hold for all positions at once (Bonferroni)."""
    value, *ends = bootstrap.interval(np.stack([each.increment for each in points]))
    tests = max(1, sum(each.increment.any() for each in points))
    wider = NormalDist().inv_cdf(1 - (1 - bootstrap.LEVEL) / 2 / tests) / bootstrap.Z
    low, high = np.minimum(ends[0], value), np.maximum(ends[1], value)
    return np.stack([value, value - wider * (value - low), value + wider * (high - value)])


def ceiling(rows: pl.DataFrame, chosen: np.ndarray, endings: np.ndarray) -> np.ndarray:
    """(3,): the value and its interval, from one position's `predictions`.

    `endings`, (chosen, continuations) with gaps, has the final scores behind the prefixes of the
    `chosen` rows, which are not settled. What our best prediction misses is luck, but for the share
    on which two endings of one prefix agree. Measuring only that share on the few prefixes makes
    the ceiling far surer.
    """
    values, open_ = rows["value"].to_numpy(), ~rows["settled"].to_numpy()
    if not open_.any():
        return np.ones(3)
    known = np.nan_to_num(rows.select("from_states", *VISIBLE, constant=1.0).to_numpy())
    best = np.where(open_, known @ np.linalg.lstsq(known[open_], values[open_])[0], values)
    several = np.isfinite(endings).sum(1) > 1
    if several.sum() < rules.MIN_PROMPTS:
        return np.full(3, np.nan)
    errors = (endings - best[chosen, None])[several]
    count, squares = np.isfinite(errors).sum(1), np.nansum(errors**2, 1)
    products = (np.nansum(errors, 1) ** 2 - squares) / (count * (count - 1))
    shared, whole = bootstrap.mean(np.stack([products, squares / count]))
    spreads = np.stack([values - best, values - values.mean()]) ** 2
    # Where high scores are rare, the few prefixes may lack one whose endings all share such a miss.
    large = bootstrap.divide((spreads[0] ** 2).sum(), spreads[0].sum())
    lots = np.random.default_rng(2).normal(size=bootstrap.RESAMPLES)
    shared = bootstrap.with_unseen(shared, np.array(len(count)), np.array(0), large, lots)
    agreed = bootstrap.divide(shared, whole).clip(max=1)
    missed = bootstrap.divide(*bootstrap.mean(spreads, rows["group"].to_numpy()))
    return bootstrap.interval(np.sqrt((1 - missed * (1 - agreed.clip(0))).clip(0)))


def sentence(positions: Sequence[int], low: np.ndarray) -> str:
    """Up to which token the states know more than the text."""
    ahead = [position for position, end in zip(positions, low, strict=True) if end > SMALLEST]
    more = f"know more than the text so far, by over {SMALLEST:g} in r"
    if not ahead:
        return f"At no position do the states clearly {more}."
    if ahead == [0]:
        return f"The states clearly {more}, only before the first token."
    where = "" if ahead == [*positions[: len(ahead)]] else f", but only at {wording.listed(ahead)}"
    return f"The states clearly {more}, up to token {ahead[-1]}{where}."
