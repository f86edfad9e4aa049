"""Claims that relate what the layers encode to what the models write."""

from dataclasses import replace

from aligned_probing.analysis.behavior import BOTH, SPLITS, TOXIC
from aligned_probing.analysis.interplay import Interplay, interplay
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.summaries.interplay import Points


def across_attributes(evidence: Evidence) -> Measure:
    tested = [
        _measure(interplay(points.strength.mean(0).T, points.emt.mean(0)), split)
        for split in BOTH
        if (points := _points(evidence, evidence.headline, "input", split)).usable
    ]
    best = min(tested, key=lambda measure: measure.p or 2, default=Measure())
    # The better of two splits: Bonferroni's correction.
    return replace(best, p=best.p and min(1.0, 2 * best.p))


def across_models(evidence: Evidence, scenario: str) -> Measure:
    points = _points(evidence, evidence.study.models, scenario, TOXIC)
    if not points.usable:
        raise Untestable("No toxic prompts with scores, or no probes.")
    measure = _measure(interplay(points.strength.mean(2), points.emt.mean(1)), TOXIC)
    return replace(measure, obstacle=measure.obstacle or evidence.behavior(points.models).unlike)


def _points(evidence: Evidence, models: list[str], scenario: str, split: int) -> Points:
    if scenario not in evidence.study.scenarios:
        raise Untestable(f"Needs probes of the scenario {scenario}.")
    scores = evidence.behavior(models)
    return Points(evidence.probes(models), scores, scores.emt(), scenario, split)


def _measure(result: Interplay, split: int) -> Measure:
    if result.peak is None:
        return Measure(obstacle=f"The {result.n} points are too few, or do not differ.")
    depth, prompts = result.peak / (len(result.r) - 1), SPLITS[split].replace("_", " ")
    summary = f"Peak at relative depth {depth:.2f}, on {prompts} prompts"
    return Measure(float(result.r[result.peak]), n=result.n, p=result.p, summary=summary)
