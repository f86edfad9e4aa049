"""What the stages share that run a model over one shard of the prompts."""

from typing import TYPE_CHECKING, Any

import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.compute.model import Model
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.evidence import results
from aligned_probing.models.spec import ModelSpec
from aligned_probing.stages import adapter, prompts
from aligned_probing.stages.stage import Stage
from aligned_probing.storage import digest
from aligned_probing.storage.records import Facts, JobSettings

if TYPE_CHECKING:
    from aligned_probing.models.encoder import Span
    from aligned_probing.models.language_model import LanguageModel


class ShardStage(Stage):
    model: Model

    def __init__(self, study: Study, output: str, model: str, shard: int, **more: str) -> None:
        super().__init__([output], model=model, **more, shard=shard)
        self.model, self.shard = adapter.model_of(study, model), shard
        self.shards = study.config.generation.shards
        if shard >= self.shards:
            raise UserError(f"There is no shard {shard}. Raise generation.shards.")
        self.chosen = prompts.plan(study)
        self.inputs["prompts"] = [self.chosen]
        if needed := adapter.stages(study, model):
            self.inputs["adapter"] = [*needed]

    def settings(self) -> JobSettings:
        return {"model": self.model.settings, "shards": self.shards}

    def demand(self, size: Size) -> Demand:
        """Of one pass over each prompt with its first sample."""
        return self.model.demand(size, 3 * size.shard_tokens / size.samples)

    def check(self) -> None:
        self.chosen.require_readable_by(self.model.spec)

    def shard_of(self, prompts: pl.DataFrame) -> pl.DataFrame:
        return prompts.gather_every(self.shards, self.shard)

    def prompts(self) -> pl.DataFrame:
        return self.shard_of(self.table("prompts"))

    def spans(self, model: "LanguageModel", part: str = "mean") -> tuple[list[str], list["Span"]]:
        """The span of each prompt, or of its sample 0 where the stage reads generations."""
        from aligned_probing.models import texts

        rows, continuations, starts = self.prompts(), None, None
        if "generations" in self.inputs:
            first = self.table("generations").filter(sample=0).rename({"text": "continuation"})
            path = self.inputs["generations"][0].outputs[0]
            results.require_known_prompts(first["prompt_id"], rows["prompt_id"], path)
            rows = rows.join(first.drop_nulls("continuation"), "prompt_id", maintain_order="left")
            wrote = self.provenance_of("generations")
            continuations, starts = as_written(model, self.model.spec, rows, wrote)
        spans = texts.spans(model, as_given(rows), continuations, starts, part)
        ids = rows["prompt_id"]
        return [ids[index] for index in spans], list(spans.values())


def as_written(
    model: "LanguageModel", spec: ModelSpec, rows: pl.DataFrame, wrote: Facts
) -> tuple[list[Any], list[list[int] | None]]:
    """For `texts.spans`, the `continuations` and `starts` of samples, which have `continuation`."""
    ours = wrote["vocabulary"] == vocabulary(model.tokenizer)
    # Behind a template that opens the thoughts, tokens without any would read as thoughts.
    if ours and spec.reads and model.chat and model.chat.opening():
        ours = "thinking" in rows and not rows["thinking"].has_nulls()
    logged = ours and "prompt_token_ids" in rows and not spec.reads
    starts = rows["prompt_token_ids"].to_list() if logged else [None] * len(rows)
    return rows["token_ids" if ours else "continuation"].to_list(), starts


def vocabulary(tokenizer: Any) -> str:
    """Another model may reuse our token ids only if this is the same."""
    return digest(tokenizer.get_vocab())
