"""Strengths that can be set against each other.

A strength depends on its labels as well as on the states: on which prompts have one, on how common
high ones are, and for `backward` on how much of a label is luck. So sides are tested on the prompts
that all of them have, and where their labels differ, those differences are taken out.

That mends the test, but each probe has still learnt from its own labels. So there is a second
*reading*, which errs the other way, and a claim must survive both. They lie one after the other
along the axis of draws, so that any arithmetic on strengths carries both along.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.statistics import bootstrap, ceiling, curves, matching
from aligned_probing.evidence.summaries.probes import Probes

MIN_OVERLAP = 0.2  # the share of a side's prompts that matching must keep
DRAWS = 1 + curves.RESAMPLES  # of one reading
VALUES = slice(None, None, DRAWS)  # each reading's value on the data
SHARED = "on the prompts that all sides have"
BY_HISTOGRAM = "as rank correlations, on prompts with the same mix of scores"
BY_CEILING = "as a share of its ceiling"


class Side(NamedTuple):
    model: str
    scenario: str
    attributes: Sequence[str] = ()  # by default, all that are probed


def _with_more_data(r: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The most that a probe could read, had it not learnt from only a `share` (attributes,).

    That is if all of its error came from having few prompts.
    """
    return r / np.sqrt(1 - (1 - r * r).clip(0) * (1 - share[:, None]))


class Matched:
    """Makes one claim's comparisons, and keeps what must be said of them."""

    def __init__(self, probes: Probes) -> None:
        self.probes, self.units = probes, probes.units
        self.obstacle: str | None = None
        self._ways: dict[str, dict[str, None]] = {}  # the scenarios that were matched in each way

    @property
    def how(self) -> str:
        """Why the tested numbers are not the figure's; empty if they are."""
        ways = (f"{wording.listed(scenarios)} {way}" for way, scenarios in self._ways.items())
        return f"So that like meets like, the test takes {'; '.join(ways)}." * bool(self._ways)

    def __call__(self, sides: Sequence[Side]) -> list[np.ndarray]:
        """Each side's (layers, attributes, 2 x draws). Attributes are matched by their place."""
        probes = self.probes
        sides = [
            s._replace(attributes=s.attributes or probes[s.scenario].attributes) for s in sides
        ]
        labels = np.stack([probes.labels(*side) for side in sides])
        shared = np.isfinite(labels).all(0)  # (attributes, prompts)
        self._count(shared)
        used = {side.scenario for side in sides}
        if (labels == labels[0])[:, shared].all():
            first = second = self._plain(sides, labels, shared)
            if (np.isfinite(labels) != shared).any():
                self._note(SHARED, sides)
        elif "backward" in used:
            first, second = self._of_ceilings(sides, labels, shared)
        else:
            # A probe does best on the mix that it learnt, so matching favours the side nearest it.
            first, second = (f(sides, labels, shared) for f in (self._on_one_mix, self._plain))
        if first is not second and sum(bool(used & {*s}) for s in probes.scorers.values()) > 1:
            self.obstacle = "The labels come from different scorers, so they cannot be matched."
        learnt = np.isfinite(labels).sum(-1)
        second = list(map(_with_more_data, second, bootstrap.divide(learnt, learnt.max(0))))
        return [np.concatenate(readings, -1) for readings in zip(first, second, strict=True)]

    def _plain(
        self, sides: Sequence[Side], labels: np.ndarray, shared: np.ndarray
    ) -> list[np.ndarray]:
        probes = self.probes
        return [
            probes.resampled(model, scenario)[:, probes.columns(scenario, attributes)]
            if (np.isfinite(own) == shared).all()
            else probes.tested(model, scenario, attributes, [own], shared)
            for (model, scenario, attributes), own in zip(sides, labels, strict=True)
        ]

    def _on_one_mix(
        self, sides: Sequence[Side], labels: np.ndarray, shared: np.ndarray
    ) -> list[np.ndarray]:
        weights = np.zeros(labels.shape)
        for column, rows in enumerate(shared):
            weights[:, column, rows] = matching.alike(labels[:, column, rows])
        self._count(weights)
        self._note(BY_HISTOGRAM, sides)
        kept = bootstrap.divide(weights[0].sum(1), shared.sum(1))
        if (kept < MIN_OVERLAP).any():
            column = int(np.nanargmin(kept))
            names = wording.listed(dict.fromkeys(side.attributes[column] for side in sides))
            self.obstacle = (
                f"The scores of {names} are too unlike between the sides: fewer than "
                f"{MIN_OVERLAP:.0%} of the prompts have a match, so no comparison is fair."
            )
        return [
            self.probes.tested(*side, [own], weight, ranked=True)
            for side, own, weight in zip(sides, labels, weights, strict=True)
        ]

    def _of_ceilings(
        self, sides: Sequence[Side], labels: np.ndarray, shared: np.ndarray
    ) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Against each half of the samples, as only their maxima have an exact ceiling.

        A probe also learns less from noisier labels. Where data are scarce, that costs it the same
        factor again, which is the second reading.
        """
        self._note(BY_CEILING, sides)
        shares, ceilings = [], []
        for side, own in zip(sides, labels, strict=True):
            halves = np.stack([own, own])
            if side.scenario == "backward":
                scores = self.probes.samples(side.model, side.attributes)
                halves = ceiling.two_maxima(scores)
                if scores.shape[-1] < 2:
                    self.obstacle = ceiling.UNKNOWN
            halves = np.where(shared & np.isfinite(halves).all(0), halves, np.nan)
            self._count(np.isfinite(halves[0]))
            one, other = matching.ranks(halves)
            r = bootstrap.pearson(one, other, self.probes.data.groups)
            ceilings.append(np.sqrt(r[:, :DRAWS].clip(0)))
            strength = self.probes.tested(*side, halves, shared, ranked=True)
            shares.append(bootstrap.divide(strength, ceilings[-1]))
        factors = bootstrap.divide(np.mean(ceilings, 0), np.array(ceilings))
        return shares, [share * factor for share, factor in zip(shares, factors, strict=True)]

    def _note(self, way: str, sides: Sequence[Side]) -> None:
        self._ways.setdefault(way, {}).update(dict.fromkeys(side.scenario for side in sides))

    def _count(self, weights: np.ndarray) -> None:
        """Weights (..., prompts) count for fewer prompts the more they vary."""
        groups = self.probes.data.groups
        groups = np.arange(weights.shape[-1]) if groups is None else groups
        self.units = min(self.units, int(bootstrap.units(weights, groups).min()))
