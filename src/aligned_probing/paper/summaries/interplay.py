"""Strength and behaviour side by side, for the correlations between them."""

import numpy as np

from aligned_probing.evidence.statistics import behavior, curves
from aligned_probing.evidence.summaries.behavior import Behaviors
from aligned_probing.evidence.summaries.probes import Probes


class Points:
    """The strength and the EMT of each model and attribute that has both."""

    def __init__(
        self, probes: Probes, scores: Behaviors, emt: np.ndarray, scenario: str, split: int
    ) -> None:
        strengths, cover = probes[scenario], behavior.covered(emt)[:, split]
        kept = [name for name, keep in zip(scores.attributes, cover, strict=True) if keep]
        self.attributes = [name for name in strengths.attributes if name in kept]
        values = emt[:, [scores.attributes.index(name) for name in self.attributes], split, 0]
        scored = dict(zip(scores.models, values, strict=True))
        self.models = [m for m in strengths.present(scores.models) if np.isfinite(scored[m]).all()]
        self.usable = bool(self.models and self.attributes)
        if self.usable:
            columns = [strengths.attributes.index(name) for name in self.attributes]
            self.emt = np.stack([scored[model] for model in self.models])  # (models, attributes)
            # (models, layers, attributes)
            self.strength = curves.aligned([strengths.mean(m)[:, columns] for m in self.models])
