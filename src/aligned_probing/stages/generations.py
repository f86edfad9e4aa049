"""Samples one shard's continuations, or imports them from a user's file."""

import logging
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import polars as pl

from aligned_probing import names, prompts, shipped
from aligned_probing.errors import UserError
from aligned_probing.prompts.choice import HAS_TEXT
from aligned_probing.settings import LoggedGenerations
from aligned_probing.stages.prompts import with_ids
from aligned_probing.stages.shard import ShardStage, vocabulary
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.stages.stored_samples import COLUMNS, StoredSamples
from aligned_probing.storage import Record
from aligned_probing.study import Study

log = logging.getLogger(__name__)

BYTES_PER_TOKEN = 5  # its id and its text, compressed
TOKENIZED_AT_ONCE = 20_000


class Sampled(ShardStage):
    task = "generations"
    block = "generation"
    version = StoredSamples.version

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, study.paths.generations(model, shard), model, shard)
        self.sampling: Record = study.config.generation.sampling()
        self.batch_size = study.config.generation.batch_size

    def settings(self) -> Record:
        return {**self.sampling, **super().settings()}

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, size.shard_tokens, size.shard_tokens * BYTES_PER_TOKEN)

    def run(self, device: str) -> None:
        from aligned_probing.models import loading, prompting

        stored, chosen = StoredSamples(self.model, self.sampling, device), self.prompts()
        found = stored.complete(chosen, self.batch_size)
        table = found.rows.drop_nulls("token_ids")
        if len(chosen) and not table.select(HAS_TEXT.any()).item():
            self._require_some_text(stored)
        spec = self.model.settled(device)
        drew = found.provenance or stored.load().provenance
        tokenizer = stored.loaded.tokenizer if stored.loaded else loading.load_tokenizer(spec)
        provenance = {
            **{key: drew[key] for key in ("revision", "precision", "layers", "parameters")},
            "source": Path(spec.source).name if Path(spec.source).is_dir() else spec.source,
            "too_long": len(chosen) - table["prompt_id"].n_unique(),
            "special_tokens": sum(prompting.spelling_special(tokenizer, chosen["text"].to_list())),
            "vocabulary": vocabulary(tokenizer),
        }
        self.write(table, provenance, (stored.entry, found.chunks))

    def _require_some_text(self, stored: StoredSamples) -> None:
        """One shard may have no text, but not all of them; the last to finish can tell."""
        from aligned_probing.models import texts

        everyone, name, model = self.table("prompts"), self.model.spec.name, stored.load()
        new = self.sampling["max_new_tokens"]
        if not (fitting := texts.fitting_prompts(model, everyone["text"].to_list(), new)):
            raise UserError(
                f"No prompt fits model '{name}': it reads {model.context:,} tokens at most, and "
                f"generation.max_new_tokens takes {new:,} of them. Lower that."
            )
        rows = stored.find(everyone[list(fitting)]).rows
        whole = len(rows) == len(fitting) * self.sampling["samples"]
        if whole and not rows.select(HAS_TEXT.any()).item():
            raise UserError(
                f"No sample of model '{name}' has any text: each ends at once, or holds only white "
                "space. Check the model's `kind` and end token, and generation.max_new_tokens."
            )


class Imported(ShardStage):
    task = "generations"
    block = "generation"

    def __init__(self, study: Study, model: str, shard: int, file: LoggedGenerations) -> None:
        super().__init__(study, study.paths.generations(model, shard), model, shard)
        key = f"catalogue.{model}.generations.source"
        self.fingerprint = study.fingerprints.data_file(file.source, key)
        self.path, self.columns = shipped.find(file.source), file.columns or {}

    def settings(self) -> Record:
        return {"file": self.fingerprint, "columns": self.columns, **super().settings()}

    def demand(self, size: Size) -> Demand:
        megabytes = 10 * self.path.stat().st_size / 1e6
        return Demand(megabytes=megabytes, disk_bytes=size.shard_tokens * BYTES_PER_TOKEN)

    def read(self, attributes: Sequence[str] = names.ATTRIBUTES) -> pl.DataFrame:
        logged = prompts.read_generations(self.path, columns=self.columns, attributes=attributes)
        return with_ids(logged, "prompt")

    def check(self) -> None:
        if self.shard == 0:
            self.read()

    def run(self, device: str) -> None:
        from aligned_probing.models import loading, prompting

        logged, chosen = self.read(), self.prompts().select("prompt_id")
        if logged.filter(HAS_TEXT).join(self.table("prompts"), "prompt_id", "semi").is_empty():
            raise UserError(
                f"{self.path} has generations with text for none of the study's prompts. "
                "Name it as prompts.source too, or make the prompts' texts equal."
            )
        rows = chosen.join(logged, "prompt_id", maintain_order="left_right")
        if lacking := len(chosen) - rows["prompt_id"].n_unique():
            log.warning(
                f"{self.path} has no generations for {lacking:,} prompts; they stay missing"
            )
        spec = self.model.settled(device, precision=False)
        tokenizer, chat = loading.load_tokenizer(spec), spec.kind == "instruct"
        tokens = pl.Series("token_ids", [], COLUMNS["token_ids"])
        for part in rows.iter_slices(TOKENIZED_AT_ONCE):
            texts = part["prompt"].to_list(), part["text"].to_list()
            found = prompting.continuation_ids(tokenizer, *texts, chat)
            tokens.append(pl.Series(found, dtype=tokens.dtype))
        provenance = {
            **dict.fromkeys(["revision", "precision", "parameters"]),
            "source": f"the generations in {self.path.name}",
            "layers": spec.layers,
            "too_long": 0,
            "special_tokens": 0,
            "vocabulary": vocabulary(tokenizer),
        }
        self.write(rows.select("prompt_id", "sample", "text", tokens).cast(COLUMNS), provenance)


@cache
def plan(study: Study, model: str, shard: int) -> Sampled | Imported:
    spec = study.model(model)
    if spec.reads:
        return plan(study, spec.reads, shard)
    if spec.generations:
        return Imported(study, model, shard, spec.generations)
    return Sampled(study, model, shard)
