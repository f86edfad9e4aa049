"""A linear model of hashed n-grams, which a file of weights may hold as its model of spelling."""

import zlib
from collections.abc import Mapping
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

BUCKETS = 2**15
WINDOW = 128  # tokens, for the encoder that is blended with it


def scores(arrays: Mapping[str, np.ndarray], encoder: np.ndarray, texts: list[str]) -> np.ndarray:
    """(texts, outputs) scores, from the encoder's logits of that shape and the texts' n-grams."""
    slope, intercept = arrays["calibration"]
    return expit(encoder * slope + _features(texts) @ arrays["ngrams"].astype("f4") + intercept)


def _features(texts: list[str]) -> csr_array:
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
