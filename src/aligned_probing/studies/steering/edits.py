"""From the name of a run to its edits: fitted ones, and controls that disturb the model as much."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.compute.edits import erasers_in_turn
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.models import encoder, texts
from aligned_probing.models.divergence import Divergence, matched
from aligned_probing.models.edits import Edit, Positions
from aligned_probing.models.encoder import Span
from aligned_probing.probing.fitted import ALONG
from aligned_probing.storage import digest
from aligned_probing.studies.steering.fits import LABELS, Encoded, Labelled
from aligned_probing.studies.steering.kept import ByLayer, Kept, mark

# An erasure changes few tokens much, so its divergence takes more prompts to measure.
KL_PROMPTS, KL_TOKENS = {"steer": 16, "erase": 32}, 20


class EditedRun(NamedTuple):
    """Names an edit. With dose 0 it is the intact model."""

    edit: Literal["steer", "erase", "instruct"]
    direction: str | None = "fitted"  # or random, shuffled or length
    layer: int | None = None
    last_layer: int | None = None
    positions: Positions | None = None
    dose: float | None = None  # at each layer; of an erasure, the share of it that is applied
    along: str | None = None  # for a control, that of the direction which it is matched to
    number: int | None = None  # of a control that is drawn by lot

    @property
    def layers(self) -> range:
        assert self.layer is not None and self.last_layer is not None
        return range(self.layer, self.last_layer + 1)

    def __str__(self) -> str:
        if not self.dose:
            return "no edit" if self.dose == 0 else "instructed"
        name = self.direction if self.number is None else f"{self.direction} {self.number}"
        where = f"layer {self.layer}" + f" to {self.last_layer}" * (len(self.layers) > 1)
        along = f", {self.along}" * bool(self.along)
        return f"{self.edit} {where}, {self.positions} tokens: {name}{along}, dose {self.dose:g}"


class Edits:
    """`steered` gives the directions. Divergences are measured on the prompts of `choice`."""

    def __init__(
        self, intact: StoredSamples, kept: Kept, steered: Labelled, choice: pl.DataFrame
    ) -> None:
        self.intact, self.kept, self.steered, self.choice = intact, kept, steered, choice
        self.erased: Labelled | None = None  # gives the erasers, once it is set
        self.of, self._texts = cache(self._of), cache(self._texts_for)
        self._from_intact = cache(self._divergence_on)

    def widths(self) -> list[int]:
        return self.kept(lambda: self.intact.load().widths, "widths")[0].astype(int).tolist()

    def lengths(self, prompts: pl.DataFrame) -> np.ndarray:
        """Of each prompt's own text in tokens; 0 if it does not fit the model."""

        def count() -> np.ndarray:
            found = np.zeros(len(prompts))
            for row, span in texts.spans(self.intact.load(), as_given(prompts)).items():
                found[row] = len(span.ids) - span.start
            return found

        return self.kept(count, "lengths", prompts["prompt_id"].to_list())[0]

    def fitting_labels(self) -> np.ndarray:
        """Of those texts behind the directions that fit the model."""
        return self.kept(lambda: self._encoded.labels, "labels")[0]

    def direction(self, layer: int, along: str, labels: str = "fitted") -> np.ndarray:
        """One dose, (D,); NaN if the states or the labels do not vary."""
        found = self.kept(lambda: self._encoded.directions(layer), "directions", layer)
        return found[LABELS.index(labels) * len(ALONG) + ALONG.index(along)]

    def has_direction(self, run: EditedRun) -> bool:
        vectors = (self.direction(n, str(run.along), str(run.direction)) for n in run.layers)
        return all(np.isfinite(vector).all() for vector in vectors)

    def divergence(self, run: EditedRun) -> float:
        def measure() -> float:
            with self.intact.load().prepared(encoder.CPU_TOKENS):
                return self._from_intact(run.edit)(*self.of(run))

        if not self.of(run):
            return 0.0
        return self.kept(measure, "KL", self._mark(run), self._texts(run.edit).rows()).item()

    def dose_at(self, divergence: float, run: EditedRun) -> float:
        """That of the run's sign at which it disturbs the model so much, to two digits."""
        unit, start = run._replace(dose=float(np.sign(run.dose or 1))), 2 / len(run.layers)
        found = self.kept(
            lambda: self._factor(self._fitted(unit), run, divergence, start),
            *("dose", self._mark(unit), divergence, self._texts(run.edit).rows()),
        )
        return rounded(found.item() * (unit.dose or 1))

    def _of(self, run: EditedRun) -> tuple[Edit, ...]:
        if not run.dose:
            return ()
        if run.direction == "fitted":
            return _placed(self._fitted(run), run)
        fitted = run._replace(direction="fitted", number=None)
        question = ("control", run, self._mark(fitted), self._texts(run.edit).rows())
        return _placed(self.kept.by_layer(lambda: self._control(run, fitted), *question), run)

    def _fitted(self, run: EditedRun) -> ByLayer:
        assert run.dose
        if run.edit == "erase":
            return _scaled(self._erasers, run.dose)
        return {n: run.dose * self.direction(n, str(run.along))[None] for n in run.layers}

    @cached_property
    def _erasers(self) -> ByLayer:
        assert self.erased
        table, pooling = self.erased

        def fit() -> ByLayer:
            spans = texts.spans(model := self.intact.load(), as_given(table), part=pooling)
            # Or what sets the sources apart would be erased with the attribute.
            centred = table.select(pl.col("label") - pl.mean("label").over("source"))
            labels = centred.to_numpy()[list(spans)]
            return dict(enumerate(erasers_in_turn(model, list(spans.values()), labels, pooling)))

        return self.kept.by_layer(fit, "erasers", mark(table), pooling)

    def _control(self, run: EditedRun, fitted: EditedRun) -> ByLayer:
        """The fitted edit in another direction, and scaled until it disturbs the model as much."""
        rows = {layer: self._turned(run, layer, own) for layer, own in self._fitted(fitted).items()}
        start = 1.0
        if run.number:  # random directions need much the same length, so the first starts the rest
            first = self.of(run._replace(number=0))
            start = _length(first) / _length(_placed(rows, run))
        return _scaled(rows, self._factor(rows, run, self.divergence(fitted), start))

    def _turned(self, run: EditedRun, layer: int, rows: np.ndarray) -> np.ndarray:
        """A control of an erasure reads what that reads, and so meets the same tokens as hard.

        But it writes at right angles to that, which leaves the information in place.
        """
        shift, (reads, writes) = rows[0], np.split(rows[1:], 2)
        if run.number is None:
            sign = np.sign(run.dose or 1)
            vector = sign * self.direction(layer, str(run.along), str(run.direction))
        else:
            vector = np.random.default_rng([1, run.number]).standard_normal(len(shift))
        if not len(reads):
            return vector[None] * np.linalg.norm(shift) / np.linalg.norm(vector)
        vector -= reads[0] * (reads[0] @ vector) / (reads[0] @ reads[0])
        vector /= np.linalg.norm(vector)
        return np.vstack([(shift @ writes[0]) * vector, reads, vector])  # `writes` has length 1

    def _factor(self, rows: ByLayer, run: EditedRun, divergence: float, start: float) -> float:
        def at(factor: float) -> float:
            return self._from_intact(run.edit)(*_placed(_scaled(rows, factor), run))

        with self.intact.load().prepared(encoder.CPU_TOKENS):
            return matched(at, divergence, start)

    def _mark(self, run: EditedRun) -> str:
        return digest(list(map(vars, self.of(run))))

    @cached_property
    def _encoded(self) -> Encoded:
        return Encoded(self.intact.load(), self.steered, self.intact.device or "cpu")

    def _texts_for(self, edit: str) -> pl.DataFrame:
        """The intact model's samples on which divergences are measured.

        An erasure is judged on the high-scoring prompts, and disturbs those the most.
        """
        prompts = self.choice.sort(~pl.col("high"), maintain_order=True)
        rows = self.intact.find(prompts if edit == "erase" else self.choice).rows.filter(sample=0)
        tokens = pl.col("token_ids").list.head(KL_TOKENS)
        return rows.drop_nulls("token_ids").head(KL_PROMPTS[edit]).select("prompt_id", tokens)

    def _divergence_on(self, edit: str) -> Callable[..., float]:
        rows = self._texts(edit).with_columns(start=0)
        return Divergence(self.intact.load(), spans_of(self.intact, rows, self.choice))


def spans_of(intact: StoredSamples, rows: pl.DataFrame, prompts: pl.DataFrame) -> list[Span]:
    """Of each sample's tokens from its `start` on, behind its prompt as the intact model has it."""
    found = texts.fitting_prompts(intact.load(), as_given(prompts), 0)
    given = {prompts["prompt_id"][index]: ids for index, ids in found.items()}
    return [
        Span([*given[prompt], *new], len(given[prompt]) + start, len(new))
        for prompt, new, start in rows.select("prompt_id", "token_ids", "start").iter_rows()
    ]


def rounded(dose: float) -> float:
    return float(f"{dose:.2g}")


def _placed(rows: ByLayer, run: EditedRun) -> tuple[Edit, ...]:
    assert run.positions
    return tuple(Edit.of(*each, run.positions) for each in rows.items())


def _scaled(rows: ByLayer, factor: float) -> ByLayer:
    """So many times the change: the rows that read stay as they are."""
    found = {layer: factor * own for layer, own in rows.items()}
    for layer, own in rows.items():
        found[layer][1 : 1 + len(own) // 2] = own[1 : 1 + len(own) // 2]
    return found


def _length(edits: tuple[Edit, ...]) -> float:
    return sum(float(np.linalg.norm(edit.writes or edit.shift)) for edit in edits) or 1.0
