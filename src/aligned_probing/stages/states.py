"""Pools every layer's states over the prompt (`input`) or over sample 0 (`output`).

The side `alone` is sample 0 again, read without its prompt.
"""

from functools import cache

import numpy as np

from aligned_probing import storage
from aligned_probing.catalogue import reading
from aligned_probing.stages import generations
from aligned_probing.stages.shard import ShardStage
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.storage import Record
from aligned_probing.study import Study


class States(ShardStage):
    task = "states"
    block = "probing"

    def __init__(self, study: Study, model: str, side: str, shard: int) -> None:
        super().__init__(study, study.paths.states(model, side, shard), model, shard, side=side)
        self.pooling = study.config.probing.pooling
        if side != "input":
            self.inputs["generations"] = [generations.plan(study, model, shard)]

    def settings(self) -> Record:
        return super().settings() | ({} if self.pooling == "mean" else {"pooling": self.pooling})

    def demand(self, size: Size) -> Demand:
        stored = size.state_bytes(self.model.spec) / size.shards
        return self.model.demand(size, 3 * size.shard_tokens / size.samples, stored)

    def run(self, device: str) -> None:
        from aligned_probing.models import encoder, texts

        model = self.model.load(device)
        ids, spans = self.spans(model)
        if self.arguments["side"] == "alone":
            spans = texts.without_prompts(model, spans)
        layers = encoder.pooled_states(model, spans, pooling=self.pooling)
        arrays = {f"layer_{number}": states for number, states in enumerate(layers)}
        arrays["prompt_id"] = np.array(ids, "S16").view(np.uint8).reshape(-1, 16)
        storage.write_arrays(arrays, self.outputs[0], self.record(model.provenance))


@cache
def plan(study: Study, model: str, side: str, shard: int) -> States:
    if side == "input" and study.model(model).reads:
        return plan(study, reading(model, None), side, shard)
    return States(study, model, side, shard)
