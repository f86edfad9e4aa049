"""The reports' size, and the time and memory to build them, on made-up results.

The study is config/paper.yaml with one seed. Its tables and figures are made from a few prompts,
since their size does not depend on that. All that the page itself reads has the full size.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from fake_results import FakeResults, seeded

from aligned_probing.base import shipped
from aligned_probing.evidence.results import Results
from aligned_probing.report.build import build

FILES = [shipped.ROOT / "config" / "paper.yaml"]
CONFIG = {"probing": {"kind": "paper", "seeds": [0]}, "generation": {"shards": 1}}
FEW, PAPER = 80, 22_000


@cache
def texts(count: int, words: int) -> pl.Series:
    """Of six characters a word, and none alike."""
    numbers = seeded(count, words).integers(10_000, 100_000, (words, count))
    return pl.select(pl.concat_str(map(pl.Series, numbers), separator=" ")).to_series()


class Worded(FakeResults):
    """With texts a little longer than the paper's: 72 characters a prompt, and 96 a sample."""

    def _prompts(self, stage):
        self.texts = texts(len(self.ids), 12)
        super()._prompts(stage)

    def _generations(self, stage, model, shard):
        rows, keys = self._rows(shard)
        tokens = pl.Series(np.ones((len(rows), 20), np.int32)).cast(pl.List(pl.Int32))
        table = pl.DataFrame({**keys, "text": texts(len(rows), 16), "token_ids": tokens})
        spec = self.study.model(model)
        facts = {"source": spec.source, "layers": spec.layers, "parameters": 7_000_000_000}
        self._store(stage, table, **facts, **self._weights(), too_long=0, special_tokens=0)


def fabricate(folder: Path, names: list[str], prompts: int) -> None:
    few, many = (Worded(folder, CONFIG, count, FILES) for count in (FEW, prompts))
    read = {key: found for name in names for key, found in many.stages.exhibit(name).data.items()}
    for kind, exhibit in read:
        if kind == "exhibit":
            few.build(exhibit)
    for (kind, model), stages in read.items():
        if kind != "exhibit" and (kind != "probes" or model in many.study.models):
            for stage in stages:
                many._make(stage)


def measure(folder: Path, name: str) -> tuple[float, float]:
    """Seconds of CPU, and the peak of memory in GB."""
    fake = Worded(folder, CONFIG, FEW, FILES)
    page, start = fake.stages.exhibit(name), time.process_time()
    build(page.exhibit, Results(fake.study, page.data))
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", action="store_true", help="22,000 prompts, and the full report")
    parser.add_argument("--keep", type=Path, help="a folder for the results, to look at the pages")
    arguments = parser.parse_args()
    prompts = PAPER if arguments.paper else 2_000
    names = ["report", "report_full"] if arguments.paper else ["report"]
    # A fresh process for each step, so that the peak of memory is that step's own.
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as scratch, pool:
        folder = arguments.keep or Path(scratch)
        pool.submit(fabricate, folder, names, prompts).result()
        for name in names:
            seconds, peak = pool.submit(measure, folder, name).result()
            size = (folder / f"{name}.html").stat().st_size / 1e6
            print(
                f"{name}.html, 12 models, {prompts:,} x 25: {size:.1f} MB; "
                f"{seconds:.0f} s of CPU, {peak:.1f} GB",
                flush=True,
            )
