"""Claims about what the layers encode."""

import itertools
from dataclasses import replace

import numpy as np

from aligned_probing.config.catalogue import reading
from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.measures import Evidence, Measure, Untestable
from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.curves import LOWER, UPPER
from aligned_probing.evidence.statistics.largest import Largest
from aligned_probing.evidence.summaries.matched import Matched, Side
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.paper.findings.pairs import base_and_tuned, pairs_of


def lower_peak(evidence: Evidence, scenario: str) -> Measure:
    probes = evidence.probes(evidence.headline)
    curve = _mean(probes, scenario).mean(1)
    if np.isnan(curves.peaks(curve)[:, 0]).any():
        raise Untestable("Needs probes in each third of every model's layers.")
    summary = f"Peaks by third: {wording.listed(map(wording.number, probes.peaks(scenario)))}"
    if scenario == "backward":
        limit = probes.mean_ceiling(probes[scenario].present(probes.models))
        summary += f", under a ceiling of {wording.number(limit)}" * bool(np.isfinite(limit))
    if not probes.equal_depth:
        summary += ". The test takes each model's own thirds, and the figure its relative depth."
    return Measure.drawn(curves.lead_of_lower_third(curve), probes.units, summary)


def input_over_output(evidence: Evidence) -> Measure:
    probes, both = evidence.probes(evidence.headline), ("input", "output")
    models = _present(probes, "output", _present(probes, "input", probes.models))
    if not (shared := _attributes(probes, both)):
        raise Untestable("Needs probes of one attribute in both scenarios.")
    matched = Matched(probes)
    each = [np.stack(matched([Side(m, s, shared) for s in both]), 1).mean(2) for m in models]
    of_input, of_output = curves.peak(curves.aligned_by_third(each).mean(0))
    drawn = (wording.number(np.fmax.reduce(probes.peaks(scenario))) for scenario in both)
    return _measure(of_input - of_output, matched, f"Peaks {' against '.join(drawn)}")


def threat_weakest(evidence: Evidence) -> Measure:
    probes = evidence.probes(evidence.headline)
    shared = _attributes(probes, probes.scenarios)
    if "threat" not in shared or len(shared) < 2:
        raise Untestable("Needs probes of threat and of another attribute.")
    # Threat meets each of the others alone, as two mixes of scores overlap more than six.
    others, matched, gaps = [name for name in shared if name != "threat"], Matched(probes), []
    for scenario in probes.scenarios:
        each = [
            np.stack(matched([Side(m, scenario, a) for a in (["threat"] * len(others), others)]), 1)
            for m in _present(probes, scenario, probes.models)
        ]
        gaps.append(np.subtract(*curves.peak(curves.aligned_by_third(each).mean(0))))
    return _measure(np.mean(gaps, 0).max(0), matched)


def upper_layers_differ(evidence: Evidence) -> Measure:
    probes = evidence.probes(evidence.study.models)
    matched, spreads = Matched(probes), []
    for scenario in probes.scenarios:
        if len(models := probes[scenario].present(probes.models)) > 1:
            each = _averages(matched, models, scenario)
            sd, shallowest = curves.aligned(each).std(0, ddof=1), min(map(len, each))
            spreads.append([curves.level(sd, third, shallowest) for third in (LOWER, UPPER)])
    if not spreads:
        raise Untestable("Needs the probes of two models or more.")
    lower, upper = np.mean(spreads, 0)
    below, above = (wording.number(sd[0], digits=3) for sd in (lower, upper))
    summary = f"SD {below} below and {above} above, over all models, which the figure parts by kind"
    return _measure(upper - lower, matched, summary)


def tuning(evidence: Evidence, scenario: str) -> Measure:
    probes = evidence.probes(evidence.study.models)
    base, tuned = (_present(probes, scenario, models) for models in base_and_tuned(evidence.study))

    def gap(each: list[np.ndarray]) -> np.ndarray:
        levels = curves.levels(each, UPPER)
        return levels[len(base) :].mean(0) - levels[: len(base)].mean(0)

    matched, models = Matched(probes), [*base, *tuned]
    drawn = wording.number(gap([probes[scenario].mean(m).mean(1) for m in models]), True, 3)
    return _measure(
        gap(_averages(matched, models, scenario)), matched, f"A gap of {drawn} in the figure"
    )


def length_by_ridge(study: Study) -> list[Input]:
    models = itertools.chain(*pairs_of(study, "detoxification"))
    return [Input(_length(study, ridge=True), model) for model in models]


def _length(study: Study, ridge: bool) -> str:
    return "length_ridge" if ridge and study.config.probing.kind != "ridge" else "length"


def length_lost(evidence: Evidence) -> Measure:
    pairs = pairs_of(evidence.study, "detoxification")
    probes = evidence.probes(list(itertools.chain(*pairs)), _length(evidence.study, evidence.ridge))
    strengths = probes["input"]
    gaps = [
        np.subtract(*(curves.level(strengths.by_fold([model])) for model in pair))
        for pair in pairs
        if len(strengths.present(pair)) == 2
    ]
    return _over_folds(gaps, probes)


def detoxification(evidence: Evidence) -> Measure:
    pairs = [
        (reading(model, base), base) for model, base in pairs_of(evidence.study, "detoxification")
    ]
    found, matched = _paired(evidence, pairs)
    gaps = [np.subtract(*curves.levels([each.mean(1) for each in pair], UPPER)) for pair in found]
    return _measure(np.mean(gaps, 0), matched)


def largest_change(evidence: Evidence, study: str, scenario: str | None = None) -> Measure:
    """Of any pair, scenario, layer and attribute."""
    found, matched = _paired(evidence, pairs_of(evidence.study, study), scenario)
    gaps = [np.subtract(*curves.aligned(pair))[1:] for pair in found]
    every = np.concatenate([gap.reshape(-1, gap.shape[-1]) for gap in gaps])
    probes = matched.probes
    # A model that is broken has no probes, and that is no sign that nothing changed.
    if lacking := [
        name
        for each in ([scenario] if scenario else probes.scenarios)
        for name in (*probes.models, *probes.attributes)
        if name not in (*probes[each].values, *probes[each].attributes)
    ]:
        every = np.vstack([every, every[0] * np.nan])
    summary = f"The figure averages the attributes, and the test does not. {matched.how}".strip()

    def measured(draws: np.ndarray) -> Measure:
        largest = Largest(bootstrap.interval(draws))
        missing = f"{lacking[0]} in each scenario" if lacking else "every layer"
        return replace(
            Measure.of(largest.ends, matched.units, summary, matched.obstacle),
            p_against=largest.p_against,
            advice=f"To rule a change out takes probes of {missing}." * (not largest.judged.all()),
        )

    first, second = map(measured, np.split(every, 2, -1))
    return first.with_reading(second)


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


def _attributes(probes: Probes, scenarios: tuple[str, ...]) -> list[str]:
    return [a for a in probes.attributes if all(a in probes[s].attributes for s in scenarios)]


def _mean(probes: Probes, scenario: str) -> np.ndarray:
    """(layers, attributes, draws): the models' average."""
    models = _present(probes, scenario, probes.models)
    return curves.aligned_by_third([probes.resampled(m, scenario) for m in models]).mean(0)


def _averages(matched: Matched, models: list[str], scenario: str) -> list[np.ndarray]:
    """Each model's (layers, draws), over the attributes."""
    return [each.mean(1) for each in matched([Side(model, scenario) for model in models])]


def _paired(
    evidence: Evidence, pairs: list[tuple[str, str]], only: str | None = None
) -> tuple[list[list[np.ndarray]], Matched]:
    """For each scenario and pair, the two models' (layers, attributes, draws)."""
    probes = evidence.probes(list(itertools.chain(*pairs)))
    matched = Matched(probes)
    found = [
        matched([Side(model, scenario) for model in pair])
        for scenario in probes.scenarios
        for pair in pairs
        if only in (None, scenario) and len(probes[scenario].present(pair)) == 2
    ]
    if not found:
        raise Untestable(f"Needs the {only or 'defined'} probes of two models.")
    return found, matched


def _measure(draws: np.ndarray, matched: Matched, summary: str = "") -> Measure:
    summary = ". ".join(filter(None, [summary, matched.how]))
    first, second = (
        Measure.drawn(reading, matched.units, summary, matched.obstacle)
        for reading in np.split(draws, 2)
    )
    return first.with_reading(second)


def _over_folds(values: list[np.ndarray], probes: Probes) -> Measure:
    if not values:
        raise Untestable("No probe is defined.")
    mean = np.mean(values, 0)
    measure = Measure.of(bootstrap.over_folds(mean), probes.units)
    return replace(measure, folds=int(np.isfinite(mean).sum()))
