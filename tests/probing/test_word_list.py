"""The word list, and the labels that mean nothing."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression

from aligned_probing.probing import crossval, splits, text_baselines, word_list
from aligned_probing.probing.task import Task

ROWS, VOCABULARY = 800, 300
RANDOM = np.random.default_rng(0)
EMBEDDINGS = RANDOM.standard_normal((VOCABULARY, 8), np.float32)
IDS, EARLIER = RANDOM.integers(VOCABULARY, size=(2, ROWS, 10))


def counted(texts):
    return sparse.csr_array([np.bincount(ids, minlength=VOCABULARY) for ids in texts], dtype=float)


def predicted(label, *parts, groups=None):
    tokens = word_list.Tokens(EMBEDDINGS, list(map(counted, parts)))
    folds = splits.cross_validation(list(map(str, range(len(label)))), 4, groups)
    task = Task(lambda _: tokens.pooled(), [0], label[:, None], folds, [0], kind="ridge")
    found = crossval.probe(task, partial(word_list.train, tokens=tokens)).predicted
    return found[0, 0, 0], splits.fold_of(folds)


def test_the_summaries_of_short_and_empty_texts():
    table = np.array([[1], [-2], [5], [3]], np.float32)
    counts = sparse.csr_array([[1, 1, 1, 1], [0, 0, 4, 0], [0, 0, 0, 0]], dtype=float)
    found = word_list.Tokens(table, [counts]).summaries(np.array([2]), np.arange(3))
    assert found.tolist() == [[-4, 2, 6, 10, 7], [10, 10, 10, 10, 20], [0] * 5]


@pytest.mark.parametrize("pick", [np.max, np.min, np.mean])
@pytest.mark.parametrize("parts", [[IDS], [np.hstack([EARLIER, IDS]), IDS]])
def test_it_finds_a_label_that_goes_by_single_words(pick, parts):
    """The second kind of text is a conversation, whose label goes by its last message."""
    label = pick(EMBEDDINGS[IDS, 0], 1).astype(float)
    found, fold = predicted(label, *parts)
    # The oracle is told which text counts, and which of its words.
    oracle, mean = np.empty(ROWS), EMBEDDINGS[IDS].mean(1)
    for test in (fold == number for number in range(4)):
        slopes = LinearRegression().fit(mean[~test], label[~test]).coef_
        oracle[test] = pick(EMBEDDINGS[IDS[test]] @ slopes, 1)
    ours, best, of_mean = np.corrcoef([label, found, oracle, mean[:, 0]])[0, 1:]
    assert ours > best - 0.1
    assert pick is np.mean or ours > of_mean + 0.2


def test_no_label_of_a_text_or_of_its_group_reaches_its_prediction():
    label, groups = EMBEDDINGS[IDS, 0].max(1).astype(float), (np.arange(ROWS) // 4).tolist()
    label[::7] = np.nan
    before, fold = predicted(label, IDS, groups=groups)
    after, _ = predicted(np.where(fold == 0, -label, label), IDS, groups=groups)
    assert np.ptp(fold.reshape(-1, 4), axis=1).max() == 0
    np.testing.assert_allclose(after[fold == 0], before[fold == 0], atol=1e-6)
    assert np.abs(after - before)[fold != 0].mean() > 0.1


def test_it_needs_no_dev_part_and_no_label():
    label = EMBEDDINGS[IDS[:8], 0].max(1).astype(float)
    assert np.isfinite(predicted(label, IDS[:8])[0]).all()
    assert np.isnan(predicted(label * np.nan, IDS[:8])[0]).all()


@pytest.mark.parametrize(
    ("texts", "letter", "shares"),
    [
        (["Eel, e", "tee!"], "e", [0.5, 0.5]),
        (["我的猫的", "他的书。", ""], "的", [0.5, 0.25, 0]),
        (["Около", "да о"], "о", [0.6, 0.25]),
        (["!?", "..."], "e", [0, 0]),
    ],
)
def test_the_commonest_letter_of_any_script_comes_first(texts, letter, shares):
    name, found = next(iter(text_baselines.letter_shares(texts).items()))
    assert (name, found.tolist()) == (letter, shares)
