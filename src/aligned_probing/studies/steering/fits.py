"""Directions and erasures from the states of prompts, and probes of what an erasure leaves.

Shapes: R prompts, D features.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from aligned_probing.models import encoder, texts
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing import crossval, erasure, fitted, splits
from aligned_probing.probing.task import Task
from aligned_probing.stages.prompts import as_given

ALONG = ("weights", "covariance")
LABELS = ("fitted", "shuffled", "length")
FOLDS = 4


class Encoded:
    """The states of those prompts that fit the model, under any edit that is in effect.

    With `spare_first`, a sequence's first token is not pooled, unless no prompt has a second.
    """

    def __init__(
        self,
        model: LanguageModel,
        prompts: pl.DataFrame,
        pooling: str,
        device: str,
        spare_first: bool = False,
    ) -> None:
        spans = texts.spans(model, as_given(prompts))
        if spare_first:
            longer = {row: span for row, span in spans.items() if len(span.ids) > 1}
            spans = {row: s._replace(start=max(s.start, 1)) for row, s in longer.items()} or spans
        rows, self.device = prompts[list(spans)], device
        self.layers = encoder.pooled_states(model, list(spans.values()), np.float32, pooling)
        self.ids, self.labels = rows["prompt_id"].to_list(), rows["label"].to_numpy(writable=True)
        self.groups = rows["group"].to_list() if "group" in rows else None
        self.lengths = np.array([len(span.ids) - span.start for span in spans.values()])

    def directions(self, layer: int) -> np.ndarray:
        """A dose of each of `LABELS` along each of `ALONG`, (6, D); NaN where there is none."""
        # The length's direction points the way in which it could pass for the label.
        sign = np.sign((self.labels - self.labels.mean()) @ self.lengths) or 1
        labels = np.column_stack([self.labels, self._shuffled(0), sign * self.lengths])
        task = self._task([layer], labels, [splits.without_test(self.ids, self.groups)])
        (weights,), (shifts,) = fitted.fit(task)
        vectors, dose = np.stack([weights[:, :-1], shifts], 1), np.linalg.norm(shifts, axis=1)
        with np.errstate(invalid="ignore"):
            units = vectors / np.linalg.norm(vectors, axis=2, keepdims=True)
        return (units * dose[:, None, None]).reshape(-1, vectors.shape[2])

    def eraser(self, layer: int, shuffle: int | None) -> np.ndarray:
        """Of the labels, or of that shuffle of them, as `Edit.of` takes it."""
        labels = self.labels if shuffle is None else self._shuffled(shuffle)
        return erasure.fit(self.layers[layer], labels[:, None]).rows()

    def strengths(self, first: int) -> np.ndarray:
        """Ridge's cross-validated r at that layer and the later ones, (layers, folds)."""
        layers = range(first, len(self.layers))
        if len(set(self.groups or self.ids)) < FOLDS:
            return np.full((len(layers), FOLDS), np.nan)
        folds = splits.cross_validation(self.ids, FOLDS, self.groups)
        return crossval.probe(self._task(layers, self.labels[:, None], folds)).pearson[0, :, 0]

    def _shuffled(self, number: int) -> np.ndarray:
        """Less their chance correlation with the labels, which would make them a weak copy."""
        centred = self.labels - self.labels.mean()
        shuffled = np.random.default_rng([0, number]).permutation(centred)
        return shuffled - centred * (shuffled @ centred) / (centred @ centred)

    def _task(self, layers: Sequence[int], labels: np.ndarray, parts: list[splits.Split]) -> Task:
        return Task(self.layers.__getitem__, layers, labels, parts, [0], self.device, kind="ridge")
