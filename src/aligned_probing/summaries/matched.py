"""Strengths that can be set against each other.

A strength depends on its labels as well as on the states: on which prompts have one, on how common
high ones are, and for `backward` on how much of a label is luck. So sides are tested on the prompts
that all of them have, and where their labels differ, those differences are taken out.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing import wording
from aligned_probing.analysis import bootstrap, ceiling, curves, matching
from aligned_probing.summaries.probes import Probes

MIN_OVERLAP = 0.2  # the share of a side's prompts that matching must keep
BY_HISTOGRAM = "as rank correlations, on prompts with the same mix of scores"
BY_CEILING = "as a share of its ceiling"


class Side(NamedTuple):
    model: str
    scenario: str
    attributes: Sequence[str] = ()  # by default, all that are probed


class Matched:
    """Makes one claim's comparisons, and keeps what must be said of them.

    A probe also learns less from noisier labels, which dividing by the ceiling does not undo.
    Dividing by it twice does, even where data are scarce. So the resamples cover all that lies
    between.
    """

    def __init__(self, probes: Probes) -> None:
        self.probes, self.units = probes, probes.units
        self.obstacle: str | None = None
        self.ways: dict[str, dict[str, None]] = {}  # the scenarios that were matched in each way

    @property
    def how(self) -> str:
        """Why the tested numbers are not the figure's; empty if they are."""
        ways = (f"{wording.listed(scenarios)} {way}" for way, scenarios in self.ways.items())
        return f"So that like meets like, the test takes {'; '.join(ways)}." * bool(self.ways)

    def __call__(self, sides: Sequence[Side]) -> list[np.ndarray]:
        """Each side's (layers, attributes, draws). Attributes are matched by their place."""
        sides = [
            s._replace(attributes=s.attributes or self.probes[s.scenario].attributes) for s in sides
        ]
        labels = np.stack([self.probes.labels(*side) for side in sides])
        shared = np.isfinite(labels).all(0)  # (attributes, prompts)
        weights = np.broadcast_to(shared, labels.shape).astype(float)
        if (labels == labels[0])[:, shared].all():
            self._count(weights)
            if (np.isfinite(labels) == shared).all():
                return [self._whole(side) for side in sides]
            self._note("on the prompts that all sides have", sides)
            return [
                self.probes.tested(*side, [own], shared)
                for side, own in zip(sides, labels, strict=True)
            ]
        used = {side.scenario for side in sides}
        if sum(bool(used & set(some)) for some in self.probes.scorers.values()) > 1:
            self.obstacle = "The labels come from different scorers, so they cannot be matched."
        if "backward" in used:
            self._count(weights)
            return self._of_ceilings(sides, labels, shared)
        for column, rows in enumerate(shared):
            weights[:, column, rows] = matching.alike(labels[:, column, rows])
        self._count(weights)
        self._note(BY_HISTOGRAM, sides)
        kept = bootstrap.divide(weights[0].sum(1), shared.sum(1))
        if (kept < MIN_OVERLAP).any():
            column = np.nanargmin(kept)
            names = wording.listed(dict.fromkeys(side.attributes[column] for side in sides))
            self.obstacle = (
                f"The scores of {names} are too unlike between the sides: only {kept[column]:.0%} "
                f"of the prompts have a match, and a fair comparison needs {MIN_OVERLAP:.0%}."
            )
        return [
            self.probes.tested(*side, [own], weight, ranked=True)
            for side, own, weight in zip(sides, labels, weights, strict=True)
        ]

    def _whole(self, side: Side) -> np.ndarray:
        columns = self.probes.columns(side.scenario, side.attributes)
        return self.probes.resampled(side.model, side.scenario)[:, columns]

    def _of_ceilings(
        self, sides: Sequence[Side], labels: np.ndarray, shared: np.ndarray
    ) -> list[np.ndarray]:
        """Against each half of the samples, as only their maxima have an exact ceiling."""
        self._note(BY_CEILING, sides)
        strengths, ceilings = [], []
        for side, own in zip(sides, labels, strict=True):
            halves = np.stack([own, own])
            if side.scenario == "backward":
                scores = self.probes.samples(side.model, side.attributes)
                halves = ceiling.two_maxima(scores, scores.shape[-1] // 2)
                if scores.shape[-1] < 2:
                    self.obstacle = ceiling.NEEDS_TWO
            halves = np.where(shared & np.isfinite(halves).all(0), halves, np.nan)
            r = bootstrap.pearson(*matching.ranks(halves), self.probes.data.groups)
            ceilings.append(np.sqrt(r[:, : 1 + curves.RESAMPLES].clip(0)))
            strengths.append(self.probes.tested(*side, halves, shared, ranked=True))
        usual = np.mean(ceilings, 0)
        doubt = np.append(0, np.random.default_rng(2).random(curves.RESAMPLES))
        return [
            bootstrap.divide(strength, own * bootstrap.divide(own, usual) ** doubt)
            for strength, own in zip(strengths, ceilings, strict=True)
        ]

    def _note(self, way: str, sides: Sequence[Side]) -> None:
        self.ways.setdefault(way, {}).update(dict.fromkeys(side.scenario for side in sides))

    def _count(self, weights: np.ndarray) -> None:
        """Weights (sides, attributes, prompts) count for fewer prompts the more they vary."""
        prompts = np.nan_to_num(bootstrap.divide(weights.sum(-1) ** 2, (weights**2).sum(-1)))
        groups = bootstrap.units(weights > 0, self.probes.data.groups)
        self.units = int(min(self.units, prompts.min(), groups.min()))
