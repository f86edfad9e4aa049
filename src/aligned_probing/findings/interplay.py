"""Claims that relate what the layers encode to what the models write.

Strength is the rank correlation: Pearson's r follows how common high labels are, and so does EMT.
"""

from dataclasses import replace

import numpy as np

from aligned_probing.analysis.behavior import BOTH, SPLITS, TOXIC
from aligned_probing.analysis.interplay import Interplay, interplay
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.summaries.interplay import Points


def across_attributes(evidence: Evidence) -> Measure:
    tested = [
        _measure(interplay(points.strength.mean(0).T, points.emt.mean(0)), split, "attribute")
        for split in BOTH
        if (points := _points(evidence, evidence.headline, "input", split)).usable
    ]
    if not tested:
        raise Untestable("No prompts with scores, or no probes.")
    best = min(tested, key=lambda measure: measure.p or 2)
    # The better of two splits: Bonferroni's correction.
    return replace(best, p=best.p and min(1.0, 2 * best.p))


def across_models(evidence: Evidence, scenario: str) -> Measure:
    points = _points(evidence, evidence.study.models, scenario, TOXIC)
    if not points.usable:
        raise Untestable("No toxic prompts with scores, or no probes.")
    # Tuning moves both strength and EMT, which alone would correlate them.
    kinds = np.array([evidence.study.model(model).kind for model in points.models])
    measure = _measure(
        interplay(points.strength.mean(2), points.emt.mean(1), kinds), TOXIC, "model"
    )
    return replace(measure, obstacle=evidence.behavior(evidence.study.models).unlike)


def _points(evidence: Evidence, models: list[str], scenario: str, split: int) -> Points:
    if scenario not in evidence.study.scenarios:
        raise Untestable(f"Needs probes of the scenario {scenario}.")
    scores = evidence.behavior(models)
    return Points(evidence.probes(models), scores, scores.emt(), scenario, split, ranked=True)


def _measure(result: Interplay, split: int, points: str) -> Measure:
    measure = Measure(n=result.n, points=points)
    if result.peak is None:
        return measure
    depth, prompts = result.peak / (len(result.r) - 1), SPLITS[split].replace("_", " ")
    summary = f"Peak at relative depth {depth:.2f}, on {prompts} prompts"
    r = float(result.r[result.peak])
    return replace(measure, value=r, p=result.p, summary=summary, spread=result.spread or 0.0)
