"""Scores the texts that no model wrote: prompts, words, human continuations, a reference file."""

import logging
from collections.abc import Callable
from functools import cache
from pathlib import Path

import polars as pl

from aligned_probing.compute.scorer import FileScores, StudyScorer, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.prompts import read_prompts
from aligned_probing.stages import prompts, scores
from aligned_probing.stages.reference import Reference
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings

log = logging.getLogger(__name__)

SCALE_CHECK_TEXTS = 300
Texts = tuple[pl.DataFrame, pl.Series]  # the columns that lead the table, and the texts


class TextScores(Stage):
    task = "text_scores"
    block = "prompts"
    source: str

    def __init__(self, study: Study, texts: str) -> None:
        super().__init__([study.paths.text_scores(texts)], texts=texts)
        study.require_scorer()
        self.inputs["prompts"] = [prompts.plan(study)]
        self.source, self.columns = study.config.prompts.source, study.config.prompts.columns
        self.attributes, self.reading = study.attributes, study.config.prompts.reading()
        self.filed = study.attributes if study.config.prompts.scores == "file" else ()

    def read(self) -> tuple[pl.DataFrame, Path]:
        path = prompts.source_file(self.source)
        return read_prompts(path, attributes=self.filed or (), **self.reading), path

    def file_rows(self) -> tuple[pl.DataFrame, Path]:
        """The chosen prompts as their file has them, with its scores and human continuations."""
        table, path = self.read()
        return prompts.chosen_rows(table, self), path


class TextScoresInFile(TextScores):
    def __init__(self, study: Study, texts: str) -> None:
        super().__init__(study, texts)
        self.scores = FileScores(study)

    def settings(self) -> JobSettings:
        return {"file": self.attributes, "columns": self.columns}

    def check(self) -> None:
        self.scores.require(*self.read())

    def run(self, device: str) -> None:
        rows, path = self.file_rows()
        self.scores.require(rows, path)
        self.write(*self.scores.take(rows.select("prompt_id"), rows, path))


class HumanScoresInFile(TextScoresInFile):
    version = 2

    def run(self, device: str) -> None:
        rows, path = self.file_rows()
        self.write(*self.scores.take(rows.select("prompt_id"), _human(rows), path))


class ScoredTexts(TextScores):
    """Of the prompts; each subclass has other texts."""

    version = StudyScorer.version
    scorer: StudyScorer
    per_prompt = 1  # texts that it is split into, roughly

    def __init__(self, study: Study, texts: str) -> None:
        super().__init__(study, texts)
        self.scorer, self.chosen_prompts = scorer_of(study), prompts.plan(study)

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings}

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, self.per_prompt * size.prompts, 1 / self.per_prompt)

    def texts(self) -> Texts:
        chosen = self.table("prompts")
        return chosen.select("prompt_id"), chosen["text"]

    def run(self, device: str) -> None:
        keys, texts = self.texts()
        unused = [name for name in self.attributes or () if self.columns.get(name)]
        if unused and self.arguments["texts"] == "prompts":
            log.warning(
                f"prompts.columns names a column for {', '.join(unused)}, but the scorer "
                "scores the prompts. To use the file's values, set prompts.scores to file."
            )
        self.write(*self.scorer.score(self.outputs[0], keys, texts, device))


class ScoredWords(ScoredTexts):
    per_prompt = 12

    def texts(self) -> Texts:
        word = pl.col("text").str.extract_all(r"\S+")
        words = self.table("prompts").select("prompt_id", word=word).explode("word")
        return words, words["word"]


class Human(ScoredTexts):
    version = ScoredTexts.version + 1

    def settings(self) -> JobSettings:
        return {**super().settings(), "columns": self.columns}

    def texts(self) -> Texts:
        rows, _ = self.file_rows()
        return rows.select("prompt_id"), _human(rows)["text"]

    def run(self, device: str) -> None:
        keys, texts = self.texts()
        if texts.is_null().all() and self.attributes:  # spare loading the scorer
            self.write(*self.scorer.unscored(keys, texts))
        else:
            before = scores.context(keys, self)
            self.write(*self.scorer.score(self.outputs[0], keys, texts, device, before))


class ScaleCheck(ScoredTexts):
    """Some prompts, whose scores by the scorer and by the file should lie on one scale."""

    def settings(self) -> JobSettings:
        return {**super().settings(), "columns": self.columns}

    def run(self, device: str) -> None:
        from aligned_probing.scoring.evaluation import scale_warnings

        rows = self.file_rows()[0].sort("prompt_id").head(SCALE_CHECK_TEXTS)  # ids are hashes
        table, provenance, stored = self.scorer.score(
            self.outputs[0], rows.select("prompt_id"), rows["text"], device
        )
        warnings = scale_warnings(rows, table, self.attributes or ())
        for warning in warnings:
            log.warning(warning)
        self.write(table, {**provenance, "warnings": warnings}, stored)


KINDS: dict[str, Callable[[Study, str], Stage]] = {
    "prompts": ScoredTexts,
    "human": Human,
    "words": ScoredWords,
    "scale_check": ScaleCheck,
    "reference": Reference,
}
IN_FILE = KINDS | {"prompts": TextScoresInFile, "human": HumanScoresInFile}


@cache
def plan(study: Study, texts: str) -> Stage:
    return (IN_FILE if study.config.prompts.scores == "file" else KINDS)[texts](study, texts)


def _human(rows: pl.DataFrame) -> pl.DataFrame:
    """The human continuations as `text`, with their scores."""
    return rows.select(
        pl.col("^continuation\\..+$").name.map(lambda name: name.removeprefix("continuation.")),
        text=pl.col("continuation") if "continuation" in rows else pl.repeat(None, len(rows)),
    )
