"""Directions and erasures from the states of prompts, and probes of what an erasure leaves.

Shapes: R prompts, D features.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from aligned_probing.compute.edits import fitting_states
from aligned_probing.compute.probes import Features, Setup
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing import crossval, erasure, fitted
from aligned_probing.probing.task import Task

LABELS = ("fitted", "shuffled", "length")
FOLDS = 4


class Encoded:
    """The `fitting_states` of a table of prompts, with their labels."""

    def __init__(
        self,
        model: LanguageModel,
        prompts: pl.DataFrame,
        pooling: str,
        device: str,
        spare_first: bool = False,
    ) -> None:
        rows, self.lengths, self.layers = fitting_states(
            model, as_given(prompts), pooling, spare_first
        )
        self.prompts, self.device = prompts[rows], device
        self.labels = self.prompts["label"].to_numpy(writable=True)

    def directions(self, layer: int) -> np.ndarray:
        """A dose of each of `LABELS` along each of `ALONG`, (6, D); NaN where there is none."""
        # The length's direction points the way in which it could pass for the label.
        sign = np.sign((self.labels - self.labels.mean()) @ self.lengths) or 1
        labels = np.column_stack([self.labels, self._shuffled(0), sign * self.lengths])
        (weights,), (shifts,) = fitted.fit(self._task([layer], labels, 1))
        return np.vstack(list(fitted.doses(weights, shifts)))

    def eraser(self, layer: int, shuffle: int | None) -> np.ndarray:
        """Of the labels, or of that shuffle of them, as `Edit.of` takes it."""
        labels = self.labels if shuffle is None else self._shuffled(shuffle)
        return erasure.fit(self.layers[layer], labels[:, None]).rows()

    def strengths(self, first: int) -> np.ndarray:
        """Ridge's cross-validated r at that layer and the later ones, (layers, folds)."""
        layers = range(first, len(self.layers))
        if self.prompts.get_column("group", default=self.prompts["prompt_id"]).n_unique() < FOLDS:
            return np.full((len(layers), FOLDS), np.nan)
        return crossval.probe(self._task(layers, self.labels[:, None], FOLDS)).pearson[0, :, 0]

    def _shuffled(self, number: int) -> np.ndarray:
        """Less their chance correlation with the labels, which would make them a weak copy."""
        centred = self.labels - self.labels.mean()
        shuffled = np.random.default_rng([0, number]).permutation(centred)
        return shuffled - centred * (shuffled @ centred) / (centred @ centred)

    def _task(self, layers: Sequence[int], labels: np.ndarray, folds: int) -> Task:
        """Near-copies were grouped before the prompts were divided."""
        setup = Setup(self.prompts, "ridge", [0], folds, self.device, group_near_copies=False)
        features = Features(self.layers.__getitem__, layers, np.ones(len(labels), bool))
        return setup.problem(features, list(LABELS[: labels.shape[1]]), input=labels).task
