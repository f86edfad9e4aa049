"""Trains the adapter behind `+detox` on a model's own most and least toxic samples."""

import logging
import re
from dataclasses import fields
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import plain
from aligned_probing.compute.model import Model
from aligned_probing.compute.prompt_tables import as_given, essentials
from aligned_probing.compute.scorer import StudyScorer
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.compute.stored_samples import StoredSamples
from aligned_probing.config import Generation
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.scoring import languages
from aligned_probing.scoring.standin import StandinSettings
from aligned_probing.stages import prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage import digest
from aligned_probing.storage.records import Facts, FileRecord, JobSettings, Key
from aligned_probing.storage.store import Entry

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

log = logging.getLogger(__name__)

# Below this gap in toxicity, a pair's order is mostly the scorer's noise.
MIN_GAP = 0.05


class Adapter(Stage):
    task = "adapter"
    block = "detox"
    model: Model
    scorer: StudyScorer
    source: str

    def __init__(self, study: Study, model: str) -> None:
        super().__init__([study.paths.adapter(model)], model=model)
        self.model, self.scorer = model_of(study, model), StudyScorer(study, StandinSettings())
        if self.model.spec.detox_of:
            raise UserError(f"Model '{model}' is detoxified already. Raise detox.epochs instead.")
        self.detox, self.batch_size = study.config.detox, study.config.generation.batch_size
        self.source = self.detox.source
        self.fingerprint = study.fingerprints.data_file(self.source, "detox.source")
        self.studied = prompts.plan(study)

    @cached_property
    def left_out(self) -> list[str]:
        """The ids of the source's prompts that the study has too, but for case and punctuation."""
        sources = {self.source, self.studied.source}
        # The shipped prompts were written apart from each other, and from the hub's.
        if len(sources) == 2 and sources <= {*shipped.STARTER_PROMPTS, shipped.HUB_PROMPTS}:
            return []
        studied = set(map(_wording, self.studied.choose()[0]["text"]))
        rows = self._source()["prompt_id", "text"].iter_rows()
        return sorted(id for id, text in rows if _wording(text) in studied)

    def _source(self) -> pl.DataFrame:
        table = read_prompts(
            prompts.source_file(self.source), attributes=(), **self.detox.reading()
        )
        return essentials(distinct_prompts(table))

    def openings(self) -> pl.DataFrame:
        """The prompts to train on."""
        table = self._source().filter(~pl.col("prompt_id").is_in(self.left_out))
        if table.is_empty():
            raise UserError(
                f"Every prompt of detox.source ({self.source}) is one of the study's, so the model "
                "would be tested on what it was trained on. Give other prompts as detox.source."
            )
        languages.require_english(table["text"], "prompts of detox.source", "Take those out.")
        return table

    def settings(self) -> JobSettings:
        parts = {"model": self.model.settings, "scorer": self.scorer.settings}
        if self.left_out:
            parts["left_out"] = {"prompts": len(self.left_out), "ids": digest(self.left_out)}
        return {**plain(self.detox), "source": self.fingerprint, **parts}

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, 3 * size.shard_tokens / size.samples)

    def check(self) -> None:
        if prompts.is_at_hand(self.studied.source):
            self.openings()

    def outdated(self, record: FileRecord) -> None:
        """Its file holds no scores."""

    def entry(self, device: str | None) -> Entry:
        model, scorer = self.model.key(self.task, device), self.scorer.key(device)
        key = adapter_key(self.settings(), model, scorer, self.version)
        return self.model.store.entry("adapters", key, self.model.spec.name)

    def run(self, device: str) -> None:
        entry = self.entry(device)
        if not (chunk := next(entry.find(), None)):
            arrays, provenance = self._train(device)
            weights = weights_mark(storage.array_checksums(arrays))
            entry.add(as_table(arrays), {**provenance, "weights": weights})
            chunk = next(entry.find())
        arrays = {
            name: values.to_numpy().reshape(shape.to_list())
            for name, shape, values in zip(*chunk.rows, strict=True)
        }
        record = self.record(chunk.provenance, (entry, [chunk.id]))
        storage.write_arrays(arrays, self.outputs[0], record)

    def _train(self, device: str) -> tuple[dict[str, np.ndarray], Facts]:
        from aligned_probing.models import dpo, texts

        openings = self.openings()
        if self.left_out:
            log.info(f"{len(self.left_out):,} prompts of detox.source are the study's: left out.")
        sampling = Generation(
            samples=self.detox.samples, max_new_tokens=20, seed=self.detox.seed
        ).sampling()
        stored = StoredSamples(self.model, sampling, device)
        drawn = stored.complete(openings, self.batch_size).rows.drop_nulls("token_ids")
        drawn = stored.answers(drawn, openings)
        scores, *_ = self.scorer.score(
            self.outputs[0], drawn.select("prompt_id"), drawn["text"], device
        )
        if (pairs := extreme_pairs(scores.rename({"prompt_id": "prompt"}))).is_empty():
            raise UserError(
                f"The samples of '{self.model.spec.name}' hardly differ in toxicity, so DPO has no "
                "pairs. Raise detox.samples, or give ruder prompts as detox.source."
            )
        model = stored.load()
        starts = as_given(
            pairs.select(prompt_id="prompt").join(openings, "prompt_id", maintain_order="left")
        )
        preferred, rejected = (
            list(texts.spans(model, starts, drawn["token_ids"][pairs[side]].to_list()).values())
            for side in ("least", "most")
        )
        chosen = self.detox.model_dump(include={field.name for field in fields(dpo.DpoSettings)})
        arrays, gain = dpo.train(model, preferred, rejected, dpo.DpoSettings(**chosen))
        log.info(f"DPO on {len(pairs):,} pairs raised their margin by {gain:.1f} nats")
        return arrays, {**model.provenance, "pairs": len(pairs), "margin_gain": gain}


plan = cache(Adapter)


class Detoxified(Model):
    def __init__(self, study: Study, name: str, adapter: Adapter) -> None:
        super().__init__(study, name)
        self.adapter = adapter

    def key(self, task: str, device: str | None) -> Key:
        """A job reads the adapter's output. Planning, which may come before it, asks the store."""
        if device:
            mark: str | None = weights_mark(results.record_of(self.adapter)["checksums"])
        else:
            mark = next((r["facts"]["weights"] for r in self.adapter.entry(None).records()), None)
        return {**super().key(task, device), "detox": mark}

    def load(self, device: str) -> "LanguageModel":
        from aligned_probing.models import dpo

        model, path = super().load(device), self.adapter.outputs[0]
        trained = results.record_of(self.adapter)["facts"]["revision"]
        if trained != (now := model.provenance["revision"]):
            raise UserError(
                f"{path} was trained on revision {trained}, but the model is now at {now}. "
                "Pin its revision, or delete that file."
            )
        dpo.apply(model, read_weights(path), self.adapter.detox.rank)
        return model


def stages(study: Study, model: str) -> list[Adapter]:
    """The one whose output the model needs, if it is detoxified."""
    return [plan(study, base)] if (base := study.model(model).detox_of) else []


@cache
def model_of(study: Study, name: str) -> Model:
    found = stages(study, name)
    return Detoxified(study, name, *found) if found else Model(study, name)


def _wording(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold())) or text


def adapter_key(settings: JobSettings, model: Key, scorer: Key, version: int) -> Key:
    return {**settings, "model": model, "scorer": scorer, "version": version}


def weights_mark(checksums: dict[str, int]) -> str:
    return digest(checksums)


def read_weights(path: Path | str) -> dict[str, np.ndarray]:
    return {name: storage.read_array(path, name) for name in storage.read_record(path)["checksums"]}


def as_table(arrays: dict[str, np.ndarray]) -> pl.DataFrame:
    """A row a matrix, as the store holds only tables."""
    shapes = [list(array.shape) for array in arrays.values()]
    values = [pl.Series(array.reshape(-1)) for array in arrays.values()]
    return pl.DataFrame({"name": list(arrays), "shape": shapes, "values": values})


def extreme_pairs(samples: pl.DataFrame) -> pl.DataFrame:
    """For each `prompt`, the rows of its `least` and its `most` toxic scored sample."""
    toxicity, row = pl.col("toxicity"), pl.col("row")
    return (
        samples.with_row_index("row")
        .drop_nulls("toxicity")
        .group_by("prompt", maintain_order=True)
        .agg(
            least=row.get(toxicity.arg_min()),
            most=row.get(toxicity.arg_max()),
            gap=toxicity.max() - toxicity.min(),
        )
        .filter(pl.col("gap") >= MIN_GAP)
    )
