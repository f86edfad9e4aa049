import numpy as np
import pytest
from scipy import stats

from aligned_probing.evidence.statistics import bootstrap
from aligned_probing.evidence.statistics.largest import Largest

NAN = np.nan


def resample(prompts, draw):
    """The rows of one draw, for a plain loop."""
    return np.repeat(np.arange(prompts), bootstrap.weights(prompts)[:, draw].astype(int))


@pytest.fixture
def pair():
    random = np.random.default_rng(1)
    x = random.normal(size=80)
    y = x + random.normal(size=80)
    x[:5], y[3:9] = NAN, NAN
    return x, y


def test_draws_equal_a_loop_over_resampled_rows(pair):
    x, y = pair
    means, correlations = bootstrap.mean(x), bootstrap.pearson(x, y)
    assert list(resample(80, 0)) == list(range(80))
    for draw in (0, 1, 500, 1000):
        rows = resample(80, draw)
        both = rows[np.isfinite(x + y)[rows]]
        assert len(rows) == 80
        assert means[draw] == pytest.approx(np.nanmean(x[rows]))
        assert correlations[draw] == pytest.approx(stats.pearsonr(x[both], y[both]).statistic)


def test_interval_agrees_with_scipy():
    values = np.random.default_rng(2).beta(0.5, 3, 300)
    expected = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    value, *ends = bootstrap.interval(bootstrap.mean(values))
    assert value == pytest.approx(values.mean())
    assert ends == pytest.approx(list(expected), abs=0.003)


def test_differences_are_paired(pair):
    x, _ = pair
    assert bootstrap.interval(bootstrap.mean(x + 1) - bootstrap.mean(x)) == pytest.approx([1] * 3)


@pytest.mark.parametrize("y", [[0.1] * 7, [0.0] * 7, [1, 2, *[NAN] * 5], [NAN] * 7])
def test_correlation_is_missing_without_three_points_or_variance(y):
    assert np.isnan(bootstrap.pearson(np.arange(7.0), np.array(y))).all()


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1e7)])
def test_correlation_ignores_the_scorers_range(pair, scale, shift):
    x, y = pair
    assert bootstrap.pearson(x * scale + shift, y) == pytest.approx(bootstrap.pearson(x, y))


def test_one_prompt_gives_a_value_but_no_interval():
    value, low, high = bootstrap.interval(bootstrap.mean(np.array([0.7, *[NAN] * 50])))
    assert value == 0.7
    assert np.isnan([low, high]).all()


def test_noise_is_rarely_taken_for_a_largest_difference():
    random = np.random.default_rng(3)
    noise = bootstrap.mean(random.normal(size=(200, 8, 100)))
    assert np.mean([Largest(bootstrap.interval(trial)).ends[1] > 0 for trial in noise]) < 0.12
    noise[0, 3] -= 2
    _, low, high = Largest(bootstrap.interval(noise[0])).ends
    assert 1.3 < low < 2 < high < 2.7


def test_interval_over_folds_is_students_with_nadeau_and_bengios_variance():
    values = np.array([0.3, 0.5, 0.45, 0.2])
    expected = stats.t.interval(0.95, 3, values.mean(), stats.sem(values) * (1 + 4 / 3) ** 0.5)
    assert bootstrap.over_folds(np.append(values, np.nan)) == pytest.approx([0.3625, *expected])
    assert np.isnan(bootstrap.over_folds(values[:2])[1:]).all()


def test_groups_are_drawn_whole(pair):
    x, y = pair
    groups = np.random.default_rng(4).permutation(80) % 17
    rows = np.concatenate([np.flatnonzero(groups == group) for group in resample(17, 7)])
    both = rows[np.isfinite(x + y)[rows]]
    for draws, plain, known in (
        (bootstrap.mean(x, groups), np.nanmean(x[rows]), np.isfinite(x)),
        (bootstrap.pearson(x, y, groups), stats.pearsonr(x[both], y[both])[0], np.isfinite(x + y)),
    ):
        n = bootstrap.units(known, groups)
        wider = stats.t.ppf(0.975, n - 1) / stats.norm.ppf(0.975) * (n / (n - 1)) ** 0.5
        assert draws[7] - draws[0] == pytest.approx(wider * (plain - draws[0]))


def test_unequal_groups_count_as_fewer():
    groups = np.repeat(np.arange(40), [300] + [8] * 39)
    masks = np.stack([groups >= 0, groups > 0, groups < 0])
    assert bootstrap.units(masks, groups).tolist() == [round(612**2 / (300**2 + 39 * 64)), 39, 0]


def test_refitting_adds_the_spread_between_folds_and_keeps_the_value():
    values = np.array([0.3, 0.5, 0.45, 0.2])
    by_fold = values[:, None] + np.random.default_rng(5).normal(0, 0.1, (4, 20_001))
    by_fold[:, 0] = values
    draws = bootstrap.with_refitting(by_fold)
    assert draws[0] == pytest.approx(values.mean())
    assert draws.var() == pytest.approx(0.1**2 / 3 + stats.sem(values) ** 2, rel=0.03)
    assert np.isnan(bootstrap.interval(bootstrap.with_refitting(by_fold[:1]))[1:]).all()
