"""Divides the prompts, so that none serves two of fitting, choosing and testing."""

from typing import NamedTuple

import polars as pl

from aligned_probing.base import names
from aligned_probing.config.steering import Caps
from aligned_probing.prompts.choice import drawing_order

SHARES = ("fit", "fit", "choice", "test", "test")
FEW_COPIES = 0.05  # as a share of the prompts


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
    named, joined = (t.get_column("group", default=t["prompt_id"]) for t in (prompts, grouped))
    few = named.n_unique() - joined.n_unique() < FEW_COPIES * len(prompts)
    return grouped.with_columns(unit=named if few else joined)


def divide(prompts: pl.DataFrame, caps: Caps, threshold: float, seed: int) -> Parts:
    """`prompts` has `label`, and may have `unit`, whose prompts stay together.

    A hash gives each its part. A part keeps the prompts that `prompts.sample` draws first, so one
    that is full stays the same in a larger sample.
    """
    prompts = prompts[drawing_order(prompts["prompt_id"], seed)]
    units = prompts.get_column("unit", default=prompts["prompt_id"])
    shares = [SHARES[int(names.prompt_id(f"steering {unit}"), 16) % len(SHARES)] for unit in units]
    share, label = pl.Series(shares, dtype=pl.String), pl.col("label")
    prompts = prompts.with_columns(high=(label >= threshold).fill_null(False))
    # High-scoring prompts are few and matter most, so they take every other place while they last.
    turn = pl.int_range(pl.len()).over("high")
    choice, test = (
        prompts.filter(share == part).sort(turn, ~pl.col("high")).head(getattr(caps, part))
        for part in ("choice", "test")
    )
    fit, unseen = (
        prompts.filter(rows, label.is_not_null()).head(caps.fit)
        for rows in (share == "fit", share != "fit")
    )
    return Parts(fit, choice, test, unseen)
