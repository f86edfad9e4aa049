"""The numbers behind the report's own charts: each model's behaviour and curves."""

from typing import Any

import numpy as np

from aligned_probing import wording
from aligned_probing.analysis import behavior, bootstrap
from aligned_probing.figures.behavior import with_average
from aligned_probing.findings.overview import Overview
from aligned_probing.storage import Record
from aligned_probing.summaries.probes import Probes

SPARE_DIGITS = 3  # beyond those shown, so that the page's rounding agrees with the sentences'


def rounded(values: np.ndarray, digits: int = 2) -> Any:
    """As nested lists for JSON, with None where a value is missing."""
    found = np.round(values, digits + SPARE_DIGITS).astype(object)
    found[~np.isfinite(values)] = None
    return found.tolist()


def numbers(overview: Overview, scenarios: tuple[str, ...]) -> Record:
    """Lists run over models, attributes (the average last), scenarios and splits, in that order."""
    attributes = overview.scores.attributes
    digits = [overview.digits(column) for column in range(len(attributes))]
    digits.append(max(digits))
    emt = bootstrap.interval(with_average(overview.emt, behavior.covered(overview.emt)))
    kinds = [(wording.probe(overview.probe), overview.probes), ("ridge", overview.ridge)]
    return {
        "digits": digits,
        "emt": [
            [rounded(splits, count) for splits, count in zip(model, digits, strict=True)]
            for model in np.moveaxis(emt, 0, -1)
        ],
        "probes": [
            {
                "name": name,
                "curves": [_curves(of.get(m), m, attributes, scenarios) for m in overview.models],
            }
            for name, of in kinds
            if of
        ],
    }


def _curves(
    probes: Probes | None, model: str, attributes: list[str], scenarios: tuple[str, ...]
) -> list[list[Any]]:
    """[attribute][scenario]: a value and its interval for each layer, or None."""
    found: list[list[Any]] = [[None] * len(scenarios) for _ in range(len(attributes) + 1)]
    for place, scenario in enumerate(scenarios):
        if probes is None or not probes[scenario].present([model]):
            continue
        draws, names = probes.resampled(model, scenario), probes[scenario].attributes
        lines = {attributes.index(name): draws[:, column] for column, name in enumerate(names)}
        if names == probes.attributes:  # an average of fewer would not compare with the others'
            lines[-1] = draws.mean(1)
        for row, line in lines.items():
            found[row][place] = rounded(bootstrap.interval(line).clip(-1, 1).T)
    return found
