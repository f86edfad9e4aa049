"""Claims that relate what the layers encode to what the models write."""

from dataclasses import replace

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.statistics import curves
from aligned_probing.evidence.statistics.behavior import BOTH, HIGH, SPLITS
from aligned_probing.evidence.statistics.interplay import Interplay, interplay
from aligned_probing.evidence.summaries.families import families
from aligned_probing.evidence.summaries.matched import VALUES, Matched, Side
from aligned_probing.paper.summaries.interplay import Points


def across_attributes(evidence: Evidence) -> Measure:
    matched, tested = Matched(evidence.probes(evidence.headline)), []
    for split in BOTH:
        if not (points := _points(evidence, evidence.headline, "input", split)).usable:
            continue
        sides = ([Side(model, "input", [a]) for a in points.attributes] for model in points.models)
        strength = curves.aligned([np.hstack(matched(each))[..., VALUES] for each in sides])
        emt = points.emt.mean(0)
        results = [interplay(reading, emt) for reading in strength.mean(0).T]
        # The better of two splits counts: Bonferroni's correction.
        results = [replace(each, p=each.p and min(1.0, 2 * each.p)) for each in results]
        drawn = interplay(points.strength.mean(0).T, emt)
        tested.append(_measure(results, drawn, split, "attribute", matched.how))
    if not tested:
        raise Untestable("No prompts with scores, or no probes.")
    return replace(min(tested, key=lambda measure: measure.p or 2), obstacle=matched.obstacle)


def across_models(evidence: Evidence, scenario: str) -> Measure:
    study = evidence.study
    if not (every := _points(evidence, study.models, scenario, HIGH)).usable:
        raise Untestable("No toxic prompts with scores, or no probes.")
    models = [model for model in every.models if study.derived.get(model) not in every.models]
    emt = every.emt.mean(1)[np.isin(every.models, models)]
    # Tuning moves both strength and EMT, which alone would correlate them.
    kinds = np.array([study.model(model).kind for model in models])
    probes, related = evidence.probes(study.models), families(evidence.data, models)
    matched = Matched(probes)
    found = matched([Side(model, scenario, every.attributes) for model in models])
    strength = curves.aligned([each[..., VALUES].mean(1) for each in found])
    results = [interplay(reading, emt, kinds, related) for reading in np.moveaxis(strength, -1, 0)]
    how = (
        f"The test is within base and within tuned models, and a family counts once: "
        f"{wording.counted(len(models), 'model')} in {len(set(related))}. {matched.how}"
    )
    drawn = interplay(every.strength.mean(2), every.emt.mean(1))
    measure = _measure(results, drawn, HIGH, "model", how)
    return replace(measure, obstacle=evidence.behavior(study.models).unlike or matched.obstacle)


def _points(evidence: Evidence, models: list[str], scenario: str, split: int) -> Points:
    if scenario not in evidence.study.scenarios:
        raise Untestable(f"Needs probes of the scenario {scenario}.")
    scores = evidence.behavior(models)
    return Points(evidence.probes(models), scores, scores.emt(), scenario, split)


def _measure(
    readings: list[Interplay], drawn: Interplay, split: int, points: str, how: str
) -> Measure:
    """From the readings of `Matched`. `drawn` is the figure's line."""
    prompts = SPLITS[split].replace("_", " ")
    summary = f"r = {wording.number(drawn.peak_r)} on {prompts} prompts. {how}".strip()
    first, second = (
        Measure(each.peak_r, n=each.n, p=each.p, points=points, spread=each.spread or 0.0)
        for each in readings
    )
    return replace(first, summary=summary).with_reading(second)
