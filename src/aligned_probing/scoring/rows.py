"""What a scorer sees of a text's row. Each value travels as a text or None, to be hashed."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from aligned_probing.base import conversations

if TYPE_CHECKING:
    import polars as pl

TALK = ("prompt", "messages", "thinking")
CELL = "cell."  # leads the name of a column of the user's file, whose values are JSON

Row = dict[str, Any]
Context = Callable[[str], list[str | None]]  # each text's value for a name that a scorer `sees`


def cells(columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(CELL + name for name in columns)


def context_of(table: "pl.DataFrame") -> Context:
    """Of a table with a row a text. Where no text has a prompt, say, it may lack that column."""
    return lambda name: table.get_column(name).to_list() if name in table else [None] * len(table)


def decoded(names: Sequence[str], seen: Sequence[Sequence[str | None]]) -> list[Row]:
    """A dict a text, with the columns under their own names, and `messages` always a list."""
    rows: list[Row] = [dict(zip(names, each, strict=True)) for each in zip(*seen, strict=True)]
    for row in rows:
        if "messages" in row:
            prompt, messages = row["prompt"], row["messages"]
            row["messages"] = [] if prompt is None else conversations.from_columns(prompt, messages)
        for name in names:
            if name.startswith(CELL):
                row[name.removeprefix(CELL)] = json.loads(row.pop(name) or "null")
    return rows
