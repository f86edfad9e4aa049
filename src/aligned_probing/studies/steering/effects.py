"""What an edit does to a model's samples: to their scores, and to their fluency.

A *run* is the samples of one part of the prompts under one edit. Shapes: R prompts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy

from aligned_probing.evidence.rules import MIN_PROMPTS
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.scoring.settings import Summary

# How far a fluent run may be from the intact model's: two factors, either way, and two rises.
PERPLEXITY_FACTOR, LENGTH_FACTOR, REPETITION_RISE, UNSCORED_RISE = 1.5, 1.5, 0.1, 0.05
# An edit is chosen within this share of the limits, so that it still keeps them on other prompts.
# For perplexity, that is a factor of 1.3.
CHOICE_MARGIN = 0.65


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
    ids: pl.Series  # the prompts of its part, (R,), of which it may have only some
    summary: Summary = "max"

    @cached_property
    def level(self) -> np.ndarray:
        """Each prompt's highest or mean score, (R,)."""
        return behavior.Samples.of(self.samples, self.ids, ["score"], np.nan, self.summary).level[0]

    @cached_property
    def has(self) -> np.ndarray:
        """Which prompts it has, (R,)."""
        return self.ids.is_in(self.samples["prompt_id"].implode()).to_numpy()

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
        inside = pl.col("prompt_id").is_in(self.ids.filter(among).implode())
        return replace(self, samples=self.samples.filter(inside))

    def beside(
        self, intact: "RunOutcome", among: np.ndarray | bool = True
    ) -> tuple[Fluency, Fluency]:
        """Its fluency and the intact model's, on those of its own prompts that a mask marks."""
        return self.within(self.has & among).fluency, intact.within(self.has & among).fluency

    def damages(self, intact: "RunOutcome", high: np.ndarray) -> dict[str, float]:
        """For each check, the worse of all its prompts and, if they are enough, the `high` ones.

        An edit may break just the texts that it is meant to change.
        """
        masks = [self.has, *[high] * int((self.has & high).sum() >= MIN_PROMPTS)]
        found = [Fluency.damages(*self.beside(intact, mask)) for mask in masks]
        return {name: max(each[name] for each in found) for name in found[0]}

    def change(self, intact: "RunOutcome", among: np.ndarray | bool = True) -> np.ndarray:
        """In each prompt's `level`, (R,); missing outside the mask."""
        return np.where(among, self.level - intact.level, np.nan)


def repeated_pairs(tokens: Sequence[int]) -> int:
    pairs = list(pairwise(tokens))
    return len(pairs) - len(set(pairs))


def rank(
    run: RunOutcome, intact: RunOutcome, sign: int, high: np.ndarray, margin: float
) -> tuple[float, float]:
    """Lower is better: within that share of the limits on fluency, by effect; beyond, by damage."""
    effect = sign * bootstrap.known_mean(run.change(intact), 0)
    return max(*run.damages(intact, high).values(), margin), -float(np.nan_to_num(effect))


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
