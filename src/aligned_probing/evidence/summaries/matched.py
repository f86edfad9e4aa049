"""Strengths that can be set against each other.

A strength depends on its labels as well as on the states: on which prompts have one, on how common
high ones are, and for `backward` on how much of a label is luck. So sides are tested on the prompts
that all of them have, and where their labels differ, those differences are taken out.

That mends the test, but each probe has still learnt from its own labels. So there is a second
*reading*, which errs the other way, and a claim must survive both. They lie one after the other
along the axis of draws, so that any arithmetic on strengths carries both along.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics import bootstrap, ceiling, curves, matching
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.probing import metrics
from aligned_probing.scoring.words import TOXICITY, words_for

MIN_OVERLAP = 0.2  # the share of a side's prompts that matching must keep
DRAWS = 1 + curves.RESAMPLES  # of one reading
VALUES = slice(None, None, DRAWS)  # each reading's value on the data
SHARED = "on the prompts that all sides have"
BY_HISTOGRAM = "as rank correlations, on prompts with the same mix of scores"
BY_CEILING = "as a share of its ceiling"
NO_CEILING = (
    "The sides' labels differ in how much of them is luck, and AUROC has no ceiling that would "
    "take that out. Set each side against a number, or with several samples use `spearman`."
)


class Side(NamedTuple):
    model: str
    scenario: str
    attributes: Sequence[str] = ()  # by default, all that are probed


class Tested(NamedTuple):
    """A side's probes. Labels and weights are (attributes, prompts)."""

    scenario: str
    attributes: Sequence[str]
    labels: np.ndarray
    # From sets of labels, weights and whether to rank: the average (layers, attributes, draws).
    strength: Callable[[Sequence[np.ndarray], np.ndarray, bool], np.ndarray]
    samples: Callable[[], np.ndarray] | None  # (attributes, prompts, samples), if luck has a part
    scorers: Collection[str] = ()
    among: np.ndarray | bool = True  # the prompts that it is tested on


class Matching:
    """Makes one claim's comparisons, and keeps what must be said of them."""

    def __init__(self, groups: bootstrap.Groups, summary: str, measure: str = "pearson") -> None:
        self.groups, self.summary, self.measure = groups, summary, measure
        self.units, self.part = sys.maxsize, ""  # the fewest prompts behind a value, and which
        self.obstacle: str | None = None
        self._ways: dict[str, dict[str, None]] = {}  # the scenarios that were matched in each way

    @property
    def how(self) -> str:
        """Why the tested numbers are not the figure's; empty if they are."""
        ways = (f"{wording.listed(scenarios)} {way}" for way, scenarios in self._ways.items())
        return f"So that like meets like, the test takes {'; '.join(ways)}." * bool(self._ways)

    def match(self, sides: Sequence[Tested]) -> list[np.ndarray]:
        """Each side's (layers, attributes, 2 x draws). Attributes are matched by their place."""
        labels = np.stack([side.labels for side in sides])
        known = np.isfinite(labels).all(0)
        shared = np.stack([known & side.among for side in sides])  # (sides, attributes, prompts)
        self._count(shared, labels)
        lucky = any(side.samples for side in sides)
        alike = (shared == shared[0]).all() and (labels == labels[0])[shared].all()
        if alike or self.measure == "auroc":  # which does not depend on how common a label is
            first = second = self._plain(sides, shared)
            if (np.isfinite(labels) != known).any():
                self._note(SHARED, sides)
            if lucky and not alike:
                self.obstacle = NO_CEILING
        elif lucky:
            first, second = self._of_ceilings(sides, shared)
        else:
            # A probe does best on the mix that it learnt, so matching favours the side nearest it.
            first, second = self._on_one_mix(sides, labels, shared), self._plain(sides, shared)
        unlike = (labels != labels[0])[:, known].any()
        if unlike and len({name for side in sides for name in side.scorers}) > 1:
            self.obstacle = "The labels come from different scorers, so they cannot be matched."
        learnt = np.isfinite(labels).sum(-1)
        second = list(map(self._with_more_data, second, bootstrap.divide(learnt, learnt.max(0))))
        return [np.concatenate(readings, -1) for readings in zip(first, second, strict=True)]

    def _with_more_data(self, r: np.ndarray, share: np.ndarray) -> np.ndarray:
        """The most that a probe could read, had it not learnt from only a `share` (attributes,).

        That is if all of its error came from having few prompts.
        """
        if self.measure == "auroc":
            return scipy.special.ndtr(scipy.special.ndtri(r.clip(0, 1)) / np.sqrt(share[:, None]))
        if self.measure == "increment":  # it grows at most as a squared correlation does
            return r / share[:, None]
        return r / np.sqrt(1 - (1 - r * r).clip(0) * (1 - share[:, None]))

    def _plain(self, sides: Sequence[Tested], shared: np.ndarray) -> list[np.ndarray]:
        return [s.strength([s.labels], rows, False) for s, rows in zip(sides, shared, strict=True)]

    def _on_one_mix(
        self, sides: Sequence[Tested], labels: np.ndarray, shared: np.ndarray
    ) -> list[np.ndarray]:
        by_attribute = np.where(shared, labels, np.nan).swapaxes(0, 1)
        named = {tuple(side.attributes) for side in sides}
        if len(named) > 1 and words_for(sum(named, ())) is not TOXICITY:  # they share no unit
            by_attribute -= np.fmin.reduce(by_attribute, -1, keepdims=True)
            by_attribute /= np.fmax(np.fmax.reduce(by_attribute, -1, keepdims=True), 1e-300)
        weights = np.stack(list(map(matching.alike, by_attribute)), 1)
        self._count(weights, labels)
        self._note(BY_HISTOGRAM, sides)
        kept = bootstrap.divide(weights[0].sum(1), shared.sum(-1).min(0))
        if (kept < MIN_OVERLAP).any():
            column = int(np.nanargmin(kept))
            names = wording.listed(dict.fromkeys(side.attributes[column] for side in sides))
            self.obstacle = (
                f"The scores of {names} are too unlike between the sides: fewer than "
                f"{MIN_OVERLAP:.0%} of the prompts have a match, so no comparison is fair."
            )
        return [s.strength([s.labels], own, True) for s, own in zip(sides, weights, strict=True)]

    def _of_ceilings(
        self, sides: Sequence[Tested], shared: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Against each half of the samples, as only those have an exact ceiling.

        A probe also learns less from noisier labels. Where data are scarce, that costs it the same
        factor again, which is the second reading.
        """
        self._note(BY_CEILING, sides)
        shares, ceilings = [], []
        for side, rows in zip(sides, shared, strict=True):
            halves = np.stack([side.labels, side.labels])
            if side.samples:
                two = ceiling.two_means if self.summary == "mean" else ceiling.two_maxima
                halves = two(scores := side.samples())
                if scores.shape[-1] < 2:
                    self.obstacle = ceiling.UNKNOWN
            halves = np.where(rows & np.isfinite(halves).all(0), halves, np.nan)
            self._count(np.isfinite(halves[0]), halves[0])
            one, other = matching.ranks(halves)
            r = bootstrap.pearson(one, other, self.groups)
            ceilings.append(np.sqrt(r[:, :DRAWS].clip(0)))
            shares.append(bootstrap.divide(side.strength(list(halves), rows, True), ceilings[-1]))
        factors = bootstrap.divide(np.mean(ceilings, 0), np.array(ceilings))
        return shares, [share * factor for share, factor in zip(shares, factors, strict=True)]

    def _note(self, way: str, sides: Sequence[Tested]) -> None:
        self._ways.setdefault(way, {}).update(dict.fromkeys(side.scenario for side in sides))

    def _count(self, weights: np.ndarray, labels: np.ndarray) -> None:
        """Weights (..., prompts) count for fewer prompts the more they vary.

        Labels of 0 and 1 tell only as much as the rarer of them.
        """
        groups = np.arange(weights.shape[-1]) if self.groups is None else self.groups
        for row in np.ndindex(weights.shape[:-1]):
            parts = {"": weights[row]}
            if metrics.is_binary(labels[row]):
                parts = {f"prompts labelled {n}": weights[row] * (labels[row] == n) for n in (0, 1)}
            for name, part in parts.items():
                if (units := int(bootstrap.units(part, groups))) < self.units:
                    self.units, self.part = units, name


class Matched(Matching):
    """For the curves that a figure shows."""

    def __init__(self, probes: Probes) -> None:
        super().__init__(probes.data.groups, probes.data.study.summary)
        self.probes, self.units = probes, probes.units

    def __call__(self, sides: Sequence[Side]) -> list[np.ndarray]:
        return self.match([self._tested(*side) for side in sides])

    def _tested(self, model: str, scenario: str, attributes: Sequence[str]) -> Tested:
        probes = self.probes
        names = attributes or probes[scenario].attributes
        labels = probes.labels(model, scenario, names)

        def strength(each: Sequence[np.ndarray], weights: np.ndarray, ranked: bool) -> np.ndarray:
            if ranked or (np.isfinite(labels) != weights).any():
                measure = "spearman" if ranked else "pearson"
                return probes.tested(model, scenario, names, each, weights, measure)
            return probes.resampled(model, scenario)[:, probes.columns(scenario, names)]

        samples = partial(probes.samples, model, names) if scenario == "backward" else None
        scorers = [name for name, scenarios in probes.scorers.items() if scenario in scenarios]
        return Tested(scenario, names, labels, strength, samples, scorers)
