import itertools

import numpy as np
import polars as pl
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from aligned_probing.evidence.statistics import bootstrap, curves
from aligned_probing.evidence.statistics.curves import Strengths

NAN = np.nan


def probe_table(values):
    """From (layers, attributes, folds, seeds)."""
    rows = [(layer, "abc"[a], f, s + 7, v) for (layer, a, f, s), v in np.ndenumerate(values)]
    columns = ["layer", "attribute", "fold", "seed", "pearson"]
    return pl.DataFrame(rows, columns, orient="row").fill_nan(None).reverse()


@pytest.fixture
def values():
    return np.random.default_rng(0).random((4, 3, 4, 2))


def test_mean_and_sd_run_over_folds_and_seeds(values):
    found = Strengths.of({"m": probe_table(values)}, list("abc"))
    assert found.mean("m") == pytest.approx(values.mean((2, 3)))
    assert found.sd("m") == pytest.approx(values.std((2, 3), ddof=1))
    assert found.by_fold(["m"]) == pytest.approx(values.mean((1, 3)))
    assert not found.left_out


def test_an_undefined_probe_leaves_every_line_and_layer(values):
    holed = values.copy()
    holed[2, 0, 1, 0] = holed[1, 2] = holed[3] = NAN
    tables = {"whole": values, "holed": holed, "blank": values * NAN}
    found = Strengths.of({key: probe_table(cube) for key, cube in tables.items()}, list("abc"))
    assert found.attributes == ["a", "b"]
    assert found.left_out == ["layer 3 of holed", "blank", "1 of 4 folds of a", "c"]
    assert found.mean("whole")[:, 0] == pytest.approx(values[:, 0, [0, 2, 3]].mean((1, 2)))
    mean, _ = found.average(["whole", "holed"])
    assert mean[:3] == pytest.approx(found.mean("whole")[:3])
    assert np.isnan(mean[3]).all()


@pytest.mark.parametrize("groups", [None, np.arange(90) // 2])
def test_resampled_strength_equals_a_loop_over_probes(monkeypatch, groups):
    monkeypatch.setattr(bootstrap, "with_refitting", lambda by_fold: by_fold.mean(-2))
    monkeypatch.setattr(bootstrap, "widened", lambda draws, count: draws)
    random = np.random.default_rng(1)
    labels = random.normal(size=(2, 90))
    predicted = (100 + labels + random.normal(size=(2, 3, 2, 90))).astype(np.float32)
    labels[0, :10] = NAN
    fold, counted = random.integers(3, size=90), np.array([[1, 1, 1], [1, 0, 1]], bool)
    predicted[:, :, 1, fold == 1] = NAN
    found = curves.resampled(predicted, labels, fold, counted, groups)
    counts = bootstrap.weights(90) if groups is None else bootstrap.weights(45)[groups]
    for layer, attribute, draw in itertools.product(range(3), range(2), (0, 1, 500)):
        drawn = np.repeat(np.arange(90), counts[:, draw].astype(int))
        drawn = drawn[np.isfinite(labels[attribute, drawn])]
        each = [
            stats.pearsonr(seed[layer, attribute, rows].astype(float), labels[attribute, rows])[0]
            for seed in predicted
            for rows in (drawn[fold[drawn] == f] for f in np.flatnonzero(counted[attribute]))
        ]
        assert found[layer, attribute, draw] == pytest.approx(np.mean(each), abs=1e-5)


def test_unequal_depths_meet_at_relative_depth():
    shallow, deep = np.array([0.1, 0.9, 0.4, 0.3]), np.arange(8.0)
    found = curves.aligned([shallow, deep])
    assert found[0] == pytest.approx(np.interp(deep / 7, np.arange(4) / 3, shallow))
    assert list(found[1]) == list(deep)


def test_a_gap_does_not_spread_at_equal_depth():
    assert np.isnan(curves.aligned([np.array([0.1, NAN, 0.3])])).sum() == 1


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        (6, [[1, 2], [3, 4], [5, 6]]),
        (32, [range(1, 11), range(11, 22), range(22, 33)]),
        (2, [[], [1], [2]]),
    ],
)
def test_thirds_leave_out_the_embeddings(layers, expected):
    assert [list(curves.third(layers + 1, n)) for n in range(3)] == list(map(list, expected))


def test_peaks():
    curve = np.array([0.99, 0.5, 0.7, NAN, 0.6, 0.65, 0.1])
    assert list(curves.peaks(curve)) == [0.7, 0.6, 0.65]
    assert [curves.peak_layer(curve, n) for n in range(3)] == [2, 4, 5]
    assert curves.lead_of_lower_third(curve) == pytest.approx(0.05)
    assert curves.peak_layer(curve[:3], 0) is None


def test_ranked_strength_is_spearmans():
    random = np.random.default_rng(2)
    labels = random.poisson(1.0, (1, 60)).astype(float)
    predicted = np.exp(labels + random.normal(size=(1, 1, 1, 60)))
    fold = np.arange(60) % 2
    found = curves.resampled(predicted, labels, fold, np.ones((1, 2), bool), measure="spearman")
    each = [stats.spearmanr(predicted[0, 0, 0, f::2], labels[0, f::2])[0] for f in (0, 1)]
    assert found[0, 0, 0] == pytest.approx(np.mean(each), abs=1e-5)


@pytest.mark.parametrize("depths", [(6, 30), (4, 9), (12, 32, 7)])
def test_the_embeddings_reach_no_third(depths):
    flat = [np.array([1.0] + [0.5] * depth) for depth in depths]
    assert curves.peaks(curves.aligned_by_third(flat).mean(0)) == pytest.approx([0.5] * 3)
    assert curves.levels(flat, curves.LOWER) == pytest.approx([0.5] * len(depths))
    mean = curves.aligned(flat).mean(0)
    layer = curves.peak_layer(mean, curves.LOWER, min(depths) + 1)
    assert layer is None or mean[layer] == 0.5


def test_each_third_is_made_of_each_models_own():
    steps = [np.r_[9, np.repeat([1, 2, 3], count)] for count in (2, 5)]
    assert (curves.aligned_by_third(steps) == steps[1]).all()


def test_the_embeddings_and_baselines_get_gaps_but_take_no_fold(values):
    holed, baseline = values.copy(), values.copy()
    holed[0, 1, 2, 0] = baseline[2, 0, 1, 1] = NAN
    tables = {"model": probe_table(holed), "other": probe_table(baseline)}
    found = Strengths.of(tables, list("abc"), baselines=["other"])
    assert found.folds.all()
    assert found.left_out == ["layer 0 of model", "layer 2 of other"]
    assert found.mean("model")[1:] == pytest.approx(values[1:].mean((2, 3)))
    assert np.isnan([found.mean("model")[0], found.mean("other")[2]]).all()


@pytest.mark.parametrize("groups", [None, np.arange(240) // 3])
def test_auroc_is_scikit_learns_in_each_fold_and_resample(groups):
    random, fold = np.random.default_rng(0), np.arange(240) // 60
    labels = (random.random((1, 240)) < 0.2 + 0.1 * fold).astype(float)
    # With ties, and with an offset for each fold that would bias a pooled AUROC.
    predicted = (np.round(labels + random.normal(size=(2, 1, 1, 240))) - 5 * fold).astype("f4")
    counted, units = np.ones((1, 4), bool), np.arange(240) if groups is None else groups
    found = curves.resampled(predicted, labels, fold, counted, groups, measure="auroc")[0, 0]
    counts = bootstrap.weights(units.max() + 1, np.float32, curves.RESAMPLES)[units]
    by_fold = np.zeros((4, len(found)))
    for number, draw in np.ndindex(4, 4):
        y, weight = labels[0, fold == number], counts[fold == number, draw]
        each = [
            roc_auc_score(y, x, sample_weight=weight) for x in predicted[:, 0, 0, fold == number]
        ]
        by_fold[number, draw] = np.mean(each)
    expected = bootstrap.with_refitting(by_fold)
    expected = expected if groups is None else bootstrap.widened(expected, 80)
    assert found[:4] == pytest.approx(expected[:4], abs=1e-6)
    assert np.isnan(curves.resampled(predicted, labels / 2, fold, counted, measure="auroc")).all()
