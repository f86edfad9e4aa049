"""Chooses a study's prompts."""

from pathlib import Path

import polars as pl

from aligned_probing import names, prompts, shipped
from aligned_probing.jobs.job import Job


def source_file(source: str) -> Path:
    return prompts.hub_prompts() if source == shipped.HUB_PROMPTS else shipped.find(source)


def with_ids(table: pl.DataFrame, text: str) -> pl.DataFrame:
    ids = pl.Series("prompt_id", [names.prompt_id(value) for value in table[text]], pl.String)
    return table.with_columns(ids)


def choose(job: Job) -> None:
    chosen = job.study.config["prompts"]
    table = prompts.read_prompts(source_file(chosen["source"]), columns=chosen["columns"])
    table, facts = prompts.choose_prompts(table, sample=chosen["sample"], seed=chosen["seed"])
    # No scores: they would tie every generation to the scorer.
    job.write(table.select("prompt_id", "text"), facts)
