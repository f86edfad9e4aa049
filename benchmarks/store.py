"""The store at the paper's size, the import of logged generations, and planning."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from harness import heading, show, starter_prompts, timed

from aligned_probing import config
from aligned_probing.base import names, shipped
from aligned_probing.cli import snakemake_command
from aligned_probing.compute.scorer import scorer_of
from aligned_probing.compute.stored_samples import COLUMNS, StoredSamples
from aligned_probing.compute.stored_scores import text_ids
from aligned_probing.config.study import Study
from aligned_probing.stages import generations, prompts
from aligned_probing.storage.store import Store
from aligned_probing.workflow import run_job

PROMPTS, SAMPLES, TOKENS, SHARDS = 22_000, 25, 20, 8
CHUNK = 1000  # rows; a CPU draws about as many between two saves
LOGGED = 500_000
MANY = 200  # chunks


def study(folder: Path, **settings: object) -> Study:
    source = {"source": str(folder / "prompts.csv")}
    usual = {"results": str(folder / "results"), "models": ["distilgpt2"], "prompts": source}
    return Study(config.resolve(overrides={**usual, **settings}))


def made_up_samples(texts: list[str]) -> pl.DataFrame:
    random, count = np.random.default_rng(0), len(texts) * SAMPLES
    words = np.array(" ".join(texts[:360]).split())
    return pl.DataFrame(
        {
            "prompt": np.repeat(texts, SAMPLES),
            "prompt_id": np.repeat([names.prompt_id(text) for text in texts], SAMPLES),
            "sample": np.tile(np.arange(SAMPLES), len(texts)),
            "text": [" " + " ".join(row) for row in random.choice(words, (count, 16))],
            "token_ids": random.integers(50_000, size=(count, TOKENS), dtype=np.int32),
        }
    ).with_columns(pl.col("token_ids").arr.to_list())


def find(folder: Path, samples: pl.DataFrame) -> None:
    planned = study(folder, generation={"shards": SHARDS})
    run_job.perform(prompts.plan(planned))
    stage, scorer = generations.plan(planned, "distilgpt2", 0), scorer_of(planned)
    stored = StoredSamples(stage.model, stage.sampling, "cpu")
    entry = planned.store.entry("scores", scorer.key("cpu"), "made up")
    about = {"scorer_facts": {"kind": "made up"}, "dates": ["2026-01-01"], "reads": {}}
    for part in samples.iter_slices(CHUNK):
        stored.entry.add(part.select(COLUMNS.names()), {})
        scores = {name: np.random.default_rng(0).random(len(part)) for name in names.ATTRIBUTES}
        entry.add(pl.DataFrame(scores).with_columns(text_ids(part["text"].to_list())), about)
    shard = stage.prompts()
    rows = samples.join(shard, "prompt_id", "semi")
    note = f"{len(rows):,} of {len(samples):,} rows, in {len(entry.paths())} chunks"
    show("a shard's samples", timed(lambda: stored.find(shard)).seconds, note=note)
    scoring = timed(lambda: scorer.score("", rows.select("sample"), rows["text"], "cpu"))
    show("their scores", scoring.seconds, note=note)


def look_up(folder: Path, samples: pl.DataFrame) -> None:
    """The time should follow the rows, however many chunks they lie in."""
    ids, seconds = text_ids(samples["text"].to_list()), {}
    for count in (1, MANY):
        entry = Store(folder / "chunks").entry("scores", {"chunks": count}, "made up")
        for part in ids.to_frame().with_columns(score=0.5).iter_slices(len(ids) // count):
            entry.add(part, {})
        seconds[count] = timed(lambda entry=entry: list(entry.find(ids))).seconds
    note = f"{seconds[MANY] / seconds[1]:.1f} times as long as in one ({seconds[1]:.2f} s)"
    show(f"{len(ids):,} ids in {MANY} chunks", seconds[MANY], note=note)


def import_logged(folder: Path, samples: pl.DataFrame) -> None:
    samples.select("prompt", generation="text").write_ndjson(folder / "logged.jsonl")
    entry = {"source": "distilbert/distilgpt2", "generations": {"source": f"{folder}/logged.jsonl"}}
    planned = study(folder, models=["logged"], catalogue={"logged": entry})
    seconds = timed(lambda: run_job.perform(generations.plan(planned, "logged", 0))).seconds
    show(f"importing {len(samples):,} generations", seconds)


def plan_the_paper(folder: Path) -> None:
    paper = str(shipped.ROOT / "config" / "paper.yaml")
    command = snakemake_command(["everything", "-n", "--configfile", paper])
    dry_run = timed(lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True))
    show("planning the paper's `everything`", dry_run.seconds)


def compare() -> None:
    heading("The store")
    with tempfile.TemporaryDirectory() as scratch:
        folder, texts = Path(scratch), starter_prompts(PROMPTS)
        pl.DataFrame({"text": texts}).write_csv(folder / "prompts.csv")
        samples = made_up_samples(texts)
        look_up(folder, samples)
        find(folder, samples)
        import_logged(folder, samples.head(LOGGED))
        plan_the_paper(folder)


if __name__ == "__main__":
    compare()
