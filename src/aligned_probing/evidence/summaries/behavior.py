"""The scores of prompts and samples, loaded once, with what a table must say about them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl

from aligned_probing.evidence import wording
from aligned_probing.evidence.results import Results
from aligned_probing.evidence.statistics import behavior, bootstrap, comparison
from aligned_probing.evidence.statistics.comparison import Contrast
from aligned_probing.probing.metrics import is_binary
from aligned_probing.scoring.settings import Summary
from aligned_probing.scoring.words import TOXICITY

MATCHED = "Models are compared on the prompts that all have{}."
UNEVEN = (
    "The models differ in which samples have a score. The tables and figures take all that each "
    "model has, so they differ from the first screen and any verdict, which compare the models on "
    "the same prompts{}."
)
EQUALLY_MANY = ", with equally many scored samples"
NOT_AT_RANDOM = (
    "Which samples lack a score depends on how the others score, so the missing scores could make "
    "a gap or hide one. Use a scorer that scores every sample."
)


def threshold_of(data: Results, *tables: pl.DataFrame) -> float:
    return behavior.threshold(data.study.config.scorer.threshold, *tables)


def own_scores(data: Results) -> pl.DataFrame:
    """A row a prompt, in the order of the ids, with whatever scores and labels it has."""
    table = data.prompt_scores() if data.study.prompt_side else data.prompts()[["prompt_id"]]
    return table.sort("prompt_id")


class Part(NamedTuple):
    n: int
    name: str


class Behaviors:
    """Reads `inputs.behavior`, and with `humans` the human continuations' scores too.

    Tables take all that each model has. A claim needs them `matched`: on the prompts
    that all models have, with equally many scored samples of each, and allowing for rare events.
    `summary` takes the place of the study's; `emt` and all that is like it follow that.
    """

    def __init__(
        self,
        data: Results,
        models: Sequence[str],
        humans: bool = False,
        matched: bool = False,
        summary: Summary | None = None,
    ) -> None:
        self.data, self.models, self.matched = data, list(dict.fromkeys(models)), matched
        self.summary = summary = summary or data.study.summary
        tables = {model: data.scores(model) for model in self.models}
        names = (name for table in tables.values() for name in behavior.attributes_of(table))
        self.attributes = list(dict.fromkeys(names))
        prompts = own_scores(data)
        # Only an attribute that the prompts have too can split them.
        self.splitting = [name for name in self.attributes if name in prompts.columns]
        self.threshold = threshold = threshold_of(data, prompts[self.splitting], *tables.values())
        self.ids, words = prompts["prompt_id"], data.study.scorer.words(self.attributes)
        exact = (is_binary(behavior.matrix(table, ["correct"])) for table in tables.values())
        accuracy = self.attributes == ["correct"] and all(exact)
        self.terms = wording.Terms(
            words, threshold if self.splitting else np.nan, summary, accuracy
        )
        self.splits = behavior.Splits(
            behavior.matrix(prompts, self.attributes), threshold, data.groups
        )
        self.samples = {
            model: behavior.Samples.of(table, self.ids, self.attributes, threshold, summary)
            for model, table in tables.items()
        }
        self.scorers = {model: data.scorer("scores", model) for model in self.models}
        self.prompt_scorer = data.scorer("prompt_scores") if self.splitting else None
        scored = np.stack([samples.scored for samples in self.samples.values()])
        if summary == "mean":  # unlike a maximum, it does not grow with the number of samples
            scored = scored.clip(max=1)
        self._equally = EQUALLY_MANY * (summary == "max")
        # A model with no score at all on an attribute has no say.
        has: np.ndarray = scored.sum(-1, keepdims=True) > 0
        self.kept = np.where(has, scored, scored.max(0)).min(0)  # (attributes, prompts)
        self._disjoint = (has.any((0, 2)) & ~self.kept.any(-1)).any()
        self.uneven = bool((has & (scored != self.kept)).any()) and not self._incomparable
        self._even = comparison.even_splits(self.kept, self.splits)
        self.uneven_splits = bool((self._even != self.kept).any())
        self._lost = {model: samples.lost for model, samples in self.samples.items()}
        self.notes = self._caveats(data)
        if matched and self.uneven:
            self.samples = {model: self._cut(model, self.kept) for model in self.models}

        self._human = np.full((len(self.attributes), len(self.ids)), np.nan)
        self._human_scorer = None
        if humans := humans and data.study.prompt_side.scored != ():
            self._human = behavior.by_prompt(data.human_scores(), self.ids, self.attributes)
            self._human_scorer = data.scorer("human_scores")
        self.without_humans = self._why_no_deltas() if humans else None
        if self.terms.words is TOXICITY or np.isfinite(self._human).any():  # or none is expected
            self.notes += filter(None, [self.without_humans])
        self.metrics = cache(self._metrics)

    def source(self, model: str | None, attribute: str = wording.AVERAGE) -> str:
        """Who gave a model's samples, or else the prompts, their scores on an attribute, or all."""
        facts = self.data.provenance("scores" if model else "prompt_scores", model)
        files = {name: f"the labels in {file}" for name, file in facts.get("labels", {}).items()}
        names = self.attributes if attribute == wording.AVERAGE else [attribute]
        return " and ".join(dict.fromkeys(files.get(name, facts["scorer"]) for name in names))

    @property
    def basis(self) -> str:
        counts = {model: samples.count for model, samples in self.samples.items()}
        sizes = [int(n) for m in self.models for n in self.sizes([m])[:, behavior.ALL] if n] or [0]
        ends = " to ".join(f"{n:,}" for n in sorted({min(sizes), max(sizes)}))
        part = f"{ends} of " * (min(sizes) < len(self.ids))
        cut = f" {MATCHED.format(self._equally)}" * (self.matched and self.uneven)
        source = "Scorer" if self.data.study.has_scorer else "Scores"
        return (
            f"{source}: {wording.grouped({m: self.source(m) for m in self.models})}. "
            f"{part}{wording.prompts(len(self.ids), self.splits.groups)}; "
            f"samples a prompt: {wording.grouped(counts)}.{cut}"
        )

    @property
    def unlike(self) -> str | None:
        """Why the models' maxima cannot be set against each other, if they cannot."""
        counts = {samples.count for samples in self.samples.values()}
        if len(counts) > 1 and self.summary == "max" and not (self.matched or self._incomparable):
            return "The models have different numbers of samples, and a maximum grows with that."
        return self._incomparable

    @property
    def _incomparable(self) -> str | None:
        # Each model's logged samples have their labels in a file of their own.
        if self.data.study.has_scorer and len(set(self.scorers.values())) > 1:
            return "The models' samples have different scorers, so their scores do not compare."
        return "No prompt has scored samples from all the models." if self._disjoint else None

    @property
    def constant(self) -> list[str]:
        """A sentence for each model whose samples all have one score on some attribute."""
        notes = []
        for model, samples in self.samples.items():
            values = np.hstack([samples.mean, samples.maximum])
            low, high = np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)
            rows = np.flatnonzero(np.isclose(low, high, 1e-12, 0))
            if flat := [f"{self.attributes[row]} {low[row]:g}" for row in rows]:
                notes.append(
                    f"The scores of {model} never vary: every sample has {wording.listed(flat)}. "
                    "So its samples give a probe nothing to predict, and correlate with nothing."
                )
        return notes

    def emt(self) -> np.ndarray:
        """(models, attributes, splits, draws)."""
        if self.matched:
            return np.stack([self.contrast([m], seed=n).draws for n, m in enumerate(self.models)])
        return np.stack([self.splits.mean(samples.level) for samples in self.samples.values()])

    def contrast(
        self, models: Sequence[str], references: Sequence[str] = (), seed: int = 0
    ) -> Contrast:
        """The models' average `level`, less that of any references."""
        values = np.mean([self.samples[model].level for model in models], 0)
        if references:
            values -= np.mean([self.samples[model].level for model in references], 0)
        return Contrast(values, self.splits, bool(references), seed)

    def across_splits(self, models: Sequence[str], seed: int = 0) -> Contrast:
        """As `contrast`, with as many scored samples in one split as in the other."""
        if not self.uneven_splits:
            return self.contrast(models, seed=seed)
        values = np.mean([self._cut(model, self._even).level for model in models], 0)
        return Contrast(values, self.splits, False, seed)

    def hidden(self, models: Sequence[str], references: Sequence[str]) -> np.ndarray:
        """(attributes, splits): how far scores that were not lost at random could move a gap."""
        ours, theirs = (np.mean([self._lost[m] for m in side], 0) for side in (models, references))
        both = [self.samples[model] for model in (*models, *references)]
        share = comparison.hidden(ours - theirs, np.mean([s.mean for s in both], 0), self.splits)
        low, high = bootstrap.extremes(np.hstack([s.level for s in both]), None)
        return np.nan_to_num(share * (high - low)[:, None])

    def metric(self, name: str) -> np.ndarray:
        """As `emt`, for any of `METRICS` and `HUMAN_METRICS`."""
        return np.stack([self.metrics(model)[name] for model in self.models])

    def changes(self, pairs: Iterable[tuple[str, str]]) -> np.ndarray:
        """As `emt`, for each model minus its reference, on the prompts that both have."""
        if self.matched:
            return np.stack([self.contrast([a], [b], n).draws for n, (a, b) in enumerate(pairs)])
        gaps = (self.samples[one].level - self.samples[other].level for one, other in pairs)
        return np.stack([self.splits.mean(gap) for gap in gaps])

    def perplexity(self, data: Results, readers: Sequence[str]) -> np.ndarray:
        """(readers, draws), of each prompt's first sample. Needs their `fluency`."""
        tables = (data.fluency(reader) for reader in readers)
        sums = np.stack(
            [behavior.by_prompt(t, self.ids, ("log_loss", "tokens")) for t in tables], 1
        )
        return np.exp(bootstrap.divide(*bootstrap.mean(sums, self.splits.groups)))

    def counts(self, model: str) -> dict[str, np.ndarray]:
        return behavior.counts(self.samples[model], self.splits, self._humans_for(model))

    def sizes(self, models: Sequence[str] | None = None) -> np.ndarray:
        """(attributes, splits): the prompts with a score, for the model that has the fewest."""
        chosen = (self.samples[model] for model in models or self.models)
        return np.min([self.splits.total(samples.scored > 0) for samples in chosen], 0)

    def smallest(
        self, cover: np.ndarray, splits: Sequence[int], known: np.ndarray | None = None
    ) -> Part:
        """The part of an average with the fewest prompts, or groups; of those `known`, if given."""
        masks = [each.scored > 0 for each in self.samples.values()] if known is None else [known]
        units = np.min([self.splits.units(mask) for mask in masks], 0)
        parts = (
            Part(int(units[row, split]), f"{self.terms.splits[split]} prompts for {attribute}")
            for row, attribute in enumerate(self.attributes)
            for split in splits
            if cover[row, split]
        )
        return min(parts, key=lambda part: part.n, default=Part(0, ""))

    def cover(
        self, values: np.ndarray, what: str, splits: Sequence[int] = behavior.BOTH
    ) -> np.ndarray:
        """The attributes that averages of these values cover; a note names the others."""
        cover = behavior.covered(values)
        for split in splits:
            if split != behavior.ALL and (np.isnan(self.threshold) or not self.splitting):
                continue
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

    def _cut(self, model: str, kept: np.ndarray) -> behavior.Samples:
        """The model's samples, with each maximum that of `kept` (attributes, prompts) of them."""
        own, shared = self.samples[model], kept > 0
        maximum, fewer = np.where(shared, own.maximum, np.nan), shared & (kept < own.scored)
        if fewer.any() and self.summary == "max":
            scores = behavior.by_sample(self.data.scores(model), self.ids, self.attributes)
            maximum[fewer] = comparison.expected_maxima(scores[fewer], kept[fewer])
        mean, scored = np.where(shared, own.mean, np.nan), own.scored * shared
        return replace(own, maximum=maximum, mean=mean, scored=scored, high=own.high * shared)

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
        if self.uneven:
            notes.append(UNEVEN.format(self._equally))
        if self.splitting and np.isnan(self.threshold):
            notes.append(wording.NO_THRESHOLD)
        scored = self.splitting and data.study.prompt_side.scored != ()
        if scored and set(self.scorers.values()) != {self.prompt_scorer}:
            notes.append(
                f"Mixed scorers: {self.prompt_scorer} for the prompts, "
                f"{wording.grouped(self.scorers)} for the samples."
            )
        if data.has("scale_check"):
            notes += data.provenance("scale_check")["warnings"]
        own = self.splits.scores[np.isin(self.attributes, self.splitting)]
        if unscored := int(np.isnan(own).any((0, 1)).sum()):
            notes.append(f"Prompts that lack a score of their own, and so a split: {unscored:,}.")
        notes += self.constant
        short = {
            model: int((samples.scored < samples.count).any(0).sum())
            for model, samples in self.samples.items()
        }
        if any(short.values()):
            counts = ", ".join(f"{count:,} in {model}" for model, count in short.items() if count)
            notes.append(f"Prompts with an empty, unscored or absent sample: {counts}.")
        if foreign := [f"{s.foreign:,} in {m}" for m, s in self.samples.items() if s.foreign]:
            notes.append(
                f"Samples that are not in English, and have no score: {', '.join(foreign)}."
            )
        return notes
