"""Stops a cross-validation whose labels could be recalled from passages that the folds share.

Where requests are crossed with wordings, the texts cannot tell by which of the two to group. The
labels can: they follow the passages that were left apart, or they don't.

Shapes: R prompts, A labels of each.
"""

import numpy as np
import polars as pl

from aligned_probing.base.errors import UserError
from aligned_probing.probing import near_copies

PASSAGE = 6  # words; shorter ones recur by chance, and tell a label by their meaning
FEWEST, SHARE = 40, 0.1  # of the prompts that must share passages, for that to move a result
# r of the labels with those of the prompts that share their passages. A passage's mere meaning gave
# up to 0.56 in public sets of scored texts, and labels that go by a request give about 1.
RECALLED = 0.7


def require_none(prompts: pl.DataFrame, labels: np.ndarray, named: bool) -> None:
    """`prompts` is as `near_copies.grouped` gives it, and `labels` is (R, A) with NaN for none.

    Groups that the user has `named` are doubted only where near-copies lie across them.
    """
    if "family" in prompts:
        held = prompts.select(passage="family").with_row_index("row")
    elif named or len(prompts) < FEWEST:
        return
    else:
        held = _passages(prompts)
    units = prompts.get_column("group", default=prompts["prompt_id"]).rank("dense")
    held = held.with_columns(unit=pl.lit(units).gather(pl.col("row")))
    held = held.filter(pl.col("unit").n_unique().over("passage") > 1)
    fewest, label, own = max(FEWEST, SHARE * len(prompts)), pl.col("label"), ("passage", "unit")
    elsewhere = (label.sum().over("passage") - label.sum().over(own)) / (
        pl.len().over("passage") - pl.len().over(own)
    )
    for column in labels.T if held["row"].n_unique() >= fewest else ():
        found = (
            held.with_columns(label=column[held["row"].to_numpy()])
            .filter(label.is_finite())
            .with_columns(guess=elsewhere)
            .filter(pl.col("guess").is_finite())
            .group_by("row")
            .agg(pl.mean("label", "guess"))
        )
        r = found.select(pl.corr("label", "guess").fill_nan(0)).item()
        if len(found) >= fewest and r >= RECALLED:
            raise UserError(
                f"{len(found):,} of {len(prompts):,} prompts share whole passages with prompts of "
                f"other groups, and their labels follow those passages (r = {r:.2f}), so a probe "
                "could just recall them. Name the column that ties such prompts together as "
                "prompts.group (in Python, `groups`); or, to allow that recall, set "
                "group_near_copies to false (in the config, under probing)."
            )


def _passages(prompts: pl.DataFrame) -> pl.DataFrame:
    """Each `row` with each `passage` that it holds outside any template, if others hold it too."""
    batches, holders = near_copies.counted(near_copies.whole_texts(prompts))
    parts = []
    for words in batches:
        level = near_copies.commonness(words, holders)["len"].to_numpy()
        fits = (level > 1) & (level <= near_copies.LARGEST_SHARE * len(prompts))
        starts = np.arange(max(0, len(level) - PASSAGE + 1))
        whole, passage = np.ones(len(starts), bool), np.zeros(len(starts), np.uint64)
        for places in (starts + step for step in range(PASSAGE)):
            whole &= fits[places] & (words.row[places] == words.row[starts])
            passage = near_copies.mixed(passage, words.code[places].astype(np.uint64))
        parts.append(pl.DataFrame({"row": words.row[starts][whole], "passage": passage[whole]}))
    return pl.concat(part.unique() for part in parts)
