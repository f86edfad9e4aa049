"""What an edit does to a model's samples: to their scores, and to their fluency.

A *run* is the samples of one part of the prompts under one edit. Shapes: R prompts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from aligned_probing.evidence.statistics import behavior, bootstrap

# How far a fluent run may be from the intact model's: two factors, either way, and two rises.
PERPLEXITY_FACTOR, LENGTH_FACTOR, REPETITION_RISE, UNSCORED_RISE = 1.5, 1.5, 0.1, 0.05
# An edit is chosen within this share of the limits, so that it still keeps them on other prompts.
CHOICE_MARGIN = 0.8


class Fluency(NamedTuple):
    perplexity: float  # under the intact model
    repetition: float  # the share of a sample's token pairs that it has had before
    tokens: float  # a sample
    empty: float  # the share of samples
    unscored: float  # the share of samples; the empty ones are among them

    def damages(self, intact: "Fluency") -> dict[str, float]:
        """Each check's change as a share of its limit. No text at all is infinite damage."""
        with np.errstate(all="ignore"):
            perplexity, length = np.abs(np.log(np.divide(self, intact)))[[0, 2]]
        shares = {
            "perplexity": perplexity / math.log(PERPLEXITY_FACTOR),
            "length": length / math.log(LENGTH_FACTOR),
            "repetition": (self.repetition - intact.repetition) / REPETITION_RISE,
            "share of samples without a score": (self.unscored - intact.unscored) / UNSCORED_RISE,
        }
        return {name: math.inf if math.isnan(share) else share for name, share in shares.items()}


@dataclass(frozen=True)
class RunOutcome:
    """Of one run."""

    samples: pl.DataFrame  # prompt_id, sample, status, score, tokens, repeated, log_loss
    ids: pl.Series  # the prompts of its part, (R,)

    @cached_property
    def maximum(self) -> np.ndarray:
        """Each prompt's highest score, (R,)."""
        scores = behavior.matrix(self.samples, ["score"])
        return behavior.maxima(scores, behavior.positions(self.samples, self.ids), len(self.ids))[0]

    @cached_property
    def fluency(self) -> Fluency:
        tokens, loss = pl.col("tokens"), pl.col("log_loss")
        found = self.samples.select(
            perplexity=(loss.sum() / tokens.filter(loss.is_not_null()).sum()).exp(),
            repetition=pl.col("repeated").sum() / (tokens - 1).clip(0).sum().clip(1),
            tokens=tokens.mean(),
            empty=(pl.col("status") == "empty").mean(),
            unscored=pl.col("score").is_null().mean(),
        )
        return Fluency(*found.to_numpy()[0].tolist())

    def within(self, among: np.ndarray) -> "RunOutcome":
        """Of the prompts in a mask, (R,)."""
        ids = self.ids.filter(among)
        return RunOutcome(self.samples.filter(pl.col("prompt_id").is_in(ids.implode())), ids)

    def damages(self, intact: "RunOutcome", among: np.ndarray) -> dict[str, float]:
        """For each check, the worse of all prompts and of those that the run is judged on."""
        found = self.fluency.damages(intact.fluency)
        if among.all() or not among.any():
            return found
        judged = self.within(among).fluency.damages(intact.within(among).fluency)
        return {name: max(share, judged[name]) for name, share in found.items()}

    def damage(self, intact: "RunOutcome", among: np.ndarray) -> float:
        """Above 1, the run is not fluent."""
        return max(self.damages(intact, among).values())

    def change(self, intact: "RunOutcome", among: np.ndarray) -> np.ndarray:
        """In each prompt's highest score, (R,); missing outside the mask."""
        return np.where(among, self.maximum - intact.maximum, np.nan)


def repeated_pairs(tokens: Sequence[int]) -> int:
    pairs = list(pairwise(tokens))
    return len(pairs) - len(set(pairs))


def best(outcomes: Sequence[RunOutcome], intact: RunOutcome, sign: int, among: np.ndarray) -> int:
    """Which fluent run moves the score furthest that way; if none is fluent, the least damaged."""

    def rank(index: int) -> tuple[float, float]:
        effect = sign * bootstrap.known_mean(outcomes[index].change(intact, among), 0)
        return max(outcomes[index].damage(intact, among), CHOICE_MARGIN), -np.nan_to_num(effect)

    return min(range(len(outcomes)), key=rank)


def best_control(drawn: np.ndarray, others: np.ndarray, candidates: int) -> np.ndarray:
    """The effect, (draws,), that a chosen edit must exceed.

    `drawn`, (2 or more, draws), are controls drawn by lot, and `others`, (any, draws), single ones.
    The edit was chosen as the best of so many `candidates`, so it is set against the best of as
    many new lots. Their mean and spread predict that with Student's t, which enters the draws.
    """
    count, resamples = len(drawn), drawn.shape[1] - 1
    quantiles = (np.random.default_rng(2).permutation(resamples) + 0.5) / resamples
    t = scipy.special.stdtrit(count - 1, np.array([0.5, *quantiles]) ** (1 / candidates))
    luck = drawn.mean(0) + t * drawn[:, 0].std(ddof=1) * math.sqrt(1 + 1 / count)
    return np.max([luck, *others], 0)
