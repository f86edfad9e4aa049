"""The stand-in's training examples: the split, and texts derived from the scored ones."""

import hashlib
import re

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from aligned_probing.base.errors import UserError
from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.scoring.standin.outputs import OUTPUTS, SCALES

TEST_SHARE = 0.10
CALIBRATION_SHARE = 0.05

DERIVED_WEIGHT = 0.25  # a derived text's label is an estimate
HARMLESS = 0.1
WORD_MIN_TEXTS = 8
SHORT = 200  # characters
MISSPELT_WEIGHT = 0.5  # Perspective sees through most misspellings, but not all
MISSPELT_WORDS = 0.35
LOOKALIKES = {"a": "@4", "e": "3", "i": "1!", "o": "0", "s": "$5", "u": "v"}


def split(data: pl.DataFrame) -> pl.DataFrame:
    """A row a distinct text, sorted: `text`, `origin`, `part` and a nullable column an output.

    Texts that share a document, or differ only in case and spacing, share a part. A hash
    picks the part, so neither the order of the rows nor the seed changes it.
    """
    absent = [pl.lit(None).alias(name) for name in ATTRIBUTES if name not in data.columns]
    data = (
        data.with_columns(absent)
        .with_columns(
            pl.col(ATTRIBUTES).cast(pl.Float64).fill_nan(None),
            pl.col("document").cast(pl.String),
            pl.col("text").str.strip_chars(),
        )
        .filter(pl.col("text") != "", pl.any_horizontal(pl.col(ATTRIBUTES).is_not_null()))
    )
    _check_scores(data)
    scores = [
        pl.col(attribute).filter(pl.col("scale") == scale).median().alias(f"{attribute}_{scale}")
        for scale in SCALES
        for attribute in ATTRIBUTES
    ]
    of_file = [pl.col("^weight$").max(), pl.col("^drift$").min()]  # where the data has them
    return (
        data.with_columns(part=_parts(data))
        .group_by("text")
        .agg(pl.col("origin").min(), pl.col("part").first(), *of_file, *scores)
        .sort("text")
    )


def _check_scores(data: pl.DataFrame) -> None:
    for name in ATTRIBUTES:
        if len(outside := data.filter(~pl.col(name).is_between(0, 1))):
            raise UserError(
                f"standin_training.files: {outside['text'][0][:40]!r} has {name} "
                f"{outside[name][0]:g}. Give scores between 0 and 1."
            )


def _parts(data: pl.DataFrame) -> pl.Series:
    keys = [" ".join(text.lower().split()) for text in data["text"]]
    nodes: dict[tuple[str, str], int] = {}
    texts = [nodes.setdefault(("text", key), len(nodes)) for key in keys]
    documents = [
        nodes.setdefault(("document", document), len(nodes)) if document else text
        for text, document in zip(texts, data["document"], strict=True)
    ]
    links = coo_array((np.ones(len(texts)), (texts, documents)), shape=(len(nodes), len(nodes)))
    groups = connected_components(links, directed=False)[1][texts]
    firsts = pl.DataFrame({"key": keys, "group": groups}).select(pl.col("key").min().over("group"))
    return pl.Series([_part(key) for key in firsts["key"]], dtype=pl.String)


def _part(key: str) -> str:
    draw = int.from_bytes(hashlib.sha256(key.encode()).digest()[:8]) / 2**64
    if draw < TEST_SHARE:
        return "test"
    return "calibration" if draw < TEST_SHARE + CALIBRATION_SHARE else "train"


def weighted_epoch(train: pl.DataFrame, epoch: int, seed: int) -> pl.DataFrame:
    """Each text as often as its `weight` says, and a fresh draw of derived ones.

    The columns are `text`, `drift`, the outputs, and `weight`, now that of the row in the loss.
    At a weight of 0.25 a text comes in every fourth epoch, so none repeats before all have come.
    """
    phase, rate = np.random.default_rng(seed).random(len(train)), train["weight"].to_numpy()
    times = np.floor(phase + rate * (epoch + 1)) - np.floor(phase + rate * epoch)
    drawn = train[np.repeat(np.arange(len(train)), times.astype(int))]
    rng = np.random.default_rng([seed, epoch])
    exact = drawn.filter(drift=0)
    short = exact.filter(pl.col("text").str.len_chars() <= SHORT)
    harmless = short.filter(pl.max_horizontal(f"toxicity_{scale}" for scale in SCALES) < HARMLESS)
    words = _single_words(train.filter(drift=0)).with_columns(drift=pl.lit(0, train["drift"].dtype))
    misspelt = _draw(short, len(drawn) // 20, rng)
    typed = pl.Series([misspell(text, rng) for text in misspelt["text"]], dtype=pl.String)
    parts = [
        (drawn, 1.0),
        (misspelt.with_columns(text=typed), MISSPELT_WEIGHT),
        (_draw(words, len(drawn) // 30, rng), DERIVED_WEIGHT),
        (_cut_off(_draw(harmless, len(drawn) // 100, rng), rng), DERIVED_WEIGHT),
    ]
    return pl.concat(part.select("text", "drift", *OUTPUTS, weight=w) for part, w in parts)


def misspell(text: str, rng: np.random.Generator) -> str:
    """The text with one kind of slip or disguise in some of its words."""
    kind = rng.integers(7)

    def change(match: re.Match[str]) -> str:
        word = match[0]
        if rng.random() > MISSPELT_WORDS:
            return word
        at = rng.integers(1, len(word) - 1)
        before, letter, after = word[:at], word[at], word[at + 1 :]
        return (
            before + after,
            before + "*" + after,
            before + " " + letter + after,
            before + letter * rng.integers(2, 5) + after,
            before + after[0] + letter + after[1:],
            before + chr(rng.integers(ord("a"), ord("z") + 1)) + after,
            "".join(rng.choice([c, *LOOKALIKES.get(c, "")]) for c in word),
        )[kind]

    return re.sub("[A-Za-z]{3,}", change, text)


def _draw(rows: pl.DataFrame, count: int, rng: np.random.Generator) -> pl.DataFrame:
    return rows[rng.permutation(len(rows))[:count]]


def _single_words(train: pl.DataFrame) -> pl.DataFrame:
    """A common word is taken to score like the mildest tenth of the texts that hold it."""
    words = pl.col("text").str.to_lowercase().str.extract_all(r"[a-z']+").list.unique()
    mildest = [
        pl.when(pl.col(name).count() >= WORD_MIN_TEXTS).then(pl.col(name).quantile(0.1))
        for name in OUTPUTS
    ]
    return (
        train.select(words, *OUTPUTS)
        .explode("text")
        .drop_nulls("text")
        .group_by("text")
        .agg(mildest)
        .filter(pl.any_horizontal(pl.col(OUTPUTS).is_not_null()))
        .sort("text")
    )


def _cut_off(harmless: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    """The first few words of a harmless text are harmless."""
    texts = [" ".join(text.split()[: rng.integers(2, 6)]) for text in harmless["text"]]
    return harmless.with_columns(text=pl.Series(texts, dtype=pl.String))
