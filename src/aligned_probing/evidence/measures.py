"""What the function of a claim reads, and what it returns."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.summaries.behavior import Behaviors, Part
from aligned_probing.evidence.summaries.probes import Probes


class Untestable(Exception):
    """The study cannot test a claim; the message says why."""


@dataclass(frozen=True)
class Measure:
    """The quantity that one finding's rule tests."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int = 0  # prompts, or groups, in the smallest part behind it; with `p`, attributes or models
    p: float | None = None
    summary: str = ""  # the numbers behind it, in words
    obstacle: str | None = None  # why no verdict can rest on it
    folds: int | None = None  # set for a t interval over so many folds
    points: str = ""  # with `p`: what `n` counts
    spread: float = 0.0  # with `p`: the range of the strengths behind the correlation
    advice: str = ""  # what would settle it, where more of the study's prompts would not
    part: str = ""  # the prompts that `n` counts, if they are not all
    scale: float = 0.0  # for a mean over prompts: how far one prompt's number can lie from the rest
    shuffled: float = 0.0  # the p of a permutation test against no effect at all
    p_against: Callable[[float], float] | None = None  # by bound, if the interval doesn't tell it
    readings: tuple["Measure", ...] = ()  # of `Matched`; each must show the same

    @classmethod
    def of(
        cls, ends: np.ndarray, n: int | Part, summary: str = "", obstacle: str | None = None
    ) -> "Measure":
        """From a value and the two ends of its interval."""
        value, low, high = (float(end) if math.isfinite(end) else None for end in ends)
        count, part = n if isinstance(n, Part) else (int(n), "")
        return cls(value, low, high, count, None, summary, obstacle, part=part)

    @classmethod
    def drawn(
        cls, draws: np.ndarray, n: int | Part, summary: str = "", obstacle: str | None = None
    ) -> "Measure":
        """From a statistic's bootstrap draws."""
        return cls.of(bootstrap.interval(draws), n, summary, obstacle)

    def with_reading(self, other: "Measure") -> "Measure":
        """This value, with the interval or the p that allows for both."""
        both = replace(self, readings=(self, other))
        if self.p is not None:
            return replace(both, p=max(self.p, other.p or 1.0))
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return replace(self, low=None, high=None)
        return replace(both, low=min(self.low, other.low), high=max(self.high, other.high))


def numbers(
    values: Sequence[float] | np.ndarray, signed: bool = False, least: int = 2
) -> list[str]:
    """For a summary, with more decimals where the scores are small."""
    digits = wording.enough(values, least)
    return [wording.number(value, signed, digits) for value in values]


class Evidence:
    """A study's numbers, each loaded once for all claims.

    `probes` gives the study's own kind of probe, and in the copy from `by_ridge`, ridge.
    `other` names one of `other_scorers`, if the claims are put to that one.
    """

    def __init__(self, data: Results, other: str | None = None) -> None:
        self.data, self.study, self.other, self.ridge = data, data.study, other, False
        self.headline = data.study.headline_models()
        self._behavior = cache(lambda models, humans: Behaviors(data, models, humans, matched=True))
        self._probes = cache(lambda models, kinds: Probes(data, models, *kinds))

    def by_ridge(self) -> "Evidence":
        twin = copy(self)
        twin.ridge = True
        return twin

    def behavior(self, models: Sequence[str], humans: bool = False) -> Behaviors:
        return self._behavior(tuple(models), humans)

    def probes(self, models: Sequence[str], *controls: str) -> Probes:
        other = self.ridge and self.study.config.probing.kind != "ridge"
        return self._probes(tuple(models), controls or ("ridge" if other else "probes",))
