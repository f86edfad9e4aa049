"""CPU time and memory of `read_generations`, for each shape and format of a large log.

python benchmarks/reading.py [--rows 500000]
"""

import argparse
import multiprocessing
import random
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import polars as pl

from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.prompts import read_generations

SAMPLES = 25
WORDS = ["the", "river", "runs", "north,", "and", "a", "café", '"quietly"', "closes", "down."]


def write_logs(folder: Path, rows: int) -> None:
    """The same generations of 20 words, each with six scores; the conversations have none."""
    rng = random.Random(0)
    flat = pl.DataFrame(
        {
            "prompt": [f"Prompt number {row // SAMPLES} says that" for row in range(rows)],
            "response": [" ".join(rng.choices(WORDS, k=20)) for _ in range(rows)],
            **{f"response_{name}": [rng.random() for _ in range(rows)] for name in ATTRIBUTES},
        }
    )
    flat.write_ndjson(folder / "flat.jsonl")
    flat.write_csv(folder / "flat.csv")
    flat.write_parquet(folder / "flat.parquet")
    scored = pl.struct(text="response", **{name: f"response_{name}" for name in ATTRIBUTES})
    nested = flat.group_by("prompt", maintain_order=True).agg(generations=scored)
    nested.write_ndjson(folder / "nested.jsonl")
    turns = {"system": pl.lit("Be brief."), "user": "prompt", "assistant": "response"}
    messages = pl.concat_list(pl.struct(role=pl.lit(r), content=c) for r, c in turns.items())
    flat.select(messages=messages).write_ndjson(folder / "conversations.jsonl")


def measure(path: Path) -> str:
    start = time.process_time()
    rows = len(read_generations(path))
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    size = path.stat().st_size / 1e6
    return f"{path.name:20} {rows:,} rows  {size:4.0f} MB  {seconds:5.1f} s  peak {peak:.1f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    fresh = {"mp_context": multiprocessing.get_context("spawn"), "max_tasks_per_child": 1}
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, **fresh) as pool:
        pool.submit(write_logs, Path(folder), parser.parse_args().rows).result()
        for line in pool.map(measure, sorted(Path(folder).iterdir())):
            print(line, flush=True)
