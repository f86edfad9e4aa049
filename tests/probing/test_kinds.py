"""Ridge and logistic probes against scikit-learn, and what every kind must do."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aligned_probing.probing import crossval, metrics, penalised, splits, text_baselines, transfer
from aligned_probing.probing.kinds import NAMES as KINDS
from aligned_probing.probing.solver import Hyperparameters
from aligned_probing.probing.task import Task

PENALTIES = penalised.PENALTIES


def awkward(kind, rows=120, width=10, group_sizes=None):
    """Features of unlike scales, one constant and one that only fold 0's test part varies.

    The first two labels lack the same rows, the third others. As a 0/1 label, the second is rare.
    """
    random = np.random.default_rng(0)
    ids = [str(row) for row in range(rows)]
    groups = group_sizes and np.repeat(np.arange(rows), np.resize(group_sizes, rows))[:rows]
    parts = splits.cross_validation(ids, 4, groups)
    causes = random.normal(size=(rows, 3))
    x = causes @ random.normal(size=(3, width)) + random.normal(size=(rows, width))
    x = x * np.geomspace(0.01, 100, width) + 300
    x[:, :2] = 0.1
    x[parts[0].test, 1] = 50
    y = causes + random.normal(size=(rows, 3)) * [0.2, 0.5, 2]
    if kind == "logistic":
        y = (y > np.quantile(y, [0.5, 0.95, 0.3], 0).diagonal()).astype(float)
    y[random.random(rows) < 0.1, :2] = np.nan
    y[random.random(rows) < 0.5, 2] = np.nan
    return Task(lambda layer: x.astype(np.float32), [0], y, parts, [0], kind=kind)


def problems(task, fold):
    """For each attribute: its states, labels and groups outside the fold."""
    split, x = task.splits[fold], task.read_layer(0).astype(float)
    for y in task.labels.T:
        rows = np.setdiff1d(np.flatnonzero(np.isfinite(y)), split.test)
        yield x[rows], y[rows], split.groups[rows]


@pytest.mark.parametrize("width", [10, 200])
@pytest.mark.parametrize("penalty", [0.1, 300.0])
@pytest.mark.parametrize("kind", ["ridge", "logistic"])
def test_a_fit_equals_scikit_learns_at_the_same_penalty(monkeypatch, kind, penalty, width):
    monkeypatch.setattr(penalised, "PENALTIES", [penalty])
    task = awkward(kind, width=width)
    found = crossval.probe(task).predicted[0, 0]
    for split in task.splits[:2]:
        test = task.read_layer(0)[split.test].astype(float)
        for predicted, (x, y, _) in zip(found, problems(task, split.fold), strict=True):
            if kind == "ridge":
                expected = make_pipeline(StandardScaler(), Ridge(penalty)).fit(x, y).predict(test)
            else:
                model = LogisticRegression(C=1 / penalty, solver="newton-cholesky", tol=1e-12)
                expected = (
                    make_pipeline(StandardScaler(), model).fit(x, y).predict_proba(test)[:, 1]
                )
            np.testing.assert_allclose(predicted[split.test], expected, atol=2e-5)


@pytest.mark.parametrize("width", [10, 80])
@pytest.mark.parametrize("group_sizes", [None, [1, 3, 8]])
def test_ridge_takes_the_penalty_that_refitting_without_each_group_would(width, group_sizes):
    task = awkward("ridge", 60, width, group_sizes)
    found, split = crossval.probe(task).predicted[0, 0], task.splits[1]
    for predicted, (x, y, groups) in zip(found, problems(task, 1), strict=True):
        scaler = StandardScaler().fit(x)
        z, copies = scaler.transform(x), np.tile(y[:, None], len(PENALTIES))
        left_out = cross_val_predict(
            Ridge(np.array(PENALTIES)), z, copies, groups=groups, cv=LeaveOneGroupOut()
        )
        best = PENALTIES[np.square(left_out - copies).sum(0).argmin()]
        test = scaler.transform(task.read_layer(0)[split.test].astype(float))
        np.testing.assert_allclose(
            predicted[split.test], Ridge(best).fit(z, y).predict(test), atol=2e-5
        )


def test_with_large_groups_ridge_takes_the_penalty_that_suits_a_dev_part():
    task = awkward("ridge", 800, 60, [100])
    found, split = crossval.probe(task).predicted[0, 0], task.splits[1]
    for predicted, (x, y, groups) in zip(found, problems(task, 1), strict=True):
        dev = splits.dev_part(groups)
        assert dev.any() and not set(groups[dev]) & set(groups[~dev])
        models = [make_pipeline(StandardScaler(), Ridge(penalty)) for penalty in PENALTIES]
        best = max(models, key=lambda model: model.fit(x[~dev], y[~dev]).score(x[dev], y[dev]))
        expected = best.fit(x, y).predict(task.read_layer(0)[split.test].astype(float))
        np.testing.assert_allclose(predicted[split.test], expected, atol=2e-5)


def test_logistic_takes_the_penalty_of_an_inner_cross_validation_by_group():
    task = awkward("logistic", 200, 30, [4])
    found, split = crossval.probe(task).predicted[0, 0], task.splits[1]
    for predicted, (x, y, groups) in zip(found[::2], list(problems(task, 1))[::2], strict=True):
        scaler, inner = StandardScaler().fit(x), PredefinedSplit(splits.deal(groups, 5))
        z = scaler.transform(x)
        models = [
            LogisticRegression(C=1 / p, solver="newton-cholesky", tol=1e-9) for p in PENALTIES
        ]
        chances = [cross_val_predict(m, z, y, cv=inner, method="predict_proba") for m in models]
        best = models[np.argmin([log_loss(y, chance) for chance in chances])].fit(z, y)
        test = scaler.transform(task.read_layer(0)[split.test].astype(float))
        np.testing.assert_allclose(predicted[split.test], best.predict_proba(test)[:, 1], atol=2e-5)


@pytest.mark.parametrize("width", [10, 200])
@pytest.mark.parametrize("kind", ["ridge", "logistic"])
def test_scale_batch_and_test_rows_change_no_probe(kind, width):
    task = awkward(kind, width=width)
    whole, x, test = crossval.probe(task), task.read_layer(0), task.splits[1].test
    scaled = replace(task, read_layer=lambda layer: x * [0.01, 100][layer], layers=[0, 1])
    assert np.nanmax(np.abs(crossval.probe(scaled).pearson - whole.pearson)) < 0.001

    alone = crossval.probe(replace(task, labels=task.labels[:, 1:2])).predicted
    np.testing.assert_allclose(alone[:, :, 0], whole.predicted[:, :, 1], atol=1e-6)

    other_x, other_y = x.copy(), task.labels.copy()
    other_x[test[1:]] *= -3
    other_y[test] = 1 - other_y[test]
    changed = crossval.probe(replace(task, read_layer=lambda _: other_x, labels=other_y))
    np.testing.assert_allclose(
        changed.predicted[..., test[0]], whole.predicted[..., test[0]], atol=1e-4
    )


def test_a_class_with_one_row_gets_small_finite_chances():
    task = awkward("logistic")
    task.labels[:] = 0
    task.labels[task.splits[0].test[0]] = 1
    predicted = crossval.probe(task).predicted
    assert np.isnan(predicted[..., task.splits[0].test]).all()  # its training rows are all 0
    assert (
        0
        < predicted[..., task.splits[1].test].min()
        < predicted[..., task.splits[1].test].max()
        < 0.1
    )


@pytest.mark.parametrize("kind", KINDS)
def test_transfer_fails_between_categories_that_hold_the_label_elsewhere(kind):
    random = np.random.default_rng(0)
    categories = random.choice(np.array(["a", "b", "c", None]), 2400)
    x = random.normal(size=(2400, 4)) * 3
    y = (np.where(categories == "c", x[:, 1], x[:, 0]) > 0).astype(float)[:, None]
    parts = splits.cross_validation(list(map(str, range(2400))), 2)
    quick = Hyperparameters(epochs=5, learning_rate=0.05)
    task = Task(lambda _: x, [0], y, parts, [0], training=quick, kind=kind)
    found = {
        source + target: metrics.on_rows(metrics.pearson, predicted, y, rows).item()
        for source, predicted in transfer.predictions(task, categories)
        for target, rows in transfer.members(categories).items()
    }
    assert len(found) == 9
    own = ["aa", "ab", "ba", "bb", "cc"]
    assert (
        min(found[pair] for pair in own)
        > max(found[pair] for pair in found if pair not in own) + 0.2
    )


def test_metrics_equal_scipys_and_scikit_learns_with_ties_and_gaps():
    random = np.random.default_rng(0)
    labels = (random.random((90, 1)) < 0.3).astype(float)
    predicted = (labels.T + random.normal(size=(2, 1, 90))).round(1)
    labels[::7], fold = np.nan, np.arange(90) % 3
    rows = (fold == 1) & np.isfinite(labels[:, 0])
    x, y = predicted[1, 0, rows], labels[rows, 0]
    for metric, expected in {
        metrics.pearson: stats.pearsonr(x, y).statistic,
        metrics.spearman: stats.spearmanr(x, y).statistic,
        metrics.auroc: roc_auc_score(y, x),
    }.items():
        assert metrics.by_fold(metric, predicted, labels, fold, 3)[1, 0, 1] == pytest.approx(
            expected
        )
        assert np.isnan(metrics.by_fold(metric, predicted * np.nan, labels, fold, 3)).all()


def test_text_baselines_equal_scikit_learn():
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdeÉ"), random.integers(3, 7))) for _ in range(60)]
    chosen = random.integers(60, size=(200, 6))
    texts = [" ".join(words[word] for word in row) for row in chosen[:-1]] + [""]
    features = text_baselines.character_tfidf(texts)
    settings = {"analyzer": "char_wb", "ngram_range": (2, 5), "min_df": 2, "sublinear_tf": True}
    x = TfidfVectorizer(**settings).fit_transform(texts).toarray()
    np.testing.assert_allclose((features @ features.T).toarray(), x @ x.T, atol=1e-12)

    y = (chosen < 10).sum(1) + random.normal(size=200)
    parts = splits.cross_validation(list(map(str, range(200))), 2)
    task = Task(lambda _: features, [0], y[:, None], parts, [0], kind="ridge")
    found = crossval.probe(task, text_baselines.train).predicted[0, 0, 0]
    rows, test = parts[1].test, parts[0].test
    dev = splits.dev_part(parts[0].groups[rows])
    fits = [
        Ridge(penalty).fit(x[rows[~dev]], y[rows[~dev]]) for penalty in text_baselines.PENALTIES
    ]
    best = max(fits, key=lambda fit: fit.score(x[rows[dev]], y[rows[dev]]))
    np.testing.assert_allclose(found[test], best.fit(x[rows], y[rows]).predict(x[test]), atol=1e-3)


def test_bag_of_words_marks_the_commonest_words_of_each_text(monkeypatch):
    monkeypatch.setattr(text_baselines, "VOCABULARY", 2)
    found = text_baselines.bag_of_words(["B a, a!", "b c", "", "c b"]).toarray()
    assert found.tolist() == [[1, 0], [1, 1], [0, 0], [1, 1]]


def test_transfer_takes_the_largest_categories():
    categories = [None] * 9 + [f"c{number:03}" for number in [*range(500), 499, 400, 499]]
    kept = transfer.members(categories)
    assert list(kept) == [f"c{number:03}" for number in [*range(28), 400, 499]]
    assert np.flatnonzero(kept["c400"]).tolist() == [409, 510]
