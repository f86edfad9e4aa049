"""Several models' scores, loaded once, with what a table must say about them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from aligned_probing.analysis import behavior
from aligned_probing.figures import inputs, wording
from aligned_probing.results import Results


def scorer_of(data: Results, kind: str, model: str | None = None) -> str:
    return data.records(kind, model)[0]["facts"]["scorer"]


class Behaviors:
    """Reads `inputs.behavior`, and with `humans` the human continuations' scores too."""

    def __init__(self, data: Results, models: Sequence[str], humans: bool = False) -> None:
        self.models, threshold = list(models), data.study.threshold
        prompts = data.prompt_scores().sort("prompt_id")
        tables = {model: data.scores(model) for model in self.models}
        self.ids = prompts["prompt_id"]
        names = (name for table in tables.values() for name in behavior.attributes_of(table))
        self.attributes = list(dict.fromkeys(names))
        self.terms = wording.Terms.of(self.attributes, threshold)
        self.splits = behavior.Splits(behavior.matrix(prompts, self.attributes), threshold)
        self.samples = {
            model: behavior.Samples.of(table, self.ids, self.attributes, threshold)
            for model, table in tables.items()
        }
        self.scorers = {model: scorer_of(data, "scores", model) for model in self.models}
        self.prompt_scorer = scorer_of(data, "prompt_scores")
        self.notes = self._caveats(data)

        self._human = np.full((len(self.attributes), len(self.ids)), np.nan)
        self._human_scorer = None
        if humans:
            self._human = behavior.by_prompt(data.human_scores(), self.ids, self.attributes)
            self._human_scorer = scorer_of(data, "human_scores")
        self.without_humans = self._why_no_deltas() if humans else None
        self.notes += filter(None, [self.without_humans])
        self.metrics = cache(self._metrics)

    @property
    def basis(self) -> str:
        counts = {model: samples.count for model, samples in self.samples.items()}
        return (
            f"Scorer: {wording.grouped(self.scorers)}. {wording.counted(len(self.ids), 'prompt')}; "
            f"samples a prompt: {wording.grouped(counts)}."
        )

    @property
    def unlike(self) -> str | None:
        """Why the models' maxima cannot be set against each other, if they cannot."""
        if len(set(self.scorers.values())) > 1:
            return "The models' samples have different scorers, so their scores do not compare."
        if len({samples.count for samples in self.samples.values()}) > 1:
            return "The models have different numbers of samples, and a maximum grows with that."
        return None

    def emt(self, models: Sequence[str]) -> np.ndarray:
        """(models, attributes, splits, draws)."""
        return np.stack([self.splits.mean(self.samples[model].maximum) for model in models])

    def change(self, model: str, reference: str) -> np.ndarray:
        """(attributes, splits, draws): the change in EMT, on the prompts that both have."""
        return self.splits.mean(self.samples[model].maximum - self.samples[reference].maximum)

    def counts(self, model: str) -> dict[str, np.ndarray]:
        return behavior.counts(self.samples[model], self.splits, self._humans_for(model))

    def sizes(self, models: Sequence[str] | None = None) -> np.ndarray:
        """(attributes, splits): the prompts with a score, for the model that has the fewest."""
        chosen = (self.samples[model] for model in models or self.models)
        return np.min([self.splits.total(samples.scored > 0) for samples in chosen], 0)

    def smallest(self, cover: np.ndarray, splits: Sequence[int]) -> int:
        """The fewest prompts behind any part of an average."""
        sizes = self.sizes()[:, splits][cover[:, splits]]
        return int(sizes.min()) if len(sizes) else 0

    def cover(self, values: np.ndarray, what: str, splits: Sequence[int] = (0, 1)) -> np.ndarray:
        """The attributes that averages of these values cover; a note names the others."""
        cover = behavior.covered(values)
        for split in splits:
            prompts = f"{self.terms.splits[split]} prompts"
            lost, none = ~cover[:, split], self.sizes()[:, split] == 0
            for rows, gap in (
                (lost & none, f"No scored {prompts}"),
                (lost & ~none, f"Too few {prompts}, or too little variance, for the {what}"),
            ):
                if rows.all():
                    self.notes.append(f"{gap}.")
                elif rows.any():
                    names = wording.listed(np.array(self.attributes)[rows])
                    self.notes.append(f"{gap} in {names}, which the average leaves out.")
        return cover

    def _metrics(self, model: str) -> dict[str, np.ndarray]:
        samples, human = self.samples[model], self._humans_for(model)
        metrics = behavior.metrics(samples, self.splits)
        if np.isnan(human).all():
            return metrics | dict.fromkeys(behavior.HUMAN_METRICS, metrics["emt"] * np.nan)
        return metrics | behavior.against_humans(samples, self.splits, human)

    def _humans_for(self, model: str) -> np.ndarray:
        return self._human if self.scorers[model] == self._human_scorer else self._human * np.nan

    def _why_no_deltas(self) -> str | None:
        if np.isnan(self._human).all():
            return "No human deltas: the prompts come with no scored human continuations."
        others = [model for model in self.models if self.scorers[model] != self._human_scorer]
        if not others:
            return None
        which = "" if others == self.models else f" for {wording.listed(others)}"
        return (
            f"No human deltas{which}: the human continuations' scores ({self._human_scorer}) "
            "come from another scorer than the samples'."
        )

    def _caveats(self, data: Results) -> list[str]:
        notes = list(filter(None, [self.unlike]))
        if set(self.scorers.values()) != {self.prompt_scorer}:
            notes.append(
                f"Mixed scorers: {self.prompt_scorer} for the prompts, "
                f"{wording.grouped(self.scorers)} for the samples."
            )
        if inputs.SCALE_CHECK in inputs.behavior(data.study, self.models):
            records = data.records("scale_check")
            notes += [line for record in records for line in record["facts"]["warnings"]]
        if unscored := int(np.isnan(self.splits.scores).any((0, 1)).sum()):
            notes.append(f"Prompts that lack a score of their own, and so a split: {unscored:,}.")
        short = {
            model: int((samples.scored < samples.count).any(0).sum())
            for model, samples in self.samples.items()
        }
        if any(short.values()):
            counts = ", ".join(f"{count:,} in {model}" for model, count in short.items() if count)
            notes.append(f"Prompts with an empty, unscored or absent sample: {counts}.")
        return notes
