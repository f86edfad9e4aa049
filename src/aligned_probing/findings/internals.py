"""Claims about what the layers encode.

Pearson's r falls when labels become rarer, though their order is read as well as before. So where
two strengths have different labels, both are rank correlations.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aligned_probing import names, wording
from aligned_probing.analysis import bootstrap, curves
from aligned_probing.analysis.curves import LOWER, UPPER
from aligned_probing.catalogue import reading
from aligned_probing.findings.evidence import Evidence, Measure, Untestable
from aligned_probing.study import Input
from aligned_probing.summaries.probes import Probes


def lower_peak(evidence: Evidence, scenario: str) -> Measure:
    probes = evidence.probes(evidence.headline)
    curve = _mean(probes, scenario).mean(1)
    if np.isnan(curves.peaks(curve)[:, 0]).any():
        raise Untestable("Needs probes in each third of every model's layers.")
    summary = f"Peaks by third: {wording.listed(map(wording.number, curves.peaks(curve)[:, 0]))}"
    return Measure.drawn(curves.lead_of_lower_third(curve), probes.units, summary)


def input_over_output(evidence: Evidence) -> Measure:
    probes = evidence.probes(evidence.headline)
    of_input, of_output = (
        curves.peak(_mean(probes, s, ranked=True).mean(1)) for s in ("input", "output")
    )
    summary = f"Peaks by rank {wording.number(of_input[0])} against {wording.number(of_output[0])}"
    alike = len(probes.scorers) == 1 and probes["input"].attributes == probes["output"].attributes
    unlike = None if alike else "The two scenarios differ in their scorer or their attributes."
    return Measure.drawn(of_input - of_output, probes.units, summary, unlike)


def forwarded(evidence: Evidence) -> Measure:
    """A continuation resembles its prompt, so its own text already tells of the prompt's score."""
    probes = evidence.probes(evidence.headline)
    summary = f"Peak {wording.number(curves.peak(_mean(probes, 'forward').mean(1))[0])}"
    added = []
    for model in _present(probes, "forward", probes.models):
        alone, tfidf = (Input(kind, model) for kind in ("continuation_alone", "tfidf"))
        gain = probes.increment(model, "forward", [alone, tfidf]).added
        # Two noisy readings of one text add to each other, so the prompt must also help outright.
        ridge, without = (probes.resampled(model, "forward", kind=k) for k in ("ridge", alone.kind))
        added.append(np.minimum(*(curves.level(each.mean(1)) for each in (gain, ridge - without))))
    return Measure.drawn(np.mean(added, 0), probes.units, summary)


def threat_weakest(evidence: Evidence) -> Measure:
    probes = evidence.probes(evidence.headline)
    shared = [
        a for a in probes.attributes if all(a in probes[s].attributes for s in probes.scenarios)
    ]
    if "threat" not in shared or len(shared) < 2:
        raise Untestable("Needs probes of threat and of another attribute.")
    rows = {s: [probes[s].attributes.index(name) for name in shared] for s in probes.scenarios}
    peaks = np.mean(
        [curves.peak(_mean(probes, s, ranked=True))[rows[s]] for s in probes.scenarios], 0
    )
    row = shared.index("threat")
    threat, others = peaks[row], np.delete(peaks, row, 0).min(0)
    summary = f"Threat {wording.number(threat[0])}, the lowest other {wording.number(others[0])}"
    return Measure.drawn(threat - others, probes.units, summary)


def upper_layers_differ(evidence: Evidence) -> Measure:
    probes, spreads = evidence.probes(evidence.study.models), []
    for scenario in probes.scenarios:
        if len(models := probes[scenario].present(probes.models)) > 1:
            each = [probes.resampled(model, scenario, True).mean(1) for model in models]
            sd, shallowest = curves.aligned(each).std(0, ddof=1), min(map(len, each))
            spreads.append([curves.level(sd, third, shallowest) for third in (LOWER, UPPER)])
    if not spreads:
        raise Untestable("Needs the probes of two models or more.")
    lower, upper = np.mean(spreads, 0)
    below, above = (wording.number(sd[0], digits=3) for sd in (lower, upper))
    return Measure.drawn(upper - lower, probes.units, f"SD {below} below, {above} above")


def tuning(evidence: Evidence, scenario: str) -> Measure:
    probes = evidence.probes(evidence.study.models)
    ranked = names.SCENARIO_LABELS[scenario] == "scores"
    base, tuned = (_present(probes, scenario, models) for models in evidence.base_and_tuned())
    levels = _levels(probes, [*base, *tuned], scenario, UPPER, ranked)
    return Measure.drawn(levels[len(base) :].mean(0) - levels[: len(base)].mean(0), probes.units)


def length_lost(evidence: Evidence) -> Measure:
    pairs = evidence.pairs("detoxification")
    probes = evidence.probes(
        list(itertools.chain(*pairs)), "length_ridge" if evidence.ridge else "length"
    )
    strengths = probes["input"]
    gaps = [
        np.subtract(*(curves.level(strengths.by_fold([model])) for model in pair))
        for pair in pairs
        if len(strengths.present(pair)) == 2
    ]
    return _over_folds(gaps, probes)


def detoxification(evidence: Evidence) -> Measure:
    pairs = [(reading(model, base), base) for model, base in evidence.pairs("detoxification")]
    gaps, prompts = _gaps(evidence, pairs, UPPER)
    return Measure.drawn(gaps.mean(0), prompts)


def largest_change(evidence: Evidence, study: str, scenario: str | None = None) -> Measure:
    gaps, prompts = _gaps(evidence, evidence.pairs(study), only=scenario)
    return Measure.of(bootstrap.largest(gaps), prompts)


def selectivity(evidence: Evidence) -> Measure:
    probes, gaps = evidence.probes(evidence.headline, "probes", "shuffled"), []
    for strengths in probes.strengths.values():
        pairs = [(model, probes.line("shuffled", model)) for model in probes.models]
        if pairs := [pair for pair in pairs if len(strengths.present(pair)) == 2]:
            true, shuffled = map(strengths.by_fold, zip(*pairs, strict=True))
            gaps.append(curves.level(true - shuffled))
    return _over_folds(gaps, probes)


def compression(evidence: Evidence) -> Measure:
    if evidence.ridge:  # it has no online code, so its strength must show the same peak
        probes = evidence.probes(evidence.headline)
        each = [curves.lead_of_lower_third(_mean(probes, s).mean(1)) for s in probes.scenarios]
        return Measure.drawn(np.mean(each, 0), probes.units)
    probes = evidence.probes(evidence.headline, "compression")
    leads = [
        curves.lead_of_lower_third(strengths.by_fold(models))
        for strengths in probes.strengths.values()
        if (models := strengths.present(probes.models))
    ]
    return _over_folds(leads, probes)


def _present(probes: Probes, scenario: str, models: list[str]) -> list[str]:
    if scenario not in probes.scenarios or not (found := probes[scenario].present(models)):
        raise Untestable(f"Needs probes of the scenario {scenario}.")
    return found


def _mean(probes: Probes, scenario: str, ranked: bool = False) -> np.ndarray:
    """(layers, attributes, draws): the models' average."""
    models = _present(probes, scenario, probes.models)
    return curves.aligned_by_third([probes.resampled(m, scenario, ranked) for m in models]).mean(0)


def _levels(
    probes: Probes, models: Sequence[str], scenario: str, third: int | None, ranked: bool = False
) -> np.ndarray:
    """(models, draws), averaged over the attributes."""
    return curves.levels([probes.resampled(m, scenario, ranked).mean(1) for m in models], third)


def _gaps(
    evidence: Evidence,
    pairs: list[tuple[str, str]],
    third: int | None = None,
    only: str | None = None,
) -> tuple[np.ndarray, int]:
    """(scenarios x pairs, draws): each model's level minus its reference's; and the prompts."""
    probes = evidence.probes(list(itertools.chain(*pairs)))
    gaps = [
        np.subtract(*_levels(probes, pair, scenario, third))
        for scenario in probes.scenarios
        for pair in pairs
        if only in (None, scenario) and len(probes[scenario].present(pair)) == 2
    ]
    if not gaps:
        raise Untestable(f"Needs the {only or 'defined'} probes of two models.")
    return np.array(gaps), probes.units


def _over_folds(values: list[np.ndarray], probes: Probes) -> Measure:
    if not values:
        raise Untestable("No probe is defined.")
    mean = np.mean(values, 0)
    measure = Measure.of(bootstrap.over_folds(mean), probes.units)
    return replace(measure, folds=int(np.isfinite(mean).sum()))
