"""Scores one shard's continuations, with the scorer or from the user's file."""

import json
from functools import cache, lru_cache
from typing import cast

import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import with_ids
from aligned_probing.compute.scorer import FileScores, Scored, StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.cells import show
from aligned_probing.prompts.choice import HAS_TEXT
from aligned_probing.scoring.rows import CELL, Context, context_of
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
    chosen_prompts: prompts.PromptsStage

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, model, shard)
        self.scorer, self.chosen_prompts = scorer_of(study), prompts.plan(study)

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings}

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, size.texts / size.shards)

    def check_early(self) -> None:
        super().check_early()
        _check_cells(self.scorer, self.chosen_prompts)

    def score(self, keys: pl.DataFrame, samples: pl.DataFrame, device: str) -> Scored:
        rest = context(samples, self.inputs["generations"][0])
        # A blank that is not known to have ended by itself is no answer: a request may have failed.
        ended = ~pl.col("truncated") if "truncated" in samples else True
        texts = samples.select(pl.when(HAS_TEXT | ended).then("text")).to_series()
        return self.scorer.score(self.outputs[0], keys, texts, device, rest)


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

    def check_early(self) -> None:
        if self.file.shard == 0:
            self.read()

    def score(self, keys: pl.DataFrame, samples: pl.DataFrame, device: str) -> Scored:
        answered = keys.filter(samples["text"].is_not_null()).join(self.read(), keys.columns)
        rows = keys.join(answered, keys.columns, "left", maintain_order="left")
        return self.scores.take(keys, rows, self.file.path)


def context(samples: pl.DataFrame, stage: Stage) -> Context:
    """What a scorer may see of these samples, whose prompts the stage reads."""

    def values(name: str) -> list[str | None]:
        if name.startswith(CELL):  # the prompts' recipe covers their file
            chosen = cast(prompts.PromptsStage, stage.inputs["prompts"][0])
            table = _cells(chosen, name.removeprefix(CELL), stage.table("prompts"))
            table = table.select("prompt_id", **{name: "value"})
        else:
            table = stage.table("prompts").rename({"text": "prompt"})
        rows = samples.select("prompt_id", "^thinking$")
        return context_of(rows.join(table, "prompt_id", "left", maintain_order="left"))(name)

    return values


def _cells(stage: prompts.PromptsStage, column: str, chosen: pl.DataFrame) -> pl.DataFrame:
    """For each chosen prompt: `prompt_id`, `text`, its first `row`, and the column's `value`."""
    path = prompts.source_file(stage.source)
    filed = read_prompts(path, attributes=(), extra=[column], **stage.chosen.reading())
    table = with_ids(filed, "text").select("prompt_id", "text", value=filed[CELL + column])
    table = table.with_row_index("row", 1).filter(
        pl.col("prompt_id").is_in(chosen["prompt_id"].implode())
    )
    table = table.unique(["prompt_id", "value"], keep="first", maintain_order=True)
    if len(twice := table.filter(pl.col("prompt_id").is_duplicated())):
        one, other, *_ = twice.filter(prompt_id=twice["prompt_id"][0]).iter_rows(named=True)
        raise UserError(
            f"{path}: rows {one['row']:,} and {other['row']:,} have the same prompt, "
            f"{show(one['text'])}, but differ in {column!r}, which the scorer reads. "
            "Keep one row, or give both the same value."
        )
    return table


@lru_cache(maxsize=16)  # every shard asks
def _check_cells(scorer: StudyScorer, stage: prompts.PromptsStage) -> None:
    columns = scorer.spec.row_columns()
    for column in columns if columns and prompts.is_at_hand(stage.source) else ():
        filled = _cells(stage, column, stage.choose()[0]).drop_nulls("value")
        if filled.is_empty():
            raise UserError(
                f"{stage.source}: {column!r}, which the scorer reads, is empty for all of the "
                "study's prompts. Name another column."
            )
        for row, text, value in filled.select("row", "text", "value").iter_rows():
            try:
                scorer.spec.check_cell(column, json.loads(value))
            except UserError as error:
                raise UserError(f"{stage.source}, row {row:,} ({show(text)}): {error}") from None


@cache
def plan(study: Study, model: str, shard: int) -> Scores:
    spec, samples = study.model(model), generations.plan(study, model, shard)
    if spec.reads:
        return plan(study, spec.reads, shard)
    logged = spec.generations and spec.generations.scores == "file"
    if logged and isinstance(samples, generations.Imported):
        return ScoresInFile(study, samples)
    return ScoredSamples(study, model, shard)
