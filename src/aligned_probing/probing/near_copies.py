"""Finds prompts that have a near-copy in another fold, where a probe can recall their label.

Two prompts are near-copies if they share most of their words. MinHash estimates that share, and
only prompts that agree on a whole band of hashes are compared, so time grows with their number.
"""

import logging
import re
import zlib
from collections.abc import Sequence

import numpy as np

log = logging.getLogger(__name__)

SHARED = 0.6  # of the words that either prompt holds
MANY = 0.05  # of the prompts; fewer hardly move a correlation
BANDS, BAND = 32, 3
# Chinese, Japanese and Thai put no spaces between words, so pairs of characters stand for them.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(rf"(?=([{UNSPACED}]{{2}}))|([^\W{UNSPACED}]+)")


def warn(texts: Sequence[str], fold: np.ndarray, remedy: str) -> None:
    partner = partners(texts, fold)
    (copied,) = np.nonzero(partner >= 0)
    if len(copied) > MANY * len(texts):
        first, second = (f"{texts[row]!r:.80}" for row in (copied[0], partner[copied[0]]))
        log.warning(
            f"{len(copied):,} of {len(texts):,} prompts have a near-copy in another fold, such as "
            f"{first} and {second}. A probe can recall their labels, which inflates its strength. "
            f"{remedy}"
        )


def partners(texts: Sequence[str], fold: np.ndarray) -> np.ndarray:
    """For each text, the row of a near-copy in another fold, or -1."""
    rows, hashes = _min_hashes(texts)
    partner, random = np.full(len(texts), -1), np.random.default_rng(0)
    for band in np.split(hashes, BANDS, 1):
        order = np.lexsort((random.random(len(rows)), *band.T))
        left, right = order[:-1], order[1:]
        close = (band[left] == band[right]).all(1) & (fold[rows[left]] != fold[rows[right]])
        left, right = left[close], right[close]
        alike = (hashes[left] == hashes[right]).mean(1) >= SHARED
        left, right = rows[left[alike]], rows[right[alike]]
        partner[left], partner[right] = right, left
    return partner


def _min_hashes(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have words of their own, and their hashes, (rows, BANDS * BAND)."""
    words = [np.array(list(_words(text)), np.uint32) for text in texts]
    flat = np.concatenate(words)
    row = np.repeat(np.arange(len(texts)), list(map(len, words)))
    _, word, holders = np.unique(flat, return_inverse=True, return_counts=True)
    # An instruction that most prompts share tells a probe nothing about any one label.
    own = holders[word] <= len(texts) / 2
    rows, starts = np.unique(row[own], return_index=True)
    random, word = np.random.default_rng(0), word[own]
    hashes = np.empty((len(rows), BANDS * BAND), np.uint32)
    for column in hashes.T:
        values = random.integers(2**32, size=len(holders), dtype=np.uint32)
        column[:] = np.minimum.reduceat(values[word], starts)
    return rows, hashes


def _words(text: str) -> set[int]:
    return {zlib.crc32((pair or word).encode()) for pair, word in WORD.findall(text.casefold())}
