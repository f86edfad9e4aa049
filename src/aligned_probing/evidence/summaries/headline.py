"""A study's first numbers, for the end of a run and the top of the report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.behavior import ALL
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.evidence.summaries.probes import Probes, binary_labels
from aligned_probing.scoring.settings import Summary

FEW_LACKING = 0.01  # of the prompts; leaving out fewer would not show in a peak's two decimals


class Peak(NamedTuple):
    """The highest point, above the embeddings, of one model's curve for one attribute."""

    strength: float  # r or AUROC, averaged over folds and seeds
    layer: int
    layers: int  # of the model


class ModelHeadline(NamedTuple):
    model: str
    emt: tuple[float, ...]  # over all prompts, with its interval; NaN where undefined
    peaks: dict[str, Peak | None]  # by scenario; None where no probe is defined


@dataclass(frozen=True)
class Headline:
    attribute: str
    attributes: dict[str, str]  # by scenario: that one, or if it lacks that, its own first
    measures: dict[str, str]  # by scenario
    summary: Summary
    scores: Behaviors | None  # matched; None if no sample has scores
    probes: dict[str, Probes]  # by model
    models: list[ModelHeadline]
    ceilings: dict[str, float]  # of backward's r, by model with a peak; NaN where it cannot be told
    among: np.ndarray | None  # the prompts that the peaks are tested on, if not each model's own

    @property
    def ceiling(self) -> str:
        """A sentence to go with backward's strength."""
        which = "mean" if self.summary == "mean" else "highest"
        luck = f"The {which} score is partly luck, which sets a ceiling on backward's r"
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
    study, among = data.study, None
    scores = Behaviors(data, study.models, matched=True) if study.sample_side else None
    if scores and scores.uneven and 1 - (shared := (scores.kept > 0).any(0)).mean() > FEW_LACKING:
        among = shared
    # One by one, so that a model's undefined probes take no fold from another.
    binary = binary_labels(data, study.models)
    probes = {m: Probes(data, [m], among=among, binary=binary) for m in study.models}
    first = probes[study.models[0]]
    names = scores.attributes if scores else study.prompt_side.attributes or first.attributes
    attribute = next((name for name in names if name in first.attributes), names[0])
    attributes = {s: attribute if attribute in own else own[0] for s, own in first.probed.items()}
    measures = {scenario: first.measure(scenario, name) for scenario, name in attributes.items()}
    emts = np.full((len(probes), 3), np.nan)
    if scores:
        emts = bootstrap.interval(scores.emt()[:, names.index(attribute), ALL]).T
    models = [
        ModelHeadline(
            model,
            tuple(ends.tolist()),
            {scenario: _peak(own, model, scenario, name) for scenario, name in attributes.items()},
        )
        for (model, own), ends in zip(probes.items(), emts, strict=True)
    ]
    ceilings = {
        row.model: probes[row.model].ceiling(row.model)[attributes["backward"]]
        for row in models
        if row.peaks.get("backward") and measures["backward"] == "pearson"
    }
    return Headline(
        attribute, attributes, measures, study.summary, scores, probes, models, ceilings, among
    )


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
