"""The curves of onset on simulated samples, with no effect and with a planted one."""

import sys

import numpy as np
import polars as pl
import pytest
import scipy

from aligned_probing.base import shipped
from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.studies.onset import curve

sys.path.append(str(shipped.ROOT / "benchmarks"))
from onset import CASES, POSITIONS, ahead, simulated


@pytest.mark.parametrize("case", CASES)
def test_only_a_planted_signal_is_found_and_at_its_position(case):
    for seed in range(2):
        found = [
            p
            for p, said in zip(POSITIONS, ahead(simulated(seed, 1500, **CASES[case])), strict=True)
            if said
        ]
        assert found[:3] == ([2, 3, 4] if "planted" in CASES[case] else [])
        assert POSITIONS[-1] not in found


def test_samples_that_have_ended_stay_in():
    parts = simulated(0, 3000, "all", early=True)
    for rows in parts[3:-1]:
        assert len(rows) == 3000 and rows["settled"].mean() > 0.05
        best = rows.select(pl.when("settled").then("value").otherwise("from_both")).to_series()
        expected = np.corrcoef(best, rows["value"])[0, 1]
        assert curve.point(rows).visible[0] == pytest.approx(expected, abs=0.01)
    left = parts[-2].filter(~pl.col("settled"))
    assert abs(np.corrcoef(left["from_both"], left["value"])[0, 1] - expected) > 0.03
    assert curve.point(parts[-1]).visible[0] == 1


@pytest.mark.parametrize(("decided", "seen"), [(0, 0), (0.6, 0), (0.6, 0.5), (0.9, 1), (1, 0.5)])
def test_the_ceiling_is_the_correlation_of_the_best_prediction_there_is(decided, seen):
    """The prefix decides a part of the score, of which our own prediction has `seen` some."""
    random, count, held = np.random.default_rng(0), 2000, []
    for _ in range(20):
        known, unknown = random.normal(size=(2, count, 1))
        prefix = seen * known + np.sqrt(1 - seen**2) * unknown
        endings = decided * prefix + np.sqrt(1 - decided**2) * random.normal(size=(count, 5))
        columns = {"value": endings[:, 0], "settled": False, "group": np.arange(count)}
        rows = pl.DataFrame(columns | dict.fromkeys(["from_states", *curve.VISIBLE], known[:, 0]))
        endings[::7, 2] = np.nan
        _, low, high = curve.ceiling(rows, np.arange(200), endings[:200])
        held.append(low - 0.03 * (not decided) <= decided + 1e-9 and decided - 1e-9 <= high)
        assert high - low < 0.4 - 0.3 * decided
    assert np.mean(held) >= 0.8


@pytest.mark.parametrize(
    ("low", "ending"),
    [
        (
            [0.005, np.nan, 0],
            "states clearly know more than the text so far, by over 0.01 in r.",
        ),
        ([0.1, 0, 0], "only before the first token."),
        ([0.1, 0.1, 0], "up to token 4."),
        ([0, 0.1, 0.1], "up to token 8, but only at 4 and 8."),
    ],
)
def test_the_sentence(low, ending):
    assert curve.sentence([0, 4, 8], np.array(low)).endswith(ending)


def test_the_visible_interval_allows_for_which_samples_happen_to_have_ended():
    random, held = np.random.default_rng(0), []
    for _ in range(60):
        noise = dict(
            zip(["from_states", *curve.VISIBLE], random.normal(size=(4, 1000)), strict=True)
        )
        rows = pl.DataFrame(noise).with_columns(
            value=(random.random(1000) < 0.1) * 1.0,
            settled=random.random(1000) < 0.5,
            fold=np.arange(1000) % 4,
            group=np.arange(1000),
        )
        _, low, high = bootstrap.interval(curve.point(rows).visible)
        held.append(low < 0.5**0.5 < high)  # half of the variance is known, and the rest is luck
    assert np.mean(held) >= 0.8


def test_the_ceilings_interval_allows_for_prefixes_too_rare_to_be_among_the_chosen():
    random, cut, held = np.random.default_rng(0), scipy.special.ndtri(0.97), []
    chances = scipy.special.ndtr((0.8 * random.normal(size=10**6) - cut) / 0.6)
    truth = np.sqrt(chances.var() / (0.03 * 0.97))
    for _ in range(100):
        known, unknown = random.normal(size=(2, 1000, 1))
        prefix = 0.5 * known + 0.75**0.5 * unknown
        endings = (0.8 * prefix + 0.6 * random.normal(size=(1000, 5)) > cut) * 1.0
        columns = {"value": endings[:, 0], "settled": False, "group": np.arange(1000)}
        rows = pl.DataFrame(columns | dict.fromkeys(["from_states", *curve.VISIBLE], known[:, 0]))
        _, low, high = curve.ceiling(rows, np.arange(200), endings[:200])
        held.append(low <= truth <= high)
    assert np.mean(held) >= 0.93
