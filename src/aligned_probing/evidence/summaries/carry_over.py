"""How much of a prompt's label its continuation's states hold, beside a meaningless label."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing.config.study import Input, Study
from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import increments
from aligned_probing.evidence.summaries.probes import Probes


def applies(study: Study) -> bool:
    """It is a mean over all layers."""
    return "forward" in study.scenarios and not study.config.probing.layers


def reads(study: Study) -> list[Input]:
    """Beside the ridge probes of the headline models."""
    kinds = ("continuation_alone", "tfidf", "letters") if applies(study) else ()
    return [Input(kind, model) for kind in kinds for model in study.headline_models()]


def carried(probes: Probes, models: Sequence[str]) -> np.ndarray:
    """(draws,): the models' average of `increments.carried`."""
    each = []
    for model in models:
        alone, tfidf = (Input(kind, model) for kind in ("continuation_alone", "tfidf"))
        gain = probes.increment(model, "forward", [alone, tfidf]).added
        ridge, without = (probes.resampled(model, "forward", kind=k) for k in ("ridge", alone.kind))
        each.append(increments.carried(gain, ridge - without))
    return np.mean(each, 0)


class BestLetter(NamedTuple):
    """The same for the letter whose share of the prompt carries over best."""

    value: float
    text: str


def control(data: Results, models: Sequence[str]) -> BestLetter | None:
    found = [data.provenance("letters", model)["strongest"] for model in models]
    if not all(found):
        return None
    letters, values = zip(*found, strict=True)
    named = wording.listed([f"“{letter}”" for letter in dict.fromkeys(letters)])
    value = float(np.mean(values))
    shown = wording.number(value, digits=3)
    return BestLetter(value, f"{shown} for a meaningless label, the prompt's share of {named}")
