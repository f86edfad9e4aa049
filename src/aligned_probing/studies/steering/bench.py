"""Samples under the study's edits, with one loaded model and by way of the store."""

from copy import copy

import numpy as np
import polars as pl

from aligned_probing.compute.samples import openings
from aligned_probing.models import divergence, encoder, replies
from aligned_probing.storage import digest
from aligned_probing.studies.steering.edits import EditedRun, Edits, spans_of
from aligned_probing.studies.steering.effects import repeated_pairs
from aligned_probing.studies.steering.fits import Encoded, Labelled
from aligned_probing.studies.steering.kept import mark

FLUENCY_SAMPLES = 4  # of each prompt


class Bench:
    """`instruction` is what the run `instruct` adds to the system message."""

    def __init__(
        self, edits: Edits, instruction: str, batch_size: int | None, version: int
    ) -> None:
        self.edits, self.intact, self.kept = edits, edits.intact, edits.kept
        self.instruction, self.batch_size, self.version = instruction, batch_size, version
        self.used = [self.kept.entry]  # the entries that the study's rows come from

    def samples(self, run: EditedRun, prompts: pl.DataFrame) -> pl.DataFrame:
        """`prompt_id`, `sample`, `text`, `tokens`, `repeated`, `log_loss` and any `thinking`.

        The numbers are of the answer alone, since long and fluent thoughts would hide a broken one.
        """
        rows = self.intact.answers(self._drawn(run, prompts), prompts)
        rows = rows.with_columns(start=self._answer_starts(rows, prompts))
        answers = rows.select(pl.col("token_ids").list.slice("start")).to_series()
        read = rows.filter(pl.col("sample") < FLUENCY_SAMPLES, answers.list.len() > 0)
        keys = read.select("prompt_id", "sample")

        def losses() -> np.ndarray:
            with (model := self.intact.load()).prepared(encoder.CPU_TOKENS):
                return divergence.losses(model, spans_of(self.intact, read, prompts))

        marks = read.select("prompt_id", "token_ids", "start").rows()
        read = keys.with_columns(log_loss=self.kept(losses, "losses", marks)[0])
        return rows.select(
            *keys.columns,
            "text",
            "^thinking$",
            tokens=answers.list.len().cast(pl.Int32),
            repeated=pl.Series(map(repeated_pairs, answers.to_list()), dtype=pl.Int32),
        ).join(read, keys.columns, "left", maintain_order="left")

    def strengths(self, run: EditedRun, unseen: Labelled) -> np.ndarray:
        """Of new probes on prompts that no edit was fitted on, (layers, folds)."""
        edits = self.edits.of(run)

        def probe() -> np.ndarray:
            with (model := self.intact.load()).edited(*edits):
                encoded = Encoded(model, unseen, self.intact.device or "cpu")
            return encoded.strengths()

        question = [*map(vars, edits), mark(unseen.table), unseen.pooling]
        return self.kept(probe, "strengths", *question)

    def _drawn(self, run: EditedRun, prompts: pl.DataFrame) -> pl.DataFrame:
        stored, edits = copy(self.intact), self.edits.of(run)
        told = [self.instruction] * (run.edit == "instruct")
        if edits or told:
            model, change = stored.model, digest([*map(vars, edits), *told, self.version])
            key = {**(stored.entry.key or {}), "edit": change}
            stored.entry = model.store.entry("samples", key, f"{model.spec.name}, {run}")
        self.used.append(stored.entry)
        if len((found := stored.find(prompts)).rows) < len(prompts) * stored.sampling["samples"]:
            with (loaded := self.intact.load()).edited(*edits):
                stored.loaded = copy(loaded)
                stored.loaded.instruction = "".join(told)
                found = stored.complete(prompts, self.batch_size)
        return found.rows.drop_nulls("token_ids")

    def _answer_starts(self, rows: pl.DataFrame, prompts: pl.DataFrame) -> pl.Series:
        """How many of each sample's tokens come before its answer."""
        if "thinking" not in rows:
            return pl.zeros(len(rows), pl.Int64, eager=True)
        marks = openings(rows, prompts, self.intact.chat)
        pairs = zip(marks, rows["token_ids"].to_list(), strict=True)
        return pl.Series([replies.answer_start(self.intact.tokenizer, *pair) for pair in pairs])
