"""Scores prompts, continuations and words, with the scorer or from the user's file."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from aligned_probing import names, prompts, shipped
from aligned_probing.errors import UserError
from aligned_probing.jobs.job import Job
from aligned_probing.jobs.prompts import source_file, with_ids
from aligned_probing.prompts.choice import distinct_prompts
from aligned_probing.results import require_known_prompts, shared_facts
from aligned_probing.scoring import scorers

log = logging.getLogger(__name__)

SCALE_CHECK_TEXTS = 300
Scored = tuple[pl.DataFrame, dict[str, Any]]


def score_texts(job: Job) -> None:
    by_kind = {
        "prompts": _prompts,
        "human": _human,
        "words": _words,
        "scale_check": _scale_check,
        "reference": _reference,
    }
    job.write(*by_kind[job.step.arguments["texts"]](job))


def score_generations(job: Job) -> None:
    generations = job.table("generations")
    keys = generations.select("prompt_id", "sample")
    # Passed on, so that whoever joins shards of scores can tell if their models differ.
    writer = shared_facts(job.step.inputs["generations"])
    if "file" not in job.step.settings:
        table, facts = _by_scorer(job, keys, generations["text"])
        job.write(table, {**facts, **writer})
        return
    file = job.study.model(job.step.arguments["model"]).generations or {}
    path, wanted = shipped.find(file["source"]), _attributes(job)
    logged = prompts.read_generations(path, columns=file.get("columns"), attributes=wanted)
    _require_scores(logged, wanted, path)
    rows = keys.join(with_ids(logged, "prompt"), keys.columns, "left", maintain_order="left")
    job.write(*_by_file(job, keys, rows, path))


def train_standin(job: Job) -> dict[str, Any]:
    from aligned_probing.figures.export import write_csv
    from aligned_probing.scoring.training import train

    settings = dict(job.study.config["standin_training"])
    parts = [
        prompts.read_scored_texts(source_file(file["source"]), columns=file.get("columns"))
        .with_columns(scale=file["scale"])
        for file in settings.pop("files")
    ]  # fmt: skip
    weights, accuracy = map(Path, job.step.outputs)
    data = pl.concat(parts, how="diagonal")
    write_csv(
        train(data, weights, **settings, device=job.device(), record=job.record({})), accuracy
    )
    return {"texts": len(data)}


def _prompts(job: Job) -> Scored:
    chosen = job.prompts()
    if "file" not in job.step.settings:
        return _by_scorer(job, chosen.select("prompt_id"), chosen["text"])
    rows, path = _file_rows(job)
    _require_scores(rows, _attributes(job), path)
    return _by_file(job, rows.select("prompt_id"), rows, path)


def _human(job: Job) -> Scored:
    rows, path = _file_rows(job)
    human = rows.select(
        pl.col("^continuation\\..+$").name.map(lambda name: name.removeprefix("continuation.")),
        text=pl.col("continuation") if "continuation" in rows else pl.repeat(None, len(rows)),
    )
    if "file" in job.step.settings:
        return _by_file(job, rows.select("prompt_id"), human, path)
    if human["text"].is_null().all() and job.study.attributes:  # spare loading the scorer
        table, _ = _by_file(job, rows.select("prompt_id"), human, path)
        return table, {"scorer": job.study.scorer_label}
    return _by_scorer(job, rows.select("prompt_id"), human["text"])


def _words(job: Job) -> Scored:
    words = job.prompts().select("prompt_id", word=pl.col("text").str.extract_all(r"\S+"))
    words = words.explode("word")
    return _by_scorer(job, words, words["word"])


def _scale_check(job: Job) -> Scored:
    from aligned_probing.scoring.evaluation import scale_warnings

    rows = _file_rows(job)[0].sort("prompt_id").head(SCALE_CHECK_TEXTS)  # ids are hashes
    table, facts = _by_scorer(job, rows.select("prompt_id"), rows["text"])
    warnings = scale_warnings(rows, table, _attributes(job))
    for warning in warnings:
        log.warning(warning)
    return table, {**facts, "warnings": warnings}


def _reference(job: Job) -> Scored:
    check, wanted = job.study.config["scorer_check"], _attributes(job)
    path = source_file(check["source"])
    rows = prompts.read_scored_texts(path, columns=check.get("columns"), attributes=wanted)
    own = [pl.col(name).alias(f"reference.{name}") for name in wanted if name in rows]
    return _by_scorer(job, rows.select("text", *own), rows["text"])


def _attributes(job: Job) -> Sequence[str]:
    if job.study.attributes is None:
        raise UserError(
            "To use a file's scores, name the classifier's attributes in scorer.labels."
        )
    return job.study.attributes


def _file_rows(job: Job) -> tuple[pl.DataFrame, Path]:
    """The chosen prompts as their file has them, with its scores and human continuations."""
    chosen, ids = job.study.config["prompts"], job.prompts().select("prompt_id")
    path, wanted = source_file(chosen["source"]), job.study.attributes or names.ATTRIBUTES
    table = prompts.read_prompts(path, columns=chosen["columns"], attributes=wanted)
    table = distinct_prompts(table)
    require_known_prompts(ids["prompt_id"], table["prompt_id"], job.steps.layout.prompts())
    return ids.join(table, "prompt_id", maintain_order="left"), path


def _by_scorer(job: Job, keys: pl.DataFrame, texts: pl.Series) -> Scored:
    cache = Path(job.steps.layout.scorer_cache())
    scorer = scorers.load_scorer(job.study.scorer, device=job.device(), cache=cache)
    table = keys.hstack(scorers.score_texts(scorer, texts.to_list()))
    facts = dict(scorer.facts)
    # Shards may be scored on different days; all else must agree between them.
    dates = facts.pop("dates", None)
    return table, {"scorer": job.study.scorer_label, "scorer_facts": facts, "dates": dates}


def _require_scores(rows: pl.DataFrame, wanted: Sequence[str], path: Path) -> None:
    lacking = [name for name in wanted if name not in rows]
    if len(lacking) == len(wanted):
        raise UserError(
            f"{path} has no scores for {', '.join(wanted)}. "
            "Name their columns under 'columns', or set 'scores: scorer'."
        )
    if lacking:
        log.warning(f"{path} has no scores for {', '.join(lacking)}; they stay missing")


def _by_file(job: Job, keys: pl.DataFrame, rows: pl.DataFrame, path: Path) -> Scored:
    empty = pl.col("text").cast(pl.String).fill_null("").str.strip_chars() == ""
    scores = [
        pl.when(~empty).then(rows.get_column(name, default=None)).cast(pl.Float64).alias(name)
        for name in _attributes(job)
    ]
    scored = pl.any_horizontal(score.is_not_null() for score in scores)
    status = pl.when(empty).then(pl.lit("empty")).when(scored).then(pl.lit("scored"))
    table = rows.select(status.otherwise(pl.lit("missing")).alias("status"), *scores)
    # Equal names mean one scorer, so a namesake of the prompt file must not share its name.
    prompt_file = shipped.find(job.study.config["prompts"]["source"])
    namesake = path.name == prompt_file.name and not path.samefile(prompt_file)
    return keys.hstack(table), {"scorer": f"the scores in {'another ' * namesake}{path.name}"}
