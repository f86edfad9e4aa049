"""Directions from the states of labelled texts, and probes of what an erasure leaves.

Shapes: R texts, D features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.compute.edits import fitting_states
from aligned_probing.compute.probes import Features, Setup
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.samples import sample_spans
from aligned_probing.models import texts
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing import crossval, fitted
from aligned_probing.probing.task import Task

LABELS = ("fitted", "shuffled", "length")
FOLDS = 4


class Labelled(NamedTuple):
    table: pl.DataFrame  # prompts with a `label`; with `continuation`, samples of them
    pooling: str


class Encoded:
    """The states of labelled texts, under any edit that is in effect."""

    def __init__(self, model: LanguageModel, labelled: Labelled, device: str) -> None:
        table, pooling = labelled
        if "continuation" in table:
            spans = sample_spans(model, table, pooling)
        else:
            spans = texts.spans(model, as_given(table), part=pooling)
        rows, self.lengths, self.layers = fitting_states(model, spans, pooling)
        self.prompts, self.device = table[rows], device
        self.labels = self.prompts["label"].to_numpy(writable=True)

    def directions(self, layer: int) -> np.ndarray:
        """A dose of each of `LABELS` along each of `ALONG`, (6, D); NaN where there is none."""
        centred = self.labels - self.labels.mean()
        # Their chance correlation with the labels would make shuffled ones a weak copy.
        shuffled = np.random.default_rng([0, 0]).permutation(centred)
        shuffled -= centred * (shuffled @ centred) / (centred @ centred)
        # The length's direction points the way in which it could pass for the label.
        lengths = (np.sign(centred @ self.lengths) or 1) * self.lengths
        labels = np.column_stack([self.labels, shuffled, lengths])
        (weights,), (shifts,) = fitted.fit(self._task([layer], labels, 1))
        return np.vstack(list(fitted.doses(weights, shifts)))

    def strengths(self) -> np.ndarray:
        """Ridge's cross-validated r, (layers, folds)."""
        layers = range(len(self.layers))
        if self.prompts.get_column("group", default=self.prompts["prompt_id"]).n_unique() < FOLDS:
            return np.full((len(layers), FOLDS), np.nan)
        return crossval.probe(self._task(layers, self.labels[:, None], FOLDS)).pearson[0, :, 0]

    def _task(self, layers: Sequence[int], labels: np.ndarray, folds: int) -> Task:
        """Near-copies were grouped before the prompts were divided."""
        setup = Setup(self.prompts, "ridge", [0], folds, self.device, group_near_copies=False)
        features = Features(self.layers.__getitem__, layers, np.ones(len(labels), bool))
        return setup.problem(features, list(LABELS[: labels.shape[1]]), input=labels).task
