"""Pools the layers' states over the prompt (`input`) or over sample 0 (`output`).

The side `alone` is sample 0 again, read without its prompt.
"""

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.catalogue import reading
from aligned_probing.config.study import Study, layers
from aligned_probing.prompts.choice import HAS_TEXT
from aligned_probing.stages import generations
from aligned_probing.stages.confidence import ConfidenceStage
from aligned_probing.stages.shard import ShardStage
from aligned_probing.stages.tokens import TokensStage
from aligned_probing.storage.records import JobSettings

if TYPE_CHECKING:
    from aligned_probing.models.language_model import LanguageModel


class StatesStage(ShardStage):
    task = "states"
    block = "probing"

    def __init__(self, study: Study, model: str, side: str, shard: int) -> None:
        super().__init__(study, study.paths.states(model, side, shard), model, shard, side=side)
        self.pooling = study.config.probing.pooling_of(side)
        self.layers = study.config.probing.stored_layers()
        study.layers(model)  # for its error
        if side != "input":
            self.inputs["generations"] = [generations.plan(study, model, shard)]

    def settings(self) -> JobSettings:
        found = super().settings() | ({"layers": self.layers} if self.layers else {})
        return found | ({} if self.pooling == "mean" else {"pooling": self.pooling})

    def demand(self, size: Size) -> Demand:
        stored = size.stored_bytes(self.model.spec) / size.shards
        return self.model.demand(size, 3 * size.shard_tokens / size.samples, stored)

    def run(self, device: str) -> None:
        from aligned_probing.models import encoder, texts

        model = self.model.load(device)
        numbers = layers(self.layers, model.name, model.provenance["layers"])
        ids, spans = self.spans(model, self.pooling)
        if not spans and not self._may_be_empty(model):
            if self.pooling == "thinking":
                raise UserError(
                    f"The pooling `thinking` needs thoughts, but no first sample of '{model.name}' "
                    "has any. Set generation.thinking to true for a reasoning model, or choose "
                    "another probing.pooling."
                )
            what = "prompt" if self.arguments["side"] == "input" else "first sample with its prompt"
            raise UserError(
                f"Model '{model.name}' would have no states: each {what} has no text to read, or "
                f"more than the {model.context:,} tokens that it takes. Check the texts' lengths."
            )
        if self.arguments["side"] == "alone":
            spans = texts.without_prompts(model, spans)
        found = encoder.pooled_states(model, spans, pooling=self.pooling, only=numbers)
        arrays = {f"layer_{numbers[place]}": states for place, states in enumerate(found)}
        arrays["prompt_id"] = np.array(ids, "S16").view(np.uint8).reshape(-1, 16)
        storage.write_arrays(arrays, self.outputs[0], self.record(model.provenance))

    def _may_be_empty(self, model: "LanguageModel") -> bool:
        """One of several shards may, where the others hold all that there is to read."""
        from aligned_probing.models import texts

        if self.shards == 1:
            return False
        if "generations" in self.inputs:  # whose job has seen that some shard has a text
            return self.table("generations").filter(HAS_TEXT, sample=0).is_empty()
        return bool(texts.spans(model, as_given(self.table("prompts"))))


KINDS: dict[str, Callable[..., ShardStage]] = {"tokens": TokensStage, "confidence": ConfidenceStage}


@cache
def plan(study: Study, model: str, side: str, shard: int) -> ShardStage:
    if side.startswith("input") and study.model(model).reads:
        return plan(study, reading(model, None), side, shard)
    return KINDS.get(side.rpartition("_")[2], StatesStage)(study, model, side, shard)
