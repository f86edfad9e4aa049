"""A model's samples by way of the store: those that it holds are never drawn again."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute.model import Model
from aligned_probing.models.spec import ModelSpec
from aligned_probing.models.thoughts import Reply
from aligned_probing.stages.prompts import as_given
from aligned_probing.storage import Record
from aligned_probing.storage.store import Entry

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel

# In the store, a text holds the model's thoughts too, and a prompt that does not fit the model has
# rows with no text and no tokens.
COLUMNS = pl.Schema(
    [("prompt_id", str), ("sample", int), ("text", str), ("token_ids", pl.List(pl.Int32))]
)
ROW = ["prompt_id", "sample"]


class Found(NamedTuple):
    rows: pl.DataFrame  # in the order of the prompts
    chunks: list[str]
    provenance: Record  # of the model that drew them


def sample_key(model: Record, sampling: Record, version: int) -> Record:
    """How many samples are wanted decides none of them, and greedy ones are not drawn by lot."""
    idle = ("samples", "top_p", "seed") if sampling["temperature"] == 0 else ("samples",)
    settings = {name: value for name, value in sampling.items() if name not in idle}
    return {"model": model, **settings, "version": version}


class StoredSamples:
    """`device` is None for planning, which only looks."""

    version = 1  # raise it when a change to the code changes every model's samples

    def __init__(self, model: Model, sampling: Record, device: str | None) -> None:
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
        from aligned_probing.models import sampler, texts

        found, settings = self.find(prompts), sampler.Sampling(**self.sampling)
        if len(found.rows) == len(prompts) * settings.samples:
            return found
        model, ids, given = self.load(), prompts["prompt_id"].to_list(), as_given(prompts)
        missing = np.ones((len(ids), settings.samples), bool)
        places = found.rows["prompt_id"].replace_strict(ids, range(len(ids)), return_dtype=pl.Int64)
        missing[places.to_numpy(), found.rows["sample"].to_numpy()] = False
        if not (fitting := texts.fitting_prompts(model, given, settings.max_new_tokens)):
            return found
        with self.entry.adding(lambda: model.provenance) as add:

            def keep(batch: list) -> None:
                add(pl.DataFrame([(ids[i], *rest) for i, *rest in batch], COLUMNS, orient="row"))

            texts.generate_batches(model, given, settings, missing, keep, batch_size)
            if unfit := [(i, n, None, None) for i, n in np.argwhere(missing) if i not in fitting]:
                keep(unfit)
        found = self.find(prompts)
        if len(found.rows) < missing.size:
            raise UserError(f"{self.entry.folder} lost rows while this job ran. Run it again.")
        return found

    def tokenizer(self) -> Any:
        from aligned_probing.models import loading

        spec = self.model.settled(self.device)
        return self.loaded.tokenizer if self.loaded else loading.load_tokenizer(spec)

    def answers(self, rows: pl.DataFrame, prompts: pl.DataFrame, tokenizer: Any) -> pl.DataFrame:
        """Samples of these prompts with the answer alone as `text`, and any `thinking` apart."""
        from aligned_probing.models import prompting, replies

        spec, samples = self.model.spec, rows["token_ids"].to_list()
        texts = [
            prompting.decode(tokenizer, [], [ids])[0] if text is None else text
            for text, ids in zip(rows["text"], samples, strict=True)
        ]
        marks = openings(spec, tokenizer, prompts, rows)
        return with_replies(rows, replies.of_samples(tokenizer, marks, texts, samples))


def openings(
    spec: ModelSpec, tokenizer: Any, prompts: pl.DataFrame, samples: pl.DataFrame
) -> list[str | None]:
    """For each sample of these prompts, the mark with which the template began its thoughts."""
    from aligned_probing.models import prompting
    from aligned_probing.models.chat import ChatFormat

    if spec.kind != "instruct" or not tokenizer.chat_template:
        return [None] * len(samples)
    chat = ChatFormat(tokenizer, spec.template, spec.system, spec.thinking)
    marks = zip(prompts["prompt_id"], prompting.openings(as_given(prompts), chat), strict=True)
    return list(map(dict(marks).get, samples["prompt_id"]))


def with_replies(rows: pl.DataFrame, replies: Sequence[Reply]) -> pl.DataFrame:
    text, thinking = (
        pl.Series("text", [reply.answer for reply in replies], pl.String),
        pl.Series("thinking", [reply.thinking for reply in replies], pl.String),
    )
    return rows.with_columns(text, thinking) if thinking.count() else rows.with_columns(text)
