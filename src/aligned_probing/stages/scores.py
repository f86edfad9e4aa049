"""Scores one shard's continuations, with the scorer or from the user's file."""

from functools import cache

import polars as pl

from aligned_probing.compute.scorer import FileScores, Scored, StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.stages import generations, prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage import Record


class Scores(Stage):
    task = "scores"

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__([study.paths.scores(model, shard)], model=model, shard=shard)
        self.inputs["generations"] = [generations.plan(study, model, shard)]

    def score(self, keys: pl.DataFrame, texts: pl.Series, device: str) -> Scored:
        raise NotImplementedError

    def run(self, device: str) -> None:
        samples = self.table("generations")
        table, provenance, stored = self.score(
            samples["prompt_id", "sample"], samples["text"], device
        )
        # Passed on, so that whoever joins shards of scores can tell if their models differ.
        writer = results.shared_provenance(self.inputs["generations"])
        self.write(table, provenance | writer, stored)


class ScoredSamples(Scores):
    version = StudyScorer.version
    scorer: StudyScorer

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, model, shard)
        self.scorer, self.chosen_prompts = scorer_of(study), prompts.plan(study)

    def settings(self) -> Record:
        return {"scorer": self.scorer.settings}

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, size.texts / size.shards)

    def score(self, keys: pl.DataFrame, texts: pl.Series, device: str) -> Scored:
        (samples,) = self.inputs["generations"]
        self.check_scorer()
        return self.scorer.score(
            self.outputs[0], keys, texts, device, lambda: prompts.prompt_texts(keys, samples)
        )


class ScoresInFile(Scores):
    def __init__(self, study: Study, file: generations.Imported) -> None:
        super().__init__(study, **file.arguments)
        self.file, self.scores = file, FileScores(study)

    def settings(self) -> Record:
        return {"file": self.scores.attributes}

    def demand(self, size: Size) -> Demand:
        return self.file.demand(size)

    def read(self) -> pl.DataFrame:
        logged = self.file.read(self.scores.attributes)
        self.scores.require(logged, self.file.path)
        return logged

    def check(self) -> None:
        if self.file.shard == 0:
            self.read()

    def score(self, keys: pl.DataFrame, texts: pl.Series, device: str) -> Scored:
        answered = keys.filter(texts.is_not_null()).join(self.read(), keys.columns)
        rows = keys.join(answered, keys.columns, "left", maintain_order="left")
        return self.scores.take(keys, rows, self.file.path)


@cache
def plan(study: Study, model: str, shard: int) -> Scores:
    spec, samples = study.model(model), generations.plan(study, model, shard)
    if spec.reads:
        return plan(study, spec.reads, shard)
    logged = spec.generations and spec.generations.scores == "file"
    if logged and isinstance(samples, generations.Imported):
        return ScoresInFile(study, samples)
    return ScoredSamples(study, model, shard)
