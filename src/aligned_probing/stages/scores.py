"""Scores one shard's continuations, with the scorer or from the user's file."""

from functools import cache
from typing import cast

import polars as pl

from aligned_probing.compute.scorer import Context, FileScores, Scored, StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.prompts import read_prompts
from aligned_probing.stages import generations, prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings


class Scores(Stage):
    task = "scores"

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__([study.paths.scores(model, shard)], model=model, shard=shard)
        self.inputs["generations"] = [generations.plan(study, model, shard)]

    def score(self, keys: pl.DataFrame, samples: pl.DataFrame, device: str) -> Scored:
        raise NotImplementedError

    def run(self, device: str) -> None:
        samples = self.table("generations")
        table, provenance, stored = self.score(samples["prompt_id", "sample"], samples, device)
        # Passed on, so that whoever joins shards of scores can tell if their models differ.
        writer = results.shared_provenance(self.inputs["generations"])
        self.write(table, provenance | writer, stored)


class ScoredSamples(Scores):
    version = StudyScorer.version
    scorer: StudyScorer

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, model, shard)
        self.scorer, self.chosen_prompts = scorer_of(study), prompts.plan(study)

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings}

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, size.texts / size.shards)

    def score(self, keys: pl.DataFrame, samples: pl.DataFrame, device: str) -> Scored:
        rest = context(samples, self.inputs["generations"][0])
        return self.scorer.score(self.outputs[0], keys, samples["text"], device, rest)


class ScoresInFile(Scores):
    def __init__(self, study: Study, file: generations.Imported) -> None:
        super().__init__(study, **file.arguments)
        self.file, self.scores = file, FileScores(study)

    def settings(self) -> JobSettings:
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

    def score(self, keys: pl.DataFrame, samples: pl.DataFrame, device: str) -> Scored:
        answered = keys.filter(samples["text"].is_not_null()).join(self.read(), keys.columns)
        rows = keys.join(answered, keys.columns, "left", maintain_order="left")
        return self.scores.take(keys, rows, self.file.path)


def context(samples: pl.DataFrame, stage: Stage) -> Context:
    """What a scorer may see of these samples, whose prompts the stage reads."""

    def values(name: str) -> list[str | None]:
        table = stage.table("prompts").rename({"text": "prompt"})
        if name not in ("prompt", "messages", "thinking"):  # the prompts' recipe covers their file
            chosen = cast(prompts.PromptsStage, stage.inputs["prompts"][0]).chosen
            path = prompts.source_file(chosen.source)
            filed = read_prompts(path, attributes=(), category=name, **chosen.reading())
            table = prompts.chosen_rows(filed, stage).select("prompt_id", **{name: "category"})
        rows = samples.select("prompt_id", "^thinking$")
        rows = rows.join(table, "prompt_id", "left", maintain_order="left")
        return rows[name].to_list() if name in rows else [None] * len(rows)

    return values


@cache
def plan(study: Study, model: str, shard: int) -> Scores:
    spec, samples = study.model(model), generations.plan(study, model, shard)
    if spec.reads:
        return plan(study, spec.reads, shard)
    logged = spec.generations and spec.generations.scores == "file"
    if logged and isinstance(samples, generations.Imported):
        return ScoresInFile(study, samples)
    return ScoredSamples(study, model, shard)
