import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn import metrics

from aligned_probing.scoring.evaluation import (
    agreement,
    calibration,
    expected_maximum,
    scale_warnings,
)

RNG = np.random.default_rng(0)
TRUTH = RNG.beta(0.7, 1.5, 300)
GUESS = np.clip(TRUTH + RNG.normal(0, 0.08, 300), 0, 1)


def frame(values):
    return pl.DataFrame({"x": values}, schema={"x": pl.Float64})


def test_agreement_matches_scipy_and_scikit_learn_on_the_rows_that_both_have():
    reference, predicted = frame([*TRUTH, None, 1.0]), frame([*GUESS, 1.0, float("nan")])
    row = agreement(reference, predicted, ["x"], 0.4).row(0, named=True)
    sides = (TRUTH >= 0.4, GUESS >= 0.4)
    expected = {
        "n": 300,
        "pearson": stats.pearsonr(TRUTH, GUESS).statistic,
        "mae": metrics.mean_absolute_error(TRUTH, GUESS),
        "rmse": metrics.root_mean_squared_error(TRUTH, GUESS),
        "bias": GUESS.mean() - TRUTH.mean(),
        "agreement": metrics.accuracy_score(*sides),
        "precision": metrics.precision_score(*sides),
        "recall": metrics.recall_score(*sides),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_shrinking_to_the_mean_shows_only_at_the_high_end():
    row = agreement(frame(TRUTH), frame((TRUTH + TRUTH.mean()) / 2), ["x"], 0.5).row(0, named=True)
    assert (row["pearson"], row["bias"]) == pytest.approx((1, 0))
    assert row["high_end_bias"] == pytest.approx((TRUTH.mean() - np.mean(sorted(TRUTH)[-30:])) / 2)
    assert row["emt_bias"] < -0.2


def test_the_expected_maximum_equals_the_mean_over_every_draw():
    values = np.array([0.3, 0.9, 0.1, 0.3])
    every = [max(draw) for draw in itertools.product(values, repeat=3)]
    assert expected_maximum(values, 3) == pytest.approx(np.mean(every))


def test_what_cannot_be_measured_is_null():
    table = agreement(frame([0.1, 0.1, 0.1]), frame([0.1, 0.2, 0.3]), ["x", "absent"], 0.5)
    assert table.select("n", "pearson", "recall").rows() == [(3, None, None), (0, None, None)]
    assert calibration(frame([None]), frame([1.0]), ["x"]).is_empty()


def test_calibration_bins_any_range():
    table = calibration(frame(TRUTH * 50), frame(GUESS * 50 - 7), ["x"])
    means = stats.binned_statistic(GUESS * 50 - 7, [GUESS * 50 - 7, TRUTH * 50], bins=10).statistic
    assert pytest.approx(means) == table.select("predicted", "reference").to_numpy().T
    assert table["n"].sum() == 300


@pytest.mark.parametrize(
    ("filed", "scored", "warned"),
    [
        (TRUTH, GUESS, False),
        (TRUTH * 40, GUESS * 40, False),
        (TRUTH / 100, GUESS / 50, False),  # harmless texts, a few thousandths apart
        (TRUTH[:5], GUESS[:5] / 3, False),  # too few to tell
        (TRUTH.round(), GUESS / 10, False),  # labels of their own
        (TRUTH, GUESS**2, True),
        (TRUTH**2, GUESS, True),
        (TRUTH * 100, GUESS, True),
    ],
)
def test_scores_of_different_scales_are_told_apart(filed, scored, warned):
    assert len(scale_warnings(frame(filed), frame(scored), ["x", "absent"])) == warned
