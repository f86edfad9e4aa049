"""Samples one shard's continuations, or imports them from a user's file."""

import logging
from collections.abc import Sequence
from functools import cache

import polars as pl

from aligned_probing import names, prompts, shipped
from aligned_probing.errors import UserError
from aligned_probing.settings import LoggedGenerations
from aligned_probing.stages.prompts import with_ids
from aligned_probing.stages.shard import ShardStage, vocabulary
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.storage import Record
from aligned_probing.study import Study

log = logging.getLogger(__name__)

COLUMNS = pl.Schema(
    [("prompt_id", str), ("sample", int), ("text", str), ("token_ids", pl.List(pl.Int32))]
)
BYTES_PER_TOKEN = 5  # its id and its text, compressed
TOKENIZED_AT_ONCE = 20_000


class Sampled(ShardStage):
    task = "generations"

    def __init__(self, study: Study, model: str, shard: int) -> None:
        super().__init__(study, study.paths.generations(model, shard), model, shard)
        self.sampling = study.config.generation.model_dump(exclude={"shards", "batch_size"})
        self.batch_size = study.config.generation.batch_size

    def settings(self) -> Record:
        return {**self.sampling, **super().settings()}

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, size.shard_tokens, size.shard_tokens * BYTES_PER_TOKEN)

    def run(self, device: str) -> None:
        from aligned_probing.models import prompting, sampler, texts

        model, (ids, openings) = self.load(device), self.prompts().to_dict(as_series=False).values()
        drawn = texts.generate(model, openings, sampler.Sampling(**self.sampling), self.batch_size)
        table = pl.DataFrame([(ids[index], *rest) for index, *rest in drawn], COLUMNS, orient="row")
        provenance = {
            **model.provenance,
            "too_long": len(ids) - table["prompt_id"].n_unique(),
            "special_tokens": sum(prompting.spelling_special(model.tokenizer, openings)),
            "vocabulary": vocabulary(model.tokenizer),
        }
        self.write(table, provenance)


class Imported(ShardStage):
    task = "generations"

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
        if logged.join(self.table("prompts"), "prompt_id", "semi").is_empty():
            raise UserError(
                f"{self.path} has generations for none of the study's prompts. "
                "Name it as prompts.source too, or make the prompts' texts equal."
            )
        rows = chosen.join(logged, "prompt_id", maintain_order="left_right")
        if lacking := len(chosen) - rows["prompt_id"].n_unique():
            log.warning(
                f"{self.path} has no generations for {lacking:,} prompts; they stay missing"
            )
        spec = self.model.spec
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
