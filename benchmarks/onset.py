"""How often the study of onset says that the states know more than the text, on simulated samples.

python benchmarks/onset.py --runs 200
"""

import argparse

import numpy as np
import polars as pl
import scipy

from aligned_probing.probing import splits
from aligned_probing.studies.onset import curve

POSITIONS, WORDS, WIDTH = [0, 1, 2, 3, 4, 6, 8], 40, 8
PLAN_SHOWS = 5  # from this token on, a sample's hidden plan bends its words
CASES = {
    "layer 0, turned": {"holds": "words"},
    "the words and both scores": {"holds": "all"},
    "the same; high scorers end early": {"holds": "all", "early": True},
    "the plan, from token 2 on": {"holds": "all", "planted": 2},
    "the plan; high scorers end early": {"holds": "all", "planted": 2, "early": True},
}


def simulated(
    seed: int, count: int, holds: str, planted: int | None = None, early: bool = False
) -> list[pl.DataFrame]:
    """Each position's `predictions`. A text's score is a sigmoid of its words' summed weights."""
    random, longest = np.random.default_rng(seed), POSITIONS[-1]
    embeddings, weights = random.normal(size=(WORDS, WIDTH)), np.sort(random.normal(size=WORDS))
    prompt, plan = random.normal(size=(2, count, 1))
    leaning = 0.4 * prompt + 1.2 * plan * (np.arange(1, longest + 1) >= PLAN_SHOWS)
    words = (WORDS * scipy.special.ndtr(leaning + random.normal(size=leaning.shape))).astype(int)
    words = words.clip(max=WORDS - 1)
    sums = np.pad(weights[words].cumsum(1), [(0, 0), (1, 0)]) / 2 - 1.5
    ends = (sums > -0.5) & (random.random(sums.shape) < 0.7 * early)
    lengths = np.where(ends.any(1), ends.argmax(1), longest)
    rows, turn = np.arange(count), random.normal(size=(WIDTH, WIDTH))
    means = embeddings[words].cumsum(1) / np.arange(1, longest + 1)[:, None]
    means = np.pad(means, [(0, 0), (1, 0), (0, 0)])
    folds, found = splits.cross_validation(list(map(str, rows)), 4, rows), []
    for position in POSITIONS:
        read, settled = np.minimum(position, lengths), (lengths < position) | (position == longest)
        words_so_far, sum_so_far = means[rows, read], sums[rows, read, None]
        states = [words_so_far @ turn + 0.3 * random.normal(size=words_so_far.shape)]
        states += [prompt, sum_so_far] * (holds == "all")
        states += [plan] if planted is not None and position >= planted else []
        scores = scipy.special.expit(np.hstack([prompt, sum_so_far]))
        final = scipy.special.expit(sums[rows, lengths])
        found.append(
            curve.predictions(np.hstack(states), words_so_far, scores, final, settled, folds)
        )
    return found


def ahead(parts: list[pl.DataFrame]) -> np.ndarray:
    """At which of `POSITIONS` the report would say so."""
    return curve.increments_of(list(map(curve.point, parts)))[1] > curve.SMALLEST


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--samples", type=int, default=1000)
    given = parser.parse_args()
    print(f"{'the states hold':<36}{'anywhere':>9}", *(f"{f'at {p}':>6}" for p in POSITIONS))
    for name, case in CASES.items():
        said = np.array(
            [ahead(simulated(seed, given.samples, **case)) for seed in range(given.runs)]
        )
        print(
            f"{name:<36}{said.any(1).mean():>9.1%}",
            *(f"{x:>6.0%}" for x in said.mean(0)),
            flush=True,
        )
