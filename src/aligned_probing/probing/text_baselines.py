"""What can be read from a text with no model: its words, its characters, its length.

The features are made from all texts, and see no label. Shapes: R texts.
"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr

from aligned_probing.probing import penalised, splits
from aligned_probing.probing.task import Task, Trained

VOCABULARY = 4096
# A label that is like any of so many beats them all by chance in under 5% of studies.
LETTERS = 20
NGRAM_SIZES = range(2, 6)
# These features are small. Stronger penalties would leave predictions that differ only by rounding.
PENALTIES = [penalty for penalty in penalised.PENALTIES if penalty <= 1000]


def bag_of_words(texts: Sequence[str]) -> sparse.csr_array:
    """Which of the commonest words each text holds, (R, words)."""
    held = _counts(texts, lambda text: sorted(set(re.findall(r"\w+", text))))
    return held[:, np.argsort(-held.sum(0), kind="stable")[:VOCABULARY]]


def character_tfidf(texts: Sequence[str]) -> sparse.csr_array:
    """TF-IDF of the runs of characters within words that two or more texts hold, (R, runs)."""
    counts = _counts(texts, _character_ngrams)
    holders = (counts > 0).sum(0)
    features, holders = counts[:, holders > 1], holders[holders > 1]
    rarity = 1 + np.log((1 + len(texts)) / (1 + holders))
    features.data = (1 + np.log(features.data)) * rarity[features.indices]
    lengths = np.sqrt(features.power(2).sum(1))
    features.data /= np.repeat(lengths, np.diff(features.indptr))
    return features


def lengths(texts: Sequence[str]) -> np.ndarray:
    """The numbers of words and characters, with their logarithms and inverses, (R, 6).

    A mean over tokens weighs each by one over the length, so states often carry that inverse.
    """
    counts = 1.0 + np.array([(len(text.split()), len(text)) for text in texts]).reshape(-1, 2)
    return np.hstack([counts, np.log(counts), 1 / counts])


def letter_shares(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Each text's share of each of the commonest letters or digits, of whatever script, (R,)."""
    lower = [text.lower() for text in texts]
    counts = Counter("".join(lower))
    common = [letter for letter, _ in counts.most_common() if letter.isalnum()][:LETTERS]
    sizes = np.array(list(map(len, lower))).clip(1)
    # Texts with no letter at all get a label that does not vary, and so no probe.
    return {c: np.array([text.count(c) for text in lower]) / sizes for c in common or "e"}


def _character_ngrams(text: str) -> Iterator[str]:
    for word in (f" {word} " for word in text.split()):
        for size in NGRAM_SIZES:
            yield from (word[start : start + size] for start in range(len(word) - size + 1))


def _counts(texts: Sequence[str], terms: Callable[[str], Iterable[str]]) -> sparse.csr_array:
    column_of: dict[str, int] = {}
    counts, columns, ends = array("d"), array("i"), [0]
    for text in texts:
        found = Counter(terms(text.lower()))
        counts.extend(found.values())
        columns.extend(column_of.setdefault(term, len(column_of)) for term in found)
        ends.append(len(columns))
    return sparse.csr_array((counts, columns, ends), (len(texts), len(column_of)))


def train(task: Task) -> Iterator[Trained]:
    """Ridge for one layer of sparse features, which are too many to decompose.

    They share a unit, so they are not standardised. The penalty is chosen on a dev part.
    """
    features = sparse.csr_array(task.read_layer(0))
    for split in task.splits:
        weights = np.full((task.labels.shape[1], features.shape[1] + 1), np.nan)
        for rows, columns, groups in penalised.problems(task.labels, split):
            x, dev = features[rows], splits.dev_part(groups)
            for column in columns:
                y = task.labels[rows, column]
                weights[column] = _ridge(x, y, _best_penalty(x[~dev], y[~dev], x[dev], y[dev]))
        outputs = (features[split.test] @ weights[:, :-1].T + weights[:, -1]).T
        yield Trained(0, slice(0, 1), split, weights[None], outputs[None])


def _best_penalty(
    x: sparse.csr_array, y: np.ndarray, dev_x: sparse.csr_array, dev_y: np.ndarray
) -> float:
    """Weak penalties take the most steps to solve, so the search stops once they do worse."""
    errors: list[float] = []
    for penalty in PENALTIES:
        weights = _ridge(x, y, penalty, tolerance=1e-3)
        errors.append(np.square(dev_x @ weights[:-1] + weights[-1] - dev_y).sum())
        if len(errors) - np.argmin(errors) > penalised.PATIENCE:
            break
    return PENALTIES[np.argmin(errors)]


def _ridge(
    x: sparse.csr_array, y: np.ndarray, penalty: float, tolerance: float = 1e-6
) -> np.ndarray:
    """The weights, with the bias last."""
    centre, transposed = x.T @ np.full(len(y), 1 / len(y)), x.T
    centred = LinearOperator(
        x.shape,
        matvec=lambda v: x @ v - centre @ v,
        rmatvec=lambda v: transposed @ v - centre * v.sum(),
        dtype=float,
    )
    slopes = lsqr(centred, y - y.mean(), penalty**0.5, tolerance, tolerance)[0]
    return np.append(slopes, y.mean() - centre @ slopes)
