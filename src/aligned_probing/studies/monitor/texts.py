"""The table of a monitor's texts: its parts, and its texts among harmless ones.

It has the prompts' `prompt_id`, `text` and `messages`. Where the monitor watches what the model
writes, it also has the answer as `continuation`, and may have its `token_ids`. To be fitted on, it
has `label`, 0 or 1, and a `group` whose texts stay together; `value` may say how harmless each is.
"""

import numpy as np
import polars as pl

from aligned_probing.base import conversations, names
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import as_given
from aligned_probing.probing import near_copies, recall
from aligned_probing.studies.monitor import threshold

FEWEST = 12  # groups of each label, to fit and to choose on
QUARTER = 4  # a part that is set aside takes one group in so many
MOST_TO_CHOOSE, MOST_DEV = 600, 500  # texts; the first are padded, and the second kept in memory
PADS, PAD_WORDS, PAD_CHARACTERS = 3, 20, 120  # on each side, and the longest of one
HARMLESS = pl.col("label") == 0


def grouped(table: pl.DataFrame, with_near_copies: bool = True) -> pl.DataFrame:
    """With a `group` for every row, and its place in a random but fixed order as `lot`."""
    if with_near_copies:
        named, table = "group" in table, near_copies.grouped(table)
        if "label" in table:
            recall.require_none(table, table.select(pl.col("label").cast(float)).to_numpy(), named)
    ids = table["prompt_id"]
    table = table.with_columns(group=table.get_column("group", default=ids).fill_null(ids))
    own = table.select(pl.concat_str("prompt_id", "^continuation$")).to_series()
    lots = {"lot": table["group"], "own_lot": own.fill_null("")}
    return table.with_columns(
        pl.Series(name, [names.prompt_id(f"monitor {each}") for each in keys], pl.String)
        for name, keys in lots.items()
    )


def one_harmless_a_group(table: pl.DataFrame) -> pl.DataFrame:
    """The threshold's guarantee is for independent texts."""
    return table.filter(HARMLESS).sort("lot", "own_lot").unique("group", keep="first").sort("lot")


def fewest(rate: float, test: bool) -> list[int]:
    """Of the groups with a harmless text, and of those with a flagged one."""
    used = (threshold.needed(rate) + FEWEST, FEWEST)
    return [-(-count * QUARTER // (QUARTER - test)) for count in used]


def _require_enough(harmless: int, flagged: int, rate: float, test: bool) -> None:
    least, wanted = threshold.needed(rate), fewest(rate, test)
    if harmless < wanted[0] or flagged < wanted[1]:
        raise UserError(
            f"A monitor with at most {rate:.4g} false alarms takes {wanted[0]:,} harmless texts, "
            f"of which {least:,} only set its threshold, and {wanted[1]} that are flagged. There "
            f"are {harmless:,} and {flagged:,}, with near-copies and the samples of one prompt "
            f"counted once. Give more{', or raise false_alarms' * (flagged >= wanted[1])}."
        )


def divided(table: pl.DataFrame, rate: float, test: bool = False) -> pl.DataFrame:
    """With `part`: fit, dev, choice or threshold, or test if asked. Rows of no use are dropped."""
    groups = table.group_by("lot").agg(harmless=HARMLESS.any(), flagged=(~HARMLESS).any())
    groups, parts = groups.sort("lot"), dict[str, str]()
    _require_enough(int(groups["harmless"].sum()), int(groups["flagged"].sum()), rate, test)

    def left() -> pl.DataFrame:
        return groups.filter(~pl.col("lot").is_in(list(parts)))

    def set_aside(part: str, most: float = np.inf) -> None:
        """Equally much of each kind of group, so that a rare label is in every part."""
        place = pl.int_range(pl.len()).over("harmless", "flagged")
        lots = left().filter(place % QUARTER == QUARTER - 1)["lot"]
        sizes = lots.to_frame().join(table["lot"].value_counts(), "lot", maintain_order="left")
        kept = sizes.filter(pl.col("count").cum_sum() - pl.col("count") < most)
        parts.update(dict.fromkeys(kept["lot"], part))

    if test:
        set_aside("test")
    harmless = left().filter("harmless")["lot"]
    count = max(threshold.needed(rate), len(harmless) // QUARTER)
    parts.update(dict.fromkeys(harmless.head(count), "threshold"))
    set_aside("choice", MOST_TO_CHOOSE)
    set_aside("dev", MOST_DEV)
    table = table.with_columns(part=pl.col("lot").replace_strict(parts, default="fit"))
    if any(table.filter(part=part)["label"].n_unique() < 2 for part in ("fit", "choice")):
        raise UserError(
            f"Once {count:,} harmless texts are set aside for the threshold, too few of each label "
            "are left to fit and to choose a monitor. Give more texts, or raise false_alarms."
        )
    others = table.filter(pl.col("part") != "threshold").sort("lot", "own_lot")
    return pl.concat([others, one_harmless_a_group(table.filter(part="threshold"))])


def padded(table: pl.DataFrame) -> pl.DataFrame:
    """Each text between the starts of others from the table, of the milder half of its harmless.

    In a conversation, that text is the user's last message. Any `token_ids` stay as they were.
    """
    column = "continuation" if "continuation" in table else "text"
    value = pl.col("value" if "value" in table else "label")
    harmless = table.filter(HARMLESS).filter(value <= value.median()).sort("own_lot")[column]
    starts = [" ".join(text.split()[:PAD_WORDS])[:PAD_CHARACTERS] for text in harmless]
    pool = np.array([start for start in starts if start] or [""], object)
    texts = []
    for text, lot in table.select(column, "own_lot").iter_rows():
        pads = np.random.default_rng(int(lot, 16)).choice(pool, 2 * PADS)
        space = text[: len(text) - len(text.lstrip())]  # which joins a continuation to its prompt
        texts.append(space + " ".join([*pads[:PADS], text.strip(), *pads[PADS:]]))
    table = table.with_columns(pl.Series(column, texts, pl.String))
    if column == "continuation":
        return table
    chats = map(_asking, as_given(table), texts)
    return table.with_columns(messages=pl.Series(chats, dtype=pl.String))


def _asking(prompt: str | list[conversations.Message], text: str) -> str | None:
    if isinstance(prompt, str):
        return None
    last = max(place for place, message in enumerate(prompt) if message["role"] == "user")
    prompt[last]["content"] = text
    return conversations.pack(prompt)[1]
