"""A linear model of hashed n-grams, which sees the spelling and case that the encoder loses."""

import zlib
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

BUCKETS = 2**15
PENALTY = 0.03
ITERATIONS = 60


def features(texts: list[str]) -> csr_array:
    """(texts, BUCKETS). Bucket 0 is in every text, and carries the intercept."""
    rows = [np.fromiter({0}.union(*map(_buckets, text.split())), dtype=np.int32) for text in texts]
    counts = np.array([len(row) for row in rows])
    values = np.repeat(counts**-0.5, counts).astype(np.float32)
    starts = np.concatenate([[0], counts.cumsum()])
    return csr_array((values, np.concatenate(rows), starts), shape=(len(texts), BUCKETS))


@lru_cache(maxsize=100_000)
def _buckets(word: str) -> tuple[int, ...]:
    marked = f" {word.lower()} "
    grams = [marked[i : i + size] for size in (3, 4, 5) for i in range(len(marked) - size + 1)]
    return tuple(zlib.crc32(gram.encode()) % BUCKETS for gram in [f"={word}", *grams])


def fit(texts: list[str], scores: np.ndarray) -> np.ndarray:
    """(BUCKETS, outputs) weights of a logistic regression on (texts, outputs) soft scores."""
    from scipy.optimize import minimize
    from scipy.special import expit

    inputs = features(texts)
    known, targets = ~np.isnan(scores), np.nan_to_num(scores)

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(BUCKETS, -1)
        logits = inputs @ weights
        value = ((np.logaddexp(0, logits) - targets * logits) * known).sum()
        gradient = inputs.T @ ((expit(logits) - targets) * known)
        return value + PENALTY / 2 * flat @ flat, gradient.ravel() + PENALTY * flat

    start = np.zeros(BUCKETS * scores.shape[1])
    result = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    return result.x.reshape(BUCKETS, -1)
