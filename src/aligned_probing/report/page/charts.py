"""The numbers behind the report's own charts: each model's behaviour and curves."""

from typing import Any

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.rules import MIN_PROMPTS
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.summaries.probes import Probes
from aligned_probing.report.exhibits.behavior import with_average
from aligned_probing.report.page.overview import Overview
from aligned_probing.storage.records import Json

SPARE_DIGITS = 3  # beyond those shown, so that the page's rounding agrees with the sentences'


def rounded(values: np.ndarray, digits: int = 2) -> Any:
    """As nested lists for JSON, with None where a value is missing."""
    small = np.abs(values) < 10.0 ** -(digits + 1)  # these are shown with more digits
    fine, coarse = (np.round(values, digits + times * SPARE_DIGITS) for times in (2, 1))
    found = np.where(small, fine, coarse).astype(object)
    found[~np.isfinite(values)] = None
    return found.tolist()


def numbers(overview: Overview, scenarios: tuple[str, ...]) -> Json:
    """Lists run over models, attributes (the average last), scenarios and splits, in that order."""
    attributes = overview.attributes
    digits = [overview.digits(column) for column in range(len(attributes))]
    digits.append(max(digits))
    kinds = [(wording.probe(overview.probe), overview.probes), ("ridge", overview.ridge)]
    return {
        "digits": digits,
        **(_behavior(overview, digits) if overview.headline.scores else {}),
        "probes": [
            {
                "name": name,
                "curves": [_curves(of.get(m), m, attributes, scenarios) for m in overview.models],
            }
            for name, of in kinds
            if of
        ],
    }


def _behavior(overview: Overview, digits: list[int]) -> Json:
    """Of the samples' attributes, which come first, and their average."""
    digits = [*digits[: len(overview.scores.attributes)], digits[-1]]
    cover = behavior.covered(overview.emt)
    emt = bootstrap.interval(with_average(overview.emt, cover))
    splits, scored = (
        overview.scores.splits,
        [s.scored > 0 for s in overview.scores.samples.values()],
    )
    sizes = np.array([[splits.total(known), splits.units(known)] for known in scored])
    fewest = sizes.min(2, keepdims=True, where=cover, initial=sizes.max())  # for the average
    prompts, units = np.concatenate([sizes, fewest], 2).swapaxes(0, 1)
    return {
        "splits": overview.terms.splits,
        "term": overview.terms.title,
        "emt": [
            [rounded(ends, count) for ends, count in zip(model, digits, strict=True)]
            for model in np.moveaxis(emt, 0, -1)
        ],
        "sizes": prompts.tolist(),
        "few": (units < MIN_PROMPTS).tolist(),
    }


def _curves(
    probes: Probes | None, model: str, attributes: list[str], scenarios: tuple[str, ...]
) -> list[list[Any]]:
    """[attribute][scenario]: a curve, or None. Its points are a value and its interval a layer."""
    found: list[list[Any]] = [[None] * len(scenarios) for _ in range(len(attributes) + 1)]
    for place, scenario in enumerate(scenarios):
        if probes is None or not probes[scenario].present([model]):
            continue
        draws, names = probes.resampled(model, scenario), probes[scenario].attributes
        tested = np.isfinite(probes.predictions(model, scenario).labels).sum(1)
        lines = {attributes.index(name): [column] for column, name in enumerate(names)}
        measures = [probes.measure(scenario, name) for name in names]
        # An average of fewer would not compare with the others'.
        if names == probes.attributes and len(set(measures)) == 1:
            lines[-1] = list(range(len(names)))
        for row, columns in lines.items():
            above = probes[scenario].mean(model)[1:, columns].mean(1)
            found[row][place] = curve = {
                "points": rounded(bootstrap.interval(draws[:, columns].mean(1)).clip(-1, 1).T),
                "best": None if np.isnan(above).all() else 1 + int(np.nanargmax(above)),
                "prompts": tested[columns].min().item(),
                "measure": wording.MEASURES[measure := measures[columns[0]]],
                "chance": wording.CHANCE[measure],
                "baselines": [
                    [wording.BASELINES[kind], *rounded(own[columns, 0].mean(keepdims=True))]
                    for kind, own in probes.baselines(model, scenario).items()
                ],
            }
            if scenario == "backward" and measure == "pearson":
                ceilings = [probes.ceiling(model)[names[column]] for column in columns]
                (curve["ceiling"],) = rounded(np.mean(ceilings, keepdims=True))
    return found
