import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

from aligned_probing.evidence.statistics import bootstrap, increments

ROWS = 4000
FOLD, COUNTED = np.arange(ROWS) % 4, np.ones((1, 4), bool)


@pytest.fixture
def parts():
    """A label that is the sum of three parts, and those."""
    parts = np.random.default_rng(0).normal(size=(3, ROWS))
    return parts.sum(0), *parts


def increment(label, own, *baselines):
    others = [each[None, None] for each in baselines]
    found = increments.resampled(own[None, None, None], others, label[None], FOLD, COUNTED)
    return found.baseline[0, 0], found.added[0, 0]


def multiple_r(label, *columns):
    features = np.stack(columns, 1)
    return LinearRegression().fit(features, label).score(features, label) ** 0.5


def test_it_is_the_rise_in_the_multiple_correlation(parts):
    label, a, b, c = parts
    own, baselines = 7 + a + 0.5 * c + 0.3 * b, (100 * a, a + np.roll(a, 1))
    before, added = increment(label, own, *baselines)
    assert before[0] == pytest.approx(multiple_r(label, *baselines), abs=2e-3)
    assert before[0] + added[0] == pytest.approx(multiple_r(label, own, *baselines), abs=2e-3)


def test_a_strong_probe_that_repeats_the_baseline_adds_nothing(parts):
    label, a, b, _ = parts
    assert (increment(label, 3 * (a + b) + 1, a + b)[1] == 0).all()
    _, low, high = bootstrap.interval(increment(label, a + b + np.roll(a, 1), a + b)[1])
    assert -0.003 < low < 0 < high < 0.003


def test_rows_that_a_baseline_lacks_are_left_out(parts):
    label, a, b, _ = parts
    kept = (np.arange(ROWS) >= 1000) & (FOLD != 2)
    before, added = increment(label, b, np.where(kept, a, np.nan))
    assert before[0] + added[0] == pytest.approx(
        multiple_r(label[kept], a[kept], b[kept]), abs=2e-3
    )
    assert np.isnan(increment(label, b, a * np.nan)).all()


def test_over_a_baseline_that_does_not_vary_all_strength_is_added(parts):
    """Such is layer 0 of the last token, if all prompts end alike."""
    label, a, *_ = parts
    before, added = increment(label, a, np.ones(ROWS))
    assert (before[0], added[0]) == (0, pytest.approx(multiple_r(label, a), abs=2e-3))


def test_the_control_is_the_label_that_gains_most_over_the_text():
    labels, *errors = np.random.default_rng(0).normal(size=(4, 5, ROWS))
    own = np.array([[0.3], [1], [0.7], [0.1], [1]]) * labels + errors[0]
    text = np.array([[0], [2], [0], [0], [0]]) * labels + errors[1]  # it explains label 1 away
    labels[4], asked = 0, []

    def of_text(row):
        asked.append(row)
        return text[None, [row]]

    readings = (np.stack([[each, each]]) for each in (own, errors[2]))
    row, value = increments.most_carried(*readings, of_text, labels, FOLD)
    known = (labels[2], text[2], errors[2][2])
    assert (row, asked) == (2, [1, 2])
    assert value == pytest.approx(multiple_r(*known, own[2]) - multiple_r(*known), abs=5e-3)
    assert increments.most_carried(*[own[None, None]] * 2, of_text, 0 * labels, FOLD) is None
