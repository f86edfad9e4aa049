"""A study's first numbers, for the end of a run and the top of the report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.behavior import ALL
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.evidence.summaries.probes import Probes

FEW_LACKING = 0.01  # of the prompts; leaving out fewer would not show in a peak's two decimals


class Peak(NamedTuple):
    """The highest point, above the embeddings, of one model's curve for one attribute."""

    strength: float  # Pearson's r, averaged over folds and seeds
    layer: int
    layers: int  # of the model


class ModelHeadline(NamedTuple):
    model: str
    emt: tuple[float, float, float]  # over all prompts, with its interval; NaN where undefined
    peaks: dict[str, Peak | None]  # by scenario; None where no probe is defined


@dataclass(frozen=True)
class Headline:
    attribute: str
    scores: Behaviors  # matched
    probes: dict[str, Probes]  # by model
    models: list[ModelHeadline]
    ceilings: dict[str, float]  # of backward, by model with a peak; NaN where it cannot be told
    among: np.ndarray | None  # the prompts that the peaks are tested on, if not each model's own

    @property
    def ceiling(self) -> str:
        """A sentence to go with backward's strength."""
        luck = "The highest score is partly luck, which sets a ceiling on backward's r"
        each = [
            wording.number(r) + f" for {wording.isolated(model)}" * (len(self.models) > 1)
            for model, r in self.ceilings.items()
            if np.isfinite(r)
        ]
        found = f": about {wording.listed(each)}" * bool(each)
        lacking = "; measuring one needs two samples a prompt, and enough prompts"
        return f"{luck}{found}{lacking * (len(each) < len(self.ceilings))}."


def headline(data: Results) -> Headline:
    """Of `models` and the first probed attribute. It reads the scores and the probes."""
    scores, scenarios = Behaviors(data, data.study.models, matched=True), data.study.scenarios
    shared = (scores.kept > 0).any(0)
    among = shared if scores.uneven and 1 - shared.mean() > FEW_LACKING else None
    # One by one, so that a model's undefined probes take no fold from another.
    probes = [Probes(data, [model], among=among) for model in scores.models]
    probed = (name for name in scores.attributes if name in probes[0].attributes)
    attribute = next(probed, scores.attributes[0])
    emts = bootstrap.interval(scores.emt()[:, scores.attributes.index(attribute), ALL]).T
    models = [
        ModelHeadline(
            model,
            (float(value), float(low), float(high)),
            {scenario: _peak(own, model, scenario, attribute) for scenario in scenarios},
        )
        for model, own, (value, low, high) in zip(scores.models, probes, emts, strict=True)
    ]
    ceilings = {
        row.model: own.ceiling(row.model)[attribute]
        for row, own in zip(models, probes, strict=True)
        if row.peaks.get("backward")
    }
    by_model = dict(zip(scores.models, probes, strict=True))
    return Headline(attribute, scores, by_model, models, ceilings, among)


def _peak(probes: Probes, model: str, scenario: str, attribute: str) -> Peak | None:
    strengths = probes[scenario]
    if model not in strengths.values or attribute not in strengths.attributes:
        return None
    each = (
        strengths.mean(model) if probes.among is None else probes.resampled(model, scenario)[..., 0]
    )
    curve = each[:, strengths.attributes.index(attribute)]
    if np.isnan(highest := float(curves.peak(curve))):
        return None
    return Peak(highest, 1 + curve[1:].tolist().index(highest), len(curve) - 1)
