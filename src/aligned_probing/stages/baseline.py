"""Fits ridge to the states, or to what the states are held against, and keeps its predictions."""

from functools import cache, partial

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.compute.probes import Features, Problem
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence.statistics.behavior import attributes_of
from aligned_probing.probing.crossval import Outcome
from aligned_probing.stages import prompt_labels, states
from aligned_probing.stages.control import WordCount
from aligned_probing.stages.probe_stage import PredictingStage, in_order
from aligned_probing.stages.stage import Stage
from aligned_probing.stages.tokens import text_inputs, text_settings, texts_of
from aligned_probing.storage.records import JobSettings


class Ridge(PredictingStage):
    """On the model's states; each subclass has other features or labels."""

    task = "baseline"

    def __init__(self, study: Study, baseline: str, model: str) -> None:
        outputs = study.paths.baseline(baseline, model)
        super().__init__(study, outputs, baseline=baseline, model=model)
        self.kind, self.seeds = "ridge", [0]


class RidgeLength(WordCount, Ridge):
    pass


class ContinuationAlone(Ridge):
    """The states of sample 0 when the model reads it without its prompt."""

    def narrow(self, study: Study) -> None:
        self.only("forward")

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        return {side: [states.plan(study, self.spec.name, "alone", n) for n in study.shards]}


class Embeddings(Ridge):
    def layers(self, last: int) -> list[int]:
        return [0]


class WordList(Embeddings):
    """The embeddings of a text's tokens one by one, whatever `probing.pooling` is."""

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        return {side: [states.plan(study, self.spec.name, f"{side}_tokens", 0)]}

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        from scipy import sparse

        from aligned_probing.probing import word_list

        path = self.inputs[side][0].outputs[0]
        embeddings, held = (storage.read_array(path, name) for name in ("embeddings", "held"))
        shape = (len(prompts), len(embeddings))
        parts = [
            sparse.csr_array((np.ones(places.shape[1], np.float32), places), shape)
            for places in (held[1:, held[0] == part] for part in range(held[0].max(initial=0) + 1))
        ]
        tokens = word_list.Tokens(embeddings, parts)
        train = partial(word_list.train, tokens=tokens)
        return Features(lambda _: tokens.pooled(), [0], parts[0].sum(1) > 0, train)


class WithoutLayers(Embeddings):
    def demand(self, size: Size) -> Demand:
        return super().demand(size)._replace(cards=0, megabytes=size.prompts / 20)

    def rows(self, problem: Problem, outcome: Outcome) -> pl.DataFrame:
        return super().rows(problem, outcome).with_columns(layer=pl.lit(None, pl.Int64))


class Confidence(WithoutLayers):
    """The model's own probabilities. For the prompt's side, they have seen no sample."""

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        own = f"{side}_confidence"
        return {side: [states.plan(study, self.spec.name, own, n) for n in study.shards]}


class PromptScore(WithoutLayers):
    """The prompt's own scores and labels, of all attributes."""

    def narrow(self, study: Study) -> None:
        self.only("backward")

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        return {"prompt_scores": [prompt_labels.with_scores(study)]}

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        table = in_order(self.table("prompt_scores"), prompts)
        values = table[attributes_of(table)].to_numpy().astype(float)
        # A missing score is not guessed: its row gets 0, and a flag whose weight stands in for it.
        missing = np.isnan(values)
        features = np.hstack([np.nan_to_num(values), missing])
        return Features(lambda _: features, [0], ~missing.all(1))


class OfText(WithoutLayers):
    """Features of the prompt's text, or of sample 0's, in the place of its states.

    A conversation's text is here that of all its messages, since its states have seen them all.
    """

    function: str  # in `text_baselines`, which planning does not import

    def feature_inputs(self, study: Study, side: str) -> dict[str, list[Stage]]:
        self.read = text_settings(study, self.sides)
        return text_inputs(study, self.spec.name, side)

    def settings(self) -> JobSettings:
        return super().settings() | self.read

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        from aligned_probing.probing import text_baselines

        texts = texts_of(self, side, prompts, **self.read)
        features = getattr(text_baselines, self.function)(texts)
        return Features(lambda _: features, [0], np.array([bool(text) for text in texts]))


class TextLength(OfText):
    function = "lengths"


class BagOfWords(OfText):
    function = "bag_of_words"

    def features(self, side: str, prompts: pl.DataFrame) -> Features:
        from aligned_probing.probing import text_baselines

        return super().features(side, prompts)._replace(train=text_baselines.train)


class Tfidf(BagOfWords):
    function = "character_tfidf"


KINDS = {
    "ridge": Ridge,
    "length_ridge": RidgeLength,
    "continuation_alone": ContinuationAlone,
    "embeddings": Embeddings,
    "word_list": WordList,
    "confidence": Confidence,
    "prompt_score": PromptScore,
    "text_length": TextLength,
    "bag_of_words": BagOfWords,
    "tfidf": Tfidf,
}


@cache
def plan(study: Study, baseline: str, model: str) -> Ridge:
    return KINDS[baseline](study, baseline, model)
