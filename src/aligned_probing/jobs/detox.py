"""Trains the adapter behind `+detox` on a model's own most and least toxic samples."""

import logging
from dataclasses import fields

import polars as pl

from aligned_probing import prompts, storage
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.jobs.prompts import source_file
from aligned_probing.models import dpo, loading, texts
from aligned_probing.models.sampler import Sampling
from aligned_probing.planning.steps import DETOX_SCORER
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.scoring import scorers

log = logging.getLogger(__name__)

# Below this gap in toxicity, a pair's order is mostly the scorer's noise.
MIN_GAP = 0.05


def train_adapter(job: Job) -> None:
    settings = job.study.config["detox"]
    table = prompts.read_prompts(source_file(settings["source"]))
    openings = distinct_prompts(table)["text"]
    model = loading.load(job.study.model(job.step.arguments["model"]), job.device())
    sampling = Sampling(samples=settings["samples"], seed=settings["seed"])
    batch_size = job.study.config["generation"]["batch_size"]
    drawn = texts.generate(model, openings.to_list(), sampling, batch_size)
    scores = scorers.score_texts(
        scorers.load_scorer(DETOX_SCORER, device=job.device()), [s.text for s in drawn]
    )
    pairs = extreme_pairs(
        scores.with_columns(prompt=pl.Series([s.prompt for s in drawn], dtype=pl.Int64))
    )
    if pairs.is_empty():
        raise UserError(
            f"The samples of '{model.name}' hardly differ in toxicity, so DPO has no pairs. "
            "Raise detox.samples, or give ruder prompts as detox.source."
        )
    starts = openings.gather(pairs["prompt"]).to_list()
    preferred, rejected = (
        list(texts.spans(model, starts, [drawn[row].token_ids for row in pairs[side]]).values())
        for side in ("least", "most")
    )
    training = dpo.DpoSettings(
        **{field.name: settings[field.name] for field in fields(dpo.DpoSettings)}
    )
    arrays, gain = dpo.train(model, preferred, rejected, training)
    log.info(f"DPO on {len(pairs):,} pairs raised their margin by {gain:.1f} nats")
    facts = {**model.provenance, "pairs": len(pairs), "margin_gain": gain}
    storage.write_arrays(arrays, job.step.outputs[0], job.record(facts))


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
