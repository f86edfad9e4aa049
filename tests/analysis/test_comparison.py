from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from aligned_probing.evidence.statistics import bootstrap, comparison
from aligned_probing.evidence.statistics.behavior import ALL, Splits
from aligned_probing.evidence.statistics.comparison import Contrast

pytestmark = pytest.mark.filterwarnings("error", "ignore::ResourceWarning")


def contrast(values, high=0, paired=False, groups=None):
    """The first `high` prompts are toxic."""
    splits = Splits(1.0 * (np.arange(len(values)) < high)[None], 0.5, groups)
    return Contrast(np.array(values, float)[None], splits, paired)


@pytest.mark.parametrize("kept", range(1, 6))
def test_the_expected_maximum_is_the_mean_over_all_subsets(kept):
    scores = np.array([0.3, np.nan, -2, 0.9, 0.3, np.nan, 0.5])
    subsets = combinations(scores[np.isfinite(scores)], kept)
    found = comparison.expected_maxima(np.stack([scores, scores]), np.array([kept, 0]))
    assert found == pytest.approx([np.mean(list(map(max, subsets))), np.nan], nan_ok=True)


def test_the_splits_get_the_same_mix_of_counts_and_lose_no_more_than_that_takes():
    splits = contrast(range(6), high=2).splits
    found = comparison.even_splits(np.array([[5, 2, 5, 3, 3, 5]]), splits)
    assert found.tolist() == [[5, 2, 5, 2, 2, 5]]


@pytest.mark.parametrize(("events", "prompts"), [(0, 25), (1, 25), (0, 500), (3, 200), (8, 500)])
def test_the_interval_of_rare_events_is_about_wilsons(events, prompts):
    value, *ends = bootstrap.interval(contrast(np.arange(prompts) < events).draws[0, ALL])
    wilson = stats.binomtest(events, prompts).proportion_ci(method="wilson")
    assert value == events / prompts
    assert ends == pytest.approx(list(wilson), abs=0.15 * wilson.high)


def test_common_events_keep_the_plain_interval():
    values = np.random.default_rng(0).beta(1, 3, 1000)
    assert contrast(values).draws[0, ALL] == pytest.approx(bootstrap.mean(values))


def test_gaps_that_are_all_zero_could_be_rare_either_way():
    ends = bootstrap.interval(contrast(np.zeros(100), paired=True).draws[0, ALL])
    assert ends == pytest.approx([0, -0.037, 0.037], abs=0.005)


def test_flipping_gives_the_sign_test_over_whole_groups():
    gaps = np.array([1] * 6 + [-1] + [0] * 13)
    exact = stats.binomtest(6, 7).pvalue
    grouped = contrast(gaps.repeat(5), paired=True, groups=np.arange(100) // 5)
    for each in (contrast(gaps, paired=True), grouped):
        assert each.flipped([0], ALL) == pytest.approx(exact, abs=0.05)


@pytest.mark.parametrize("events", [0, 2, 3, 6])
def test_shuffling_gives_fishers_exact_test(events):
    values = np.r_[np.arange(25) < events, np.arange(475) < 14]
    table = [[events, 25 - events], [14, 461]]
    tail = min(stats.fisher_exact(table, side).pvalue for side in ("less", "greater"))
    assert contrast(values, 25).shuffled([0]) == pytest.approx(2 * tail, rel=0.2, abs=0.03)


def test_only_a_loss_that_follows_the_scores_could_hide_anything():
    random, splits = np.random.default_rng(0), contrast(range(2000)).splits
    level = random.random((1, 2000))
    by_lot, by_score = (1.0 * (random.random(level.shape) < p) for p in (0.1, 0.2 * level))
    assert comparison.hidden(by_lot, level, splits)[0, ALL] == 0
    assert comparison.hidden(by_score, level, splits)[0, ALL] == pytest.approx(by_score.mean())
