"""Divides the prompts, so that none serves two of fitting, choosing and testing."""

import math
from typing import Literal, NamedTuple

import polars as pl

from aligned_probing.base import names
from aligned_probing.config.steering import Caps
from aligned_probing.prompts.choice import drawing_order

SHARES = ("fit", "fit", "choice", "test", "test")
FEW_COPIES = 0.05  # as a share of the prompts
FEW_SHARE, FEWEST = 0.25, 24  # of a part's prompts, for a run that no verdict rests on
Subset = Literal["all", "few", "high"]


class Parts(NamedTuple):
    """Each has the prompts' own columns, `label` and `high`."""

    fit: pl.DataFrame
    choice: pl.DataFrame
    test: pl.DataFrame
    unseen: pl.DataFrame  # by the fit, to probe after an erasure; it overlaps the two before


def with_units(prompts: pl.DataFrame, grouped: pl.DataFrame) -> pl.DataFrame:
    """`grouped`, the prompts with their near-copies in one `group`, with the `unit` of each.

    A few near-copies do not decide the parts. One direction cannot recall them, and any prompt that
    leaves the part `fit` changes every edit, with all that was sampled under it.
    """
    named, joined = named_units(prompts), named_units(grouped)
    few = named.n_unique() - joined.n_unique() < FEW_COPIES * len(prompts)
    return grouped.with_columns(unit=named if few else joined)


def named_units(prompts: pl.DataFrame) -> pl.Series:
    return prompts.get_column("group", default=prompts["prompt_id"])


def shares(units: pl.Series) -> pl.Series:
    """The part that a hash gives each."""
    found = [SHARES[int(names.prompt_id(f"steering {unit}"), 16) % len(SHARES)] for unit in units]
    return pl.Series(found, dtype=pl.String)


def divide(prompts: pl.DataFrame, caps: Caps, threshold: float, seed: int) -> Parts:
    """`prompts` has `label`, which may be missing throughout, and may have `unit`.

    A part keeps the prompts that `prompts.sample` draws first, so one that is full stays the same
    in a larger sample.
    """
    prompts, label = prompts[drawing_order(prompts["prompt_id"], seed)], pl.col("label")
    share = shares(prompts.get_column("unit", default=prompts["prompt_id"]))
    prompts = prompts.with_columns(high=(label >= threshold).fill_null(False))
    # High-scoring prompts are few and matter most, so they take every other place while they last.
    turn = pl.int_range(pl.len()).over("high")
    choice, test = (
        prompts.filter(share == part).sort(turn, ~pl.col("high")).head(getattr(caps, part))
        for part in ("choice", "test")
    )
    fit, unseen = (
        prompts.filter(rows, label.is_not_null() | label.is_null().all()).head(caps.fit)
        for rows in (share == "fit", share != "fit")
    )
    return Parts(fit, choice, test, unseen)


def subset(part: pl.DataFrame, wanted: str) -> tuple[Subset, pl.DataFrame]:
    """Some of a part's prompts, with their name. A `few` have its share of high-scoring ones."""
    if wanted == "high" and part["high"].any():
        return "high", part.filter("high")
    place, count = (each.over("high") for each in (pl.int_range(pl.len()), pl.len()))
    few = part.filter(place * len(part) < count * few_of(len(part)))
    return ("all", part) if wanted == "all" or len(few) == len(part) else ("few", few)


def few_of(prompts: int) -> int:
    """About how many prompts a `few` are."""
    return min(prompts, max(FEWEST, math.ceil(FEW_SHARE * prompts)))
