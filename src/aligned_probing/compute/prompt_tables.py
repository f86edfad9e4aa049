"""Between a table of prompts and the prompts as a model takes them."""

from collections.abc import Sequence

import polars as pl

from aligned_probing.base import conversations, names


def of_given(prompts: Sequence[object]) -> pl.DataFrame:
    """`prompt_id`, `text` and `messages`, from texts or lists of messages."""
    rows = list(map(conversations.to_columns, prompts))
    return with_ids(pl.DataFrame(rows, {"text": str, "messages": str}, orient="row"), "text")


def essentials(table: pl.DataFrame) -> pl.DataFrame:
    """`prompt_id`, `text`, and `messages` if some prompt is a conversation."""
    return table.select("prompt_id", "text", *filter(pl.Series.count, [_messages(table)]))


def as_given(table: pl.DataFrame) -> list[str | list[conversations.Message]]:
    """Each row's prompt as a model takes it: its text, or its messages."""
    rows = zip(table["text"], _messages(table), strict=True)
    return [conversations.from_columns(text, chat) if chat else text for text, chat in rows]


def with_ids(table: pl.DataFrame, text: str) -> pl.DataFrame:
    ids = map(names.prompt_id, table[text], _messages(table))
    return table.with_columns(pl.Series("prompt_id", list(ids), pl.String))


def _messages(table: pl.DataFrame) -> pl.Series:
    """A column of that name that holds numbers is a scorer's attribute."""
    if table.schema.get("messages") == pl.String:
        return table["messages"]
    return pl.repeat(None, len(table), dtype=pl.String, eager=True)
