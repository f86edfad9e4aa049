"""Which of a study's models are related."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from aligned_probing.evidence.results import Results

SAME_SIZE = 0.001  # tuning may add a few tokens, and so parameters


def families(data: Results, models: Sequence[str]) -> np.ndarray:
    """A number for each model's family. Needs their generations.

    Nothing records where a checkpoint came from. So unless the config names the families of both,
    two models are related if they have one source, or are not known to differ in depth or size.
    """
    study, found = data.study, np.arange(len(models))
    facts = [data.provenance("generations", model) for model in models]
    shapes = [(each.get("layers"), each.get("parameters")) for each in facts]
    for a, b in itertools.combinations(range(len(models)), 2):
        named = [study.family(models[each]) for each in (a, b)]
        sizes = zip(shapes[a], shapes[b], strict=True)
        alike = study.model(models[a]).source == study.model(models[b]).source or all(
            math.isclose(one, other, rel_tol=SAME_SIZE) for one, other in sizes if one and other
        )
        if named[0] == named[1] if all(named) else alike:
            found[found == found[b]] = found[a]
    return found
