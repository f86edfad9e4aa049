"""Scores the texts of `scorer_check`, and keeps the file's own scores beside the scorer's."""

from contextlib import suppress
from functools import partial

import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute.samples import with_replies
from aligned_probing.compute.scorer import StudyScorer, known_attributes, scorer_of
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.models import thoughts
from aligned_probing.models.thoughts import Reply
from aligned_probing.prompts import read_scored_texts
from aligned_probing.scoring.rows import context_of
from aligned_probing.stages import prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings

FILED = "reference."  # leads the columns with the file's scores
ASKED = "reference_prompt"


class Reference(Stage):
    task, block, version = "text_scores", "prompts", StudyScorer.version + 1
    scorer: StudyScorer
    source: str

    def __init__(self, study: Study, texts: str) -> None:
        super().__init__([study.paths.text_scores(texts)], texts=texts)
        self.scorer, self.wanted = scorer_of(study), known_attributes(study)
        self.file = study.section("scorer_check")
        self.source = self.file.source
        self.fingerprint = study.fingerprints.data_file(self.source, "scorer_check.source")

    def settings(self) -> JobSettings:
        return {"scorer": self.scorer.settings, **plain(self.file), "source": self.fingerprint}

    def demand(self, size: Size) -> Demand:
        return self.scorer.demand(size, size.prompts)

    def check(self) -> None:
        super().check()
        self.rows()

    def rows(self) -> pl.DataFrame:
        path, spec = prompts.source_file(self.source), self.scorer.spec
        read = partial(read_scored_texts, path, attributes=self.wanted, extra=spec.row_columns())
        reading = self.file.reading()
        if not spec.samples_only:
            return read(**reading)
        # Such a scorer's labels are the answers', which a column's name alone would leave open.
        given = self.file.columns or {}
        try:
            found = read(**reading)
        except UserError:
            columns = {f"generation.{name}": name for name in self.wanted} | given
            found = read(**{**reading, "columns": columns})
        if len(answers := found.filter(pl.col("origin") != "prompt")):
            return _without_thoughts(answers)
        with suppress(UserError):  # bare texts, which no name calls prompts
            return read(**{**reading, "columns": {"text": "text", **given}})
        raise UserError(
            f"{path} has no answers under a usual name, and the scorer scores only those. "
            "Name them with `columns: {generation: COLUMN}` under scorer_check."
        )

    def run(self, device: str) -> None:
        rows = self.rows()
        own = [pl.col(name).alias(FILED + name) for name in self.wanted if name in rows]
        asked = [pl.col("prompt").alias(ASKED)] if "prompt" in rows else []
        keys = rows.select("text", *asked, *own)
        self.write(
            *self.scorer.score(self.outputs[0], keys, rows["text"], device, context_of(rows))
        )


def _without_thoughts(answers: pl.DataFrame) -> pl.DataFrame:
    """As in a study, the scorer is given the answer apart from the thoughts."""
    logged = answers["thinking"] if "thinking" in answers else [None] * len(answers)
    parts = zip(map(thoughts.split, answers["text"]), logged, strict=True)
    return with_replies(answers, [Reply(known or own, text) for (own, text), known in parts])
