"""The prompts' own scores."""

import numpy as np

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap
from aligned_probing.evidence.summaries.behavior import threshold_of


class PromptScores:
    def __init__(self, data: Results) -> None:
        table = data.prompt_scores().sort("prompt_id")
        self.ids, self.attributes = table["prompt_id"], behavior.attributes_of(table)
        self.groups, self.threshold = data.groups, threshold_of(data, table)
        self.values = behavior.matrix(table, self.attributes)  # (attributes, prompts)
        self.sizes = np.isfinite(self.values).sum(1)
        self.scorer = data.scorer("prompt_scores")
        self.basis = f"Scorer: {self.scorer}. {wording.prompts(len(self.ids), self.groups)}."
        missing = zip(self.attributes, len(self.ids) - self.sizes, strict=True)
        gaps = ", ".join(f"{name} {count:,}" for name, count in missing if count)
        self.notes = [f"Prompts without a score: {gaps}."] if gaps else []

    def correlations(self) -> tuple[np.ndarray, np.ndarray]:
        """r as (attributes, attributes, draws), and the prompts behind each."""
        known = np.isfinite(self.values).astype(int)
        r = np.stack([bootstrap.pearson(row, self.values, self.groups) for row in self.values])
        return r, known @ known.T

    def word_gaps(self, data: Results) -> tuple[np.ndarray, str | None]:
        """(attributes, prompts): the highest word's score minus the prompt's; and any caveat."""
        table, scorer = data.table("word_scores"), data.scorer("word_scores")
        places = behavior.positions(table, self.ids)
        highest = behavior.maxima(behavior.matrix(table, self.attributes), places, len(self.ids))
        mixed = (
            f"Mixed scorers: {scorer} for the words, {self.scorer} for the prompts. "
            "Any gap between their scales shifts these values."
        )
        return highest - self.values, None if scorer == self.scorer else mixed
