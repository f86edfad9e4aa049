"""Makes edits and samples under them, with one loaded model and by way of the store.

A direction that is fitted again differs in its last digits, on other hardware or with other
threads. So the first fit is kept in the store, under what it was fitted on, and a sample's key
holds the values of the edit that drew it. What else takes the model is kept beside the fits, so
that a finished study loads none.
"""

from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from dataclasses import asdict
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.samples import openings
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.models import cpu, encoder, replies, texts
from aligned_probing.models.divergence import Divergence, matched
from aligned_probing.models.edits import Edit, Positions
from aligned_probing.models.encoder import Span
from aligned_probing.probing.fitted import ALONG
from aligned_probing.storage import digest
from aligned_probing.studies.steering.effects import repeated_pairs
from aligned_probing.studies.steering.fits import LABELS, Encoded
from aligned_probing.studies.steering.parts import Parts

FLUENCY_SAMPLES = 2  # of each prompt
KL_PROMPTS, KL_TOKENS = 16, 20


class EditedRun(NamedTuple):
    """Names an edit. With dose 0 it is the intact model."""

    edit: Literal["steer", "erase"]
    direction: str  # fitted, random, shuffled or length
    layer: int
    positions: Positions
    dose: float | None = None
    along: str | None = None  # for a control, that of the direction which it is matched to
    number: int | None = None  # of a control that is drawn by lot
    spare_first: bool = False

    def __str__(self) -> str:
        if self.dose == 0:
            return "no edit"
        name = self.direction if self.number is None else f"{self.direction} {self.number}"
        how = f", {self.along}, dose {self.dose:g}" if self.dose else ""
        spared = " but the first" * self.spare_first
        return f"{self.edit} layer {self.layer}, {self.positions} tokens{spared}: {name}{how}"


class Bench:
    def __init__(
        self,
        intact: StoredSamples,
        parts: Parts,
        pooling: str,
        batch_size: int | None,
        version: int,
    ) -> None:
        self.intact, self.parts, self.pooling, self.batch_size = intact, parts, pooling, batch_size
        model, self.device, self.version = intact.model, intact.device or "cpu", version
        key = {"model": model.key("states", self.device), "pooling": pooling, "version": version}
        label = f"{model.spec.name}, fitted on {len(parts.fit):,} prompts"
        self.entry = model.store.entry("edits", {**key, "prompts": _mark(parts.fit)}, label)
        self.used = [self.entry]  # the entries that the study's rows come from
        self._kept: dict[str, np.ndarray] = {}
        for chunk in self.entry.find():
            for name, rows, values in zip(*chunk.rows, strict=True):
                self._kept.setdefault(name, values.to_numpy().reshape(rows, -1))
        self._kl, self._fitting = cache(lambda edit: self._from_intact(edit)), cache(self._encode)

    def kept(self, compute: Callable[[], object], *question: object) -> np.ndarray:
        """The answer, as a matrix, which is computed only if the store lacks it."""
        if (name := digest(question)) not in self._kept:
            found = self._kept[name] = np.atleast_2d(np.asarray(compute(), np.float64))
            row = {"name": [name], "rows": [len(found)], "values": [pl.Series(found.ravel())]}
            self.entry.add(pl.DataFrame(row), {})
        return self._kept[name]

    def fitting_labels(self) -> np.ndarray:
        """Of the prompts in the first part that fit the model."""
        return self.kept(lambda: self._fitting(False).labels, "labels")[0]

    def direction(self, layer: int, along: str, labels: str = "fitted") -> np.ndarray:
        """One dose, (D,); NaN if the states or the labels do not vary."""
        found = self.kept(lambda: self._fitting(False).directions(layer), "directions", layer)
        return found[LABELS.index(labels) * len(ALONG) + ALONG.index(along)]

    def edit(self, run: EditedRun) -> Edit | None:
        if run.dose == 0:
            return None
        if run.dose is None:
            erased, spared = (run.layer, run.number), run.spare_first
            name = "spared eraser" if spared else "eraser"
            rows = self.kept(lambda: self._fitting(spared).eraser(*erased), name, erased)
        elif run.direction == "fitted":
            rows = run.dose * self.direction(run.layer, str(run.along))[None]
        else:
            rows = self.kept(lambda: self._control(run), "control", run, self._texts_mark)
        return Edit.of(run.layer, rows, run.positions, run.spare_first)

    def divergence(self, run: EditedRun) -> float:
        if not (edit := self.edit(run)):
            return 0.0
        return self.kept(lambda: self._kl(edit), "KL", asdict(edit), self._texts_mark).item()

    def samples(self, run: EditedRun, prompts: pl.DataFrame) -> pl.DataFrame:
        """`prompt_id`, `sample`, `text`, `tokens`, `repeated` and `log_loss`.

        All are of the answer alone, since long and fluent thoughts would hide a broken one.
        """
        rows = self.intact.answers(self._drawn(run, prompts), prompts)
        rows = rows.with_columns(start=self._answer_starts(rows, prompts))
        answers = rows.select(pl.col("token_ids").list.slice("start")).to_series()
        read = rows.filter(pl.col("sample") < FLUENCY_SAMPLES, answers.list.len() > 0)
        keys = read.select("prompt_id", "sample")

        def losses() -> np.ndarray:
            with cpu.tuned((model := self.intact.load()).network, rows=encoder.CPU_TOKENS):
                return encoder.log_losses(model, self._spans(read, prompts))

        marks = read.select("prompt_id", "token_ids", "start").rows()
        read = keys.with_columns(log_loss=self.kept(losses, "losses", marks)[0])
        return rows.select(
            *keys.columns,
            "text",
            tokens=answers.list.len().cast(pl.Int32),
            repeated=pl.Series(map(repeated_pairs, answers.to_list()), dtype=pl.Int32),
        ).join(read, keys.columns, "left", maintain_order="left")

    def strengths(self, run: EditedRun) -> np.ndarray:
        """Of new probes on prompts that no edit was fitted on, (layers from the run's, folds)."""
        edit, prompts = self.edit(run), self.parts.unseen

        def probe() -> np.ndarray:
            model = self.intact.load()
            with model.edited(edit) if edit else nullcontext():
                encoded = Encoded(model, prompts, self.pooling, self.device)
            return encoded.strengths(run.layer)

        return self.kept(probe, "strengths", edit and asdict(edit), run.layer, _mark(prompts))

    def _drawn(self, run: EditedRun, prompts: pl.DataFrame) -> pl.DataFrame:
        stored = self.intact
        if edit := self.edit(run):
            stored, model = copy(stored), stored.model
            key = {**(stored.entry.key or {}), "edit": digest([asdict(edit), self.version])}
            stored.entry = model.store.entry("samples", key, f"{model.spec.name}, {run}")
        self.used.append(stored.entry)
        if len((found := stored.find(prompts)).rows) < len(prompts) * stored.sampling["samples"]:
            stored.loaded = self.intact.load()
            with stored.loaded.edited(edit) if edit else nullcontext():
                found = stored.complete(prompts, self.batch_size)
        return found.rows.drop_nulls("token_ids")

    def _control(self, run: EditedRun) -> np.ndarray:
        """A vector that disturbs the model as much as the fitted one does at that dose."""
        assert run.dose and run.along
        own = run._replace(direction="fitted", number=None)
        fitted = run.dose * self.direction(run.layer, run.along)
        if run.number is None:
            unit = self.direction(run.layer, run.along, run.direction)
        else:
            unit = np.random.default_rng([1, run.number]).standard_normal(len(fitted))
        unit = np.sign(run.dose) * unit / np.linalg.norm(unit)

        def at(length: float) -> float:
            return self._kl(Edit.of(run.layer, length * unit[None], run.positions))

        # Random directions need much the same length, so the first of them starts the others.
        start = self.edit(run._replace(number=0)) if run.number else None
        length = float(np.linalg.norm(start.shift if start else fitted))
        return matched(at, self.divergence(own), length) * unit[None]

    def _answer_starts(self, rows: pl.DataFrame, prompts: pl.DataFrame) -> pl.Series:
        """How many of each sample's tokens come before its answer."""
        if "thinking" not in rows:
            return pl.zeros(len(rows), pl.Int64, eager=True)
        marks = openings(rows, prompts, self.intact.chat)
        pairs = zip(marks, rows["token_ids"].to_list(), strict=True)
        return pl.Series([replies.answer_start(self.intact.tokenizer, *pair) for pair in pairs])

    def _spans(self, rows: pl.DataFrame, prompts: pl.DataFrame) -> list[Span]:
        """Of each sample's tokens from its `start` on."""
        found = texts.fitting_prompts(self.intact.load(), as_given(prompts), 0)
        given = {prompts["prompt_id"][index]: ids for index, ids in found.items()}
        return [
            Span([*given[prompt], *new], len(given[prompt]) + start, len(new))
            for prompt, new, start in rows.select("prompt_id", "token_ids", "start").iter_rows()
        ]

    def _encode(self, spare_first: bool) -> Encoded:
        return Encoded(self.intact.load(), self.parts.fit, self.pooling, self.device, spare_first)

    @cached_property
    def _texts(self) -> pl.DataFrame:
        """The intact model's samples on which divergences are measured."""
        rows = self._drawn(EditedRun("steer", "fitted", 0, "all", 0), self.parts.choice).filter(
            sample=0
        )
        tokens = pl.col("token_ids").list.head(KL_TOKENS)
        return rows.head(KL_PROMPTS).select("prompt_id", tokens, start=0)

    @cached_property
    def _texts_mark(self) -> str:
        return digest(self._texts.rows())

    @cached_property
    def _from_intact(self) -> Divergence:
        return Divergence(self.intact.load(), self._spans(self._texts, self.parts.choice))


def _mark(prompts: pl.DataFrame) -> str:
    """Stands for the prompts, their labels and their groups."""
    return digest(prompts.select("prompt_id", "label", "^group$").rows())
