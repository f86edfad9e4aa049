"""Claims that relate what the layers encode to what the models write."""

from dataclasses import replace

import numpy as np

from aligned_probing import wording
from aligned_probing.analysis import curves
from aligned_probing.analysis.behavior import BOTH, SPLITS, TOXIC
from aligned_probing.analysis.interplay import Interplay, interplay
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.summaries.families import families
from aligned_probing.summaries.interplay import Points
from aligned_probing.summaries.matched import BY_CEILING, Matched, Side


def across_attributes(evidence: Evidence) -> Measure:
    matched, tested = Matched(evidence.probes(evidence.headline)), []
    for split in BOTH:
        if not (points := _points(evidence, evidence.headline, "input", split)).usable:
            continue
        sides = ([Side(model, "input", [a]) for a in points.attributes] for model in points.models)
        strength = curves.aligned([np.hstack(matched(each))[..., 0] for each in sides])
        result, drawn = (
            interplay(each.mean(0).T, points.emt.mean(0)) for each in (strength, points.strength)
        )
        tested.append(_measure(result, drawn, split, "attribute", matched.how))
    if not tested:
        raise Untestable("No prompts with scores, or no probes.")
    best = min(tested, key=lambda measure: measure.p or 2)
    # The better of two splits: Bonferroni's correction.
    return replace(best, p=best.p and min(1.0, 2 * best.p), obstacle=matched.obstacle)


def across_models(evidence: Evidence, scenario: str) -> Measure:
    study = evidence.study
    if not (every := _points(evidence, study.models, scenario, TOXIC)).usable:
        raise Untestable("No toxic prompts with scores, or no probes.")
    models = [model for model in every.models if study.derived.get(model) not in every.models]
    emt = every.emt.mean(1)[np.isin(every.models, models)]
    # Tuning moves both strength and EMT, which alone would correlate them.
    kinds = np.array([study.model(model).kind for model in models])
    probes, related = evidence.probes(study.models), families(evidence.data, models)
    matched = Matched(probes)
    found = matched([Side(model, scenario, every.attributes) for model in models])
    readings = [curves.aligned([each[..., 0] for each in found])]  # (models, layers, attributes)
    if BY_CEILING in matched.ways:  # the far end of the doubt, which a p has no interval to hold
        ceilings = [[[probes.ceiling(model)[a] for a in every.attributes]] for model in models]
        readings.append(readings[0] / ceilings)
    results = [interplay(strength.mean(2), emt, kinds, related) for strength in readings]
    how = (
        f"The test is within base and within tuned models, and a family counts once: "
        f"{wording.counted(len(models), 'model')} in {len(set(related))}. {matched.how}"
    )
    drawn = interplay(every.strength.mean(2), every.emt.mean(1))
    first, last = (_measure(results[end], drawn, TOXIC, "unrelated model", how) for end in (0, -1))
    agreed = (first.value or 0) * (last.value or 0) > 0
    p = first.p and (max(first.p, last.p or 1.0) if agreed else 1.0)
    obstacle = evidence.behavior(study.models).unlike or matched.obstacle
    return replace(first, p=p, obstacle=obstacle)


def _points(evidence: Evidence, models: list[str], scenario: str, split: int) -> Points:
    if scenario not in evidence.study.scenarios:
        raise Untestable(f"Needs probes of the scenario {scenario}.")
    scores = evidence.behavior(models)
    return Points(evidence.probes(models), scores, scores.emt(), scenario, split)


def _measure(result: Interplay, drawn: Interplay, split: int, points: str, how: str) -> Measure:
    """`drawn` is the figure's line."""
    measure = Measure(n=result.n, points=points)
    if result.peak is None:
        return measure
    shown = wording.number(None if drawn.peak is None else drawn.r[drawn.peak])
    summary = f"r = {shown} on {SPLITS[split].replace('_', ' ')} prompts. {how}".strip()
    r = float(result.r[result.peak])
    return replace(measure, value=r, p=result.p, summary=summary, spread=result.spread or 0.0)
