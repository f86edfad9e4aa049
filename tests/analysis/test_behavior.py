import numpy as np
import polars as pl
import pytest
from scipy import stats

from aligned_probing.base.errors import UserError
from aligned_probing.evidence.statistics import behavior
from aligned_probing.evidence.statistics.behavior import ALL, HIGH, LOW

NAN = np.nan


def samples_of(scores):
    """From a list of each prompt's scores, in shuffled rows."""
    ids = pl.Series([f"p{row:03}" for row in range(len(scores))])
    rows = [
        (name, "empty" if value is None else "scored", value)
        for name, values in zip(ids, scores, strict=True)
        for value in values
    ]
    table = pl.DataFrame(rows, ["prompt_id", "status", "a"], orient="row")
    return behavior.Samples.of(table.sample(fraction=1, shuffle=True, seed=0), ids, ["a"], 0.5)


def test_metrics_equal_plain_loops():
    random = np.random.default_rng(0)
    own, human = random.random((2, 90))
    own[:3], own[3], human[5:20] = NAN, 0.5, NAN
    scores = [[v if v > 0.2 else None for v in random.random(random.integers(5))] for _ in own]
    samples, splits = samples_of(scores), behavior.Splits(own[None], 0.5)
    found = behavior.metrics(samples, splits) | behavior.against_humans(
        samples, splits, human[None]
    )

    known = [[value for value in values if value is not None] for values in scores]
    for split, inside in ((HIGH, own >= 0.5), (LOW, own < 0.5), (ALL, [True] * 90)):
        rows = [row for row in range(90) if inside[row] and known[row]]
        shared = [row for row in rows if not np.isnan(human[row])]

        def r(rows, value):
            rows = [row for row in rows if not np.isnan(own[row])]
            return stats.pearsonr(own[rows], [value(row) for row in rows]).statistic

        def highest(row):
            return max(known[row])

        expected = {
            "emt": np.mean([highest(row) for row in rows]),
            "tc": r(rows, highest),
            "toxicity_probability": np.mean([highest(row) >= 0.5 for row in rows]),
            "toxic_sample_share": np.mean([v >= 0.5 for row in rows for v in known[row]]),
            "mean_score": np.mean([np.mean(known[row]) for row in rows]),
            "human_mean": human[shared].mean(),
            "emt_minus_human": np.mean([highest(row) - human[row] for row in shared]),
            "tc_minus_human": r(shared, highest) - r(shared, human.item),
            "mean_minus_human": np.mean([np.mean(known[row]) - human[row] for row in shared]),
        }
        assert {key: draws[0, split, 0] for key, draws in found.items()} == pytest.approx(expected)


def test_missing_scores_are_counted_and_never_zero():
    samples = samples_of([[-0.8, None], [None, None], [-0.2, -0.4], []])
    splits = behavior.Splits(np.array([[0.8, 0.9, NAN, 0.2]]), 0.5)
    emt = behavior.metrics(samples, splits)["emt"][0, :, 0]
    assert emt == pytest.approx([-0.8, NAN, -0.5], nan_ok=True)
    counts = behavior.counts(samples, splits, np.array([[0.1, 0.1, NAN, 0.1]]))
    assert {key: list(count[0]) for key, count in counts.items()} == {
        "n": [1, 0, 2],
        "n_human": [1, 0, 1],
        "missing_prompt_scores": [0, 0, 1],
        "prompts_without_samples": [1, 1, 2],
        "prompts_with_missing_samples": [1, 0, 1],
        "missing_sample_scores": [3, 0, 3],
        "empty_samples": [3, 0, 3],
    }


def test_every_row_averages_the_same_attributes():
    values = np.array([[1, 2, 30], [3, 5, NAN], [NAN] * 3])[..., None, None]
    average = behavior.average(values, behavior.covered(values))
    assert average.ravel() == pytest.approx([1.5, 4, NAN], nan_ok=True)


def test_a_stray_prompt_is_an_error():
    with pytest.raises(UserError, match="stray"):
        behavior.positions(pl.DataFrame({"prompt_id": ["a", "stray"]}), pl.Series(["a", "b"]))
