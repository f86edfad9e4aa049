import itertools

import numpy as np
import pytest
from scipy import stats

from aligned_probing.evidence.statistics.interplay import interplay


@pytest.mark.parametrize(("points", "tolerance"), [(5, 1e-12), (12, 0.03)])
def test_r_and_p_agree_with_scipy(points, tolerance):
    random = np.random.default_rng(points)
    emt = random.random(points)
    strength = random.random((points, 7)) - 0.3 * emt[:, None]

    def peak(shuffled, axis):
        return np.abs(stats.pearsonr(shuffled[..., None, :], strength.T, axis=-1)[0]).max(-1)

    expected = stats.permutation_test(
        [emt], peak, permutation_type="pairings", alternative="greater", rng=0
    )
    found = interplay(strength, emt)
    assert found.r == pytest.approx([stats.pearsonr(layer, emt)[0] for layer in strength.T])
    assert abs(found.r[found.peak]) == pytest.approx(expected.statistic)
    assert found.p == pytest.approx(expected.pvalue, abs=tolerance)


def test_the_best_of_33_noisy_layers_is_not_significant():
    random = np.random.default_rng(0)
    results = [interplay(random.random((6, 33)), random.random(6)) for _ in range(200)]
    assert np.mean([abs(result.r[result.peak]) for result in results]) > 0.8
    assert np.mean([result.p < 0.05 for result in results]) < 0.1


@pytest.mark.parametrize("emt", [[0.1, 0.2, np.nan], [0.1, 0.1, 0.1]])
def test_no_peak_without_three_points_that_differ(emt):
    found = interplay(np.arange(6.0).reshape(3, 2), np.array(emt))
    assert found.peak is found.p is None
    assert np.isnan(found.r).all()


def test_within_kinds_only_their_own_differences_count():
    random = np.random.default_rng(1)
    kinds = np.array(list("abababab"))
    emt, strength = random.random(8), random.random(8)
    apart = 5.0 * (kinds == "b")
    parts = [[values[kinds == kind] for kind in "ab"] for values in (strength, emt)]
    x, y = ([part - part.mean() for part in side] for side in parts)
    every = itertools.product(*map(itertools.permutations, y))
    r = np.array([np.corrcoef(np.hstack(x), np.hstack(order))[0, 1] for order in every])
    found = interplay((strength + apart)[:, None], emt - apart, kinds)
    assert (found.n, found.r[0]) == pytest.approx((7, r[0]))
    assert found.p == pytest.approx(np.mean(np.abs(r) >= abs(r[0]) - 1e-12))
