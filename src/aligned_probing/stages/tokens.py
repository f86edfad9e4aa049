"""Keeps one side's tokens and their embeddings, so that the word list needs no model."""

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.models import prompting
from aligned_probing.probing.near_copies import whole_texts
from aligned_probing.stages import generations
from aligned_probing.stages.shard import ShardStage
from aligned_probing.stages.stage import Stage


def text_inputs(study: Study, model: str, side: str) -> dict[str, list[Stage]]:
    """What `texts_of` reads, beside the prompts."""
    found = (generations.plan(study, model, shard) for shard in study.shards)
    return {"generations": list(found)} if side == "output" else {}


def texts_of(stage: Stage, side: str, prompts: pl.DataFrame) -> list[str]:
    """Each prompt's sample 0, or its own text: for a conversation, that of all its messages."""
    if side == "input":
        return whole_texts(prompts).to_list()
    first = dict(stage.table("generations").filter(sample=0)["prompt_id", "text"].iter_rows())
    return [first.get(name) or "" for name in prompts["prompt_id"]]


class TokensStage(ShardStage):
    """One job serves all shards. `held` has a column a token: its part, prompt and embedding."""

    task = "states"

    def __init__(self, study: Study, model: str, side: str, shard: int) -> None:
        super().__init__(study, study.paths.states(model, side, shard), model, shard, side=side)
        self.side = side.removesuffix("_tokens")
        self.inputs |= text_inputs(study, model, self.side)

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, 0, size.state_bytes(self.model.spec) / 10)

    def run(self, device: str) -> None:
        import torch

        model, prompts = self.model.load(device), self.table("prompts").sort("prompt_id")
        parts = [texts_of(self, self.side, prompts)]
        if self.side == "input" and parts[0] != (last := whole_texts(prompts, True).to_list()):
            parts.append(last)  # or earlier messages would drown the one whose states are read
        ids = [row for texts in parts for row in prompting.plain_ids(model.tokenizer, texts)]
        distinct, token = np.unique(np.concatenate(ids).astype(int), return_inverse=True)
        text = np.repeat(np.arange(len(ids)), list(map(len, ids)))
        embed = model.network.get_input_embeddings()
        with torch.inference_mode():
            table = embed(torch.as_tensor(distinct, device=embed.weight.device))
        held = np.stack([*np.divmod(text, len(prompts)), token]).astype(np.int32)
        arrays = {"held": held, "embeddings": table.float().cpu().numpy()}
        storage.write_arrays(arrays, self.outputs[0], self.record(model.provenance))
