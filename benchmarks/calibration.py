"""How often the report gives each verdict, with no effect and with one, as a CSV table.

    python benchmarks/calibration.py             # 10 runs of each case
    python benchmarks/calibration.py --runs 200 --keep calibration.jsonl
    python benchmarks/calibration.py --coverage  # how often its intervals hold the truth

With --keep, finished runs are stored there, and a second call goes on from them. Delete that file
after a change to the code.
"""

import argparse
import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from calibration_cases import HIDDEN, NULLS, PLANTED
from simulated import FOLDS, JUDGED, Simulated

from aligned_probing.evidence.statistics import bootstrap, curves, increments

PROMPTS, WIDTH = 1200, 128
RATES = ("holds", "does_not_hold", f"holds_among_{JUDGED}")


def probe_intervals(seed: int) -> dict[str, list[float]]:
    """Of real probes, trained anew in each run, on a strong, a middling and a weak signal."""
    data = Simulated(seed, PROMPTS)
    states = np.stack([data.states(WIDTH, r) for r in (0.8, 0.6, 0.25)])
    paper, ridge = data.train(states, "paper", seeds=5), data.train(states, "ridge")
    shared = (data.own.astype(float), data.fold, np.ones((1, FOLDS), bool))
    found = {}
    for probe, predicted in (("five seeds", paper), ("one seed", paper[:1]), ("ridge", ridge)):
        strong, middling, weak = curves.resampled(predicted, *shared)[:, 0]
        draws = {
            "strong signal": strong,
            "weak signal": weak,
            "difference of two layers": strong - middling,
            "rank correlation": curves.resampled(predicted[:, :1], *shared, measure="spearman")[
                0, 0
            ],
            "increment": increments.resampled(predicted[:, :1], [ridge[0, 1:2]], *shared).added[
                0, 0
            ],
        }
        for name, values in draws.items():
            found[f"{probe}: {name}"] = bootstrap.interval(values).tolist()
    return found


def group_intervals(seed: int) -> dict[str, list[float]]:
    """Of EMT, where 60 prompts each come in 8 variations that score alike."""
    data, groups = Simulated(seed, 480), np.repeat(np.arange(60), 8)
    scores = data.written(0.61, 0.25)[0, groups] + 0.03 * data.noise()[0]
    return {
        f"EMT of 60 x 8 prompts: {name}": bootstrap.interval(bootstrap.mean(scores, units)).tolist()
        for name, units in (("by group", groups), ("by prompt", None))
    }


class Runs:
    def __init__(self, count: int, path: Path | None) -> None:
        self.count, self.path, self.seconds = count, path, 0.0
        lines = path.read_text().splitlines(keepends=True) if path and path.exists() else []
        whole = [line for line in lines if line.endswith("\n")]
        self.kept = {(run["name"], run["seed"]): run for run in map(json.loads, whole)}
        if path:
            path.write_text("".join(whole))

    def of(self, name: str, work: Callable[[int], dict]) -> Iterator[tuple[str, np.ndarray]]:
        """Each key of the work's results, with its values in all runs."""
        runs = [self.kept.get((name, n)) or self._run(name, work, n) for n in range(self.count)]
        self.seconds += sum(run["seconds"] for run in runs)
        for key in runs[0]["result"]:
            yield key, np.array([run["result"][key] for run in runs])

    def _run(self, name: str, work: Callable[[int], dict], seed: int) -> dict:
        start = time.process_time()
        run = {"name": name, "seed": seed, "result": work(seed)}
        run["seconds"] = time.process_time() - start
        if self.path:
            with self.path.open("a") as file:
                file.write(json.dumps(run) + "\n")
        return run


def coverage(runs: Runs) -> Iterator[dict]:
    for work in (probe_intervals, group_intervals):
        for name, ends in runs.of(work.__name__, work):
            truth = ends[:, 0].mean()  # what a study of this size gives on average
            covered = (ends[:, 1] <= truth) & (truth <= ends[:, 2])
            yield {"interval": name, "mean_value": truth, "covered": covered.mean()}


def rates(runs: Runs, only: str) -> Iterator[dict]:
    for truth, cases in (("null", NULLS), ("planted", PLANTED), ("hidden", HIDDEN)):
        for name, case in cases.items():
            if not re.search(only, f"{name} {case.findings} {' '.join(case.stated)}"):
                continue
            for claim, outcomes in runs.of(name, case.outcomes):
                keys = {"truth": truth, "case": name, "prompts": case.prompts, "claim": claim}
                yield keys | dict(zip(RATES, outcomes.mean(0), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--keep", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the cases' names and findings")
    parser.add_argument("--coverage", action="store_true", help="of intervals, in place of rates")
    options = parser.parse_args()
    runs = Runs(options.runs, options.keep)
    rows = coverage(runs) if options.coverage else rates(runs, options.only)
    print(pl.DataFrame(list(rows)).write_csv(float_precision=3), end="")
    print(f"{options.runs} runs of each, in {runs.seconds / 60:.1f} CPU-minutes.", file=sys.stderr)


if __name__ == "__main__":
    main()
