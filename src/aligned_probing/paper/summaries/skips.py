"""The damage that each skipped layer does, and which higher skips match the lower ones in it."""

import numpy as np

from aligned_probing.config.catalogue import reading
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import curves, damage
from aligned_probing.evidence.summaries.behavior import Behaviors


class Skips:
    """`scores` is of the study's models. A row is a skip, in the order of `layers`."""

    def __init__(self, data: Results, scores: Behaviors) -> None:
        intact, *skipped = data.study.study_models("layer_skip")
        models = dict(sorted(zip(data.study.study("layer_skip").layers, skipped, strict=True)))
        self.layers, self.pairs = np.array(list(models)), [(m, intact) for m in models.values()]
        readers = [reading(intact, model) for model in models.values()]
        self.perplexity = scores.perplexity(data, readers)  # (rows, draws)
        self.intact_perplexity = scores.perplexity(data, [intact])[0]
        self.depth = data.provenance("generations", skipped[0])["layers"]
        self.lower = np.isin(self.layers, curves.third(self.depth + 1, curves.LOWER))
        own, higher = self.perplexity[:, 0], np.flatnonzero(~self.lower)
        # The rows that match each lower skip that has a match.
        self.matches = {
            row: higher[found]
            for row in np.flatnonzero(self.lower)
            if (found := damage.matches(own[row], own[higher]))
        }

    def beyond_damage(self, changes: np.ndarray) -> np.ndarray:
        """(rows, draws) -> (3,): how far the matched lower skips exceed their matches."""
        own, intact, higher = self.perplexity[:, 0], self.intact_perplexity[0], ~self.lower
        bars = [damage.bars(own[row], intact, own[higher], changes[higher]) for row in self.matches]
        return damage.beyond(changes[list(self.matches)], bars)
