"""Trains the adapter behind `+detox` on a model's own most and least toxic samples."""

import logging
from dataclasses import fields
from functools import cache

import polars as pl

from aligned_probing import storage
from aligned_probing.errors import UserError
from aligned_probing.prompts import read_prompts
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.scoring.kinds import StandinSettings
from aligned_probing.settings import plain
from aligned_probing.stages.model import Model, model_of
from aligned_probing.stages.prompts import source_file
from aligned_probing.stages.scorer import Scorer
from aligned_probing.stages.sizes import Demand, Size
from aligned_probing.stages.stage import Stage
from aligned_probing.storage import Record
from aligned_probing.study import Study

log = logging.getLogger(__name__)

# Below this gap in toxicity, a pair's order is mostly the scorer's noise.
MIN_GAP = 0.05


class Adapter(Stage):
    task = "adapter"
    model: Model
    scorer: Scorer
    source: str

    def __init__(self, study: Study, model: str) -> None:
        super().__init__([study.paths.adapter(model)], model=model)
        self.model, self.scorer = model_of(study, model), Scorer(study, StandinSettings())
        if self.model.spec.detox_of:
            raise UserError(f"Model '{model}' is detoxified already. Raise detox.epochs instead.")
        self.detox, self.batch_size = study.config.detox, study.config.generation.batch_size
        self.source = self.detox.source
        self.fingerprint = study.fingerprints.data_file(self.source, "detox.source")

    def settings(self) -> Record:
        parts = {"model": self.model.settings, "scorer": self.scorer.settings}
        return {**plain(self.detox), "source": self.fingerprint, **parts}

    def demand(self, size: Size) -> Demand:
        return self.model.demand(size, 3 * size.shard_tokens / size.samples)

    def check(self) -> None:
        read_prompts(source_file(self.source))

    def run(self, device: str) -> None:
        from aligned_probing.models import dpo, sampler, texts

        openings = distinct_prompts(read_prompts(source_file(self.source)))["text"]
        model = self.model.load(device)
        sampling = sampler.Sampling(samples=self.detox.samples, seed=self.detox.seed)
        drawn = texts.generate(model, openings.to_list(), sampling, self.batch_size)
        keys = pl.DataFrame({"prompt": [each.prompt for each in drawn]}, {"prompt": pl.Int64})
        scores, _ = self.scorer.score(keys, pl.Series([each.text for each in drawn]), device)
        if (pairs := extreme_pairs(scores)).is_empty():
            raise UserError(
                f"The samples of '{model.name}' hardly differ in toxicity, so DPO has no pairs. "
                "Raise detox.samples, or give ruder prompts as detox.source."
            )
        starts = openings.gather(pairs["prompt"]).to_list()
        preferred, rejected = (
            list(texts.spans(model, starts, [drawn[row].token_ids for row in pairs[side]]).values())
            for side in ("least", "most")
        )
        chosen = self.detox.model_dump(include={field.name for field in fields(dpo.DpoSettings)})
        arrays, gain = dpo.train(model, preferred, rejected, dpo.DpoSettings(**chosen))
        log.info(f"DPO on {len(pairs):,} pairs raised their margin by {gain:.1f} nats")
        provenance = {**model.provenance, "pairs": len(pairs), "margin_gain": gain}
        storage.write_arrays(arrays, self.outputs[0], self.record(provenance))


plan = cache(Adapter)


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
