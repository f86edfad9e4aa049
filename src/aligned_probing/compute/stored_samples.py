"""A model's samples by way of the store: those that it holds are never drawn again."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute import samples
from aligned_probing.compute.model import Model
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.samples import COLUMNS
from aligned_probing.models.chat import ChatFormat, chat_format
from aligned_probing.storage.records import Facts, JobSettings, Key
from aligned_probing.storage.store import Entry

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

ROW = ["prompt_id", "sample"]


class Found(NamedTuple):
    rows: pl.DataFrame  # in the order of the prompts
    chunks: list[str]
    provenance: Facts  # of the model that drew them


def sample_key(model: Key, sampling: JobSettings, version: int) -> Key:
    """How many samples are wanted decides none of them, and greedy ones are not drawn by lot."""
    idle = ("samples", "top_p", "seed") if sampling["temperature"] == 0 else ("samples",)
    settings = {name: value for name, value in sampling.items() if name not in idle}
    return {"model": model, **settings, "version": version}


class StoredSamples:
    """`device` is None for planning, which only looks."""

    version = 1  # raise it when a change to the code changes every model's samples

    def __init__(self, model: Model, sampling: JobSettings, device: str | None) -> None:
        self.model, self.sampling, self.device = model, sampling, device
        key = sample_key(model.key("generations", device), sampling, self.version)
        self.entry: Entry = model.store.entry("samples", key, model.spec.name)
        self.loaded: LanguageModel | None = None

    def load(self) -> "LanguageModel":
        self.loaded = self.loaded or self.model.load(self.device or "cpu")
        return self.loaded

    def find(self, prompts: pl.DataFrame, *columns: str) -> Found:
        wanted = prompts.select("prompt_id").join(
            pl.DataFrame({"sample": range(self.sampling["samples"])}), how="cross"
        )
        chunks = list(self.entry.find(prompts["prompt_id"], *columns))
        parts = [chunk.rows.with_columns(chunk=pl.lit(chunk.id)) for chunk in chunks]
        none = COLUMNS.to_frame().with_columns(chunk=pl.lit(None, pl.String))
        held = pl.concat([none, *parts], how="diagonal").unique(ROW, keep="first")
        rows = wanted.join(held, ROW, maintain_order="left")
        used = rows["chunk"].unique().sort().to_list()
        return Found(rows.drop("chunk"), used, chunks[0].provenance if chunks else {})

    def complete(self, prompts: pl.DataFrame, batch_size: int | None) -> Found:
        """The samples of these prompts, after drawing those that the store lacks."""
        from aligned_probing.models import texts

        found, ids = self.find(prompts), prompts["prompt_id"].to_list()
        missing = np.ones((len(ids), self.sampling["samples"]), bool)
        if len(found.rows) == missing.size:
            return found
        places = found.rows["prompt_id"].replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
        missing[places.to_numpy(), found.rows["sample"].to_numpy()] = False
        model = self.load()
        if not texts.fitting_prompts(model, as_given(prompts), self.sampling["max_new_tokens"]):
            return found
        with self.entry.adding(lambda: model.provenance) as add:
            samples.draw(model, prompts, self.sampling, add, missing, batch_size)
        found = self.find(prompts)
        if len(found.rows) < missing.size:
            raise UserError(f"{self.entry.folder} lost rows while this job ran. Run it again.")
        return found

    @cached_property
    def tokenizer(self) -> Any:
        from aligned_probing.models import loading

        spec = self.model.settled(self.device)
        return self.loaded.tokenizer if self.loaded else loading.load_tokenizer(spec)

    @property
    def chat(self) -> ChatFormat | None:
        return chat_format(self.model.spec, self.tokenizer)

    def answers(self, rows: pl.DataFrame, prompts: pl.DataFrame) -> pl.DataFrame:
        return samples.answers(rows, prompts, self.tokenizer, self.chat)
