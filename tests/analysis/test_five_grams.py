from collections import Counter

import numpy as np
import polars as pl

from aligned_probing.paper.summaries.stock_phrases import five_gram_ranks


def test_ranks_equal_a_plain_count():
    random = np.random.default_rng(0)
    texts = [
        " \n".join(random.choice(["a", "A", "b", "c."], random.integers(12))) for _ in range(300)
    ]
    split = [text.lower().split() for text in texts]
    held = [{" ".join(words[n : n + 5]) for n in range(len(words) - 4)} for words in split]
    counts = Counter(gram for grams in held for gram in grams)
    top = sorted(counts, key=lambda gram: (-counts[gram], gram))[:20]
    expected = [
        min((top.index(g) + 1 for g in grams if g in top), default=np.inf) for grams in held
    ]
    assert list(five_gram_ranks(pl.Series(texts), 20)) == expected


def test_a_five_gram_needs_two_texts_and_lies_within_each():
    texts = ["a b c", "d e", "", "a b c", "d e", "x x x x x x x"]
    assert np.isinf(five_gram_ranks(pl.Series(texts), 10)).all()
