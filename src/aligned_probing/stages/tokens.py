"""Keeps one side's tokens and their embeddings, so that the word list needs no model."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from aligned_probing import storage
from aligned_probing.base.names import OF_THE_TEXT
from aligned_probing.compute.sizes import Demand, Size
from aligned_probing.config.study import Study
from aligned_probing.models import prompting
from aligned_probing.probing.near_copies import whole_texts
from aligned_probing.stages import generations
from aligned_probing.stages.shard import ShardStage
from aligned_probing.stages.stage import Stage
from aligned_probing.storage.records import JobSettings


def text_inputs(study: Study, model: str, side: str) -> dict[str, list[Stage]]:
    """What `texts_of` reads, beside the prompts."""
    found = (generations.plan(study, model, shard) for shard in study.shards)
    return {"generations": list(found)} if side == "output" else {}


def text_settings(study: Study, sides: Iterable[str]) -> JobSettings:
    """For a recipe and for `texts_of`: a pooling that reads a sample before its answer."""
    pooling = study.config.probing.pooling
    return {"pooling": pooling} if "output" in sides and pooling not in OF_THE_TEXT else {}


def texts_of(stage: Stage, side: str, prompts: pl.DataFrame, pooling: str = "mean") -> list[str]:
    """Each prompt's text, or the text behind the states of its sample 0.

    A conversation's text is that of all its messages.
    """
    if side == "input":
        return whole_texts(prompts).to_list()
    rows = stage.table("generations").filter(pl.col("text").is_not_null(), sample=0)
    texts = rows.get_column("text" if pooling in OF_THE_TEXT else "thinking", default=None)
    first = dict(
        zip(rows["prompt_id"], [None] * len(rows) if texts is None else texts, strict=True)
    )
    found = [first.get(name) or "" for name in prompts["prompt_id"]]
    if pooling != "answer_start":
        return found
    pairs = zip(prompts["prompt_id"], whole_texts(prompts), found, strict=True)
    return [f"{asked} {thoughts}" * (name in first) for name, asked, thoughts in pairs]


class TokensStage(ShardStage):
    """One job serves all shards. `held` has a column a token: its part, prompt and embedding."""

    task = "states"

    def __init__(self, study: Study, model: str, side: str, shard: int) -> None:
        super().__init__(study, study.paths.states(model, side, shard), model, shard, side=side)
        self.side = side.removesuffix("_tokens")
        self.inputs |= text_inputs(study, model, self.side)
        self.read = text_settings(study, [self.side])

    def settings(self) -> JobSettings:
        return super().settings() | self.read

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, 0, size.state_bytes(self.model.spec) / 10)

    def run(self, device: str) -> None:
        import torch

        model, prompts = self.model.load(device), self.table("prompts").sort("prompt_id")
        parts = [texts_of(self, self.side, prompts, **self.read)]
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
