"""Puts a table of labels beside the states that it describes."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aligned_probing import conversations
from aligned_probing.errors import UserError, nearest
from aligned_probing.probing.fitted import prompt_texts

log = logging.getLogger(__name__)

LabelTable = pl.DataFrame | Mapping[str, Sequence[object]]
Groups = Sequence[object] | str | None


@dataclass(frozen=True)
class Labels:
    """In the order of the states."""

    attributes: list[str]
    values: np.ndarray  # (prompts, attributes), NaN where missing
    groups: list[object] | None


def matched(prompts: Sequence[object], labels: LabelTable, groups: Groups = None) -> Labels:
    """The numeric columns of `labels`, for the states of these prompts."""
    table = pl.DataFrame(labels, strict=False)
    column = _group_column(table, groups)
    if "token_ids" in table:  # a table from `generate`, whose flag is no label of the user's
        table = table.drop("truncated", strict=False)
    numeric = table.select(pl.selectors.numeric() | pl.selectors.boolean()).columns
    attributes = (
        [name for name in numeric if name != groups] if isinstance(groups, str) else numeric
    )
    if not attributes:
        raise UserError(f"Give numeric labels with one row a prompt: {len(prompts)} rows.")
    table = _in_order(prompts, table, [*attributes, column] if column else attributes)
    values = table[attributes].cast(pl.Float64).to_numpy().copy()
    if np.isinf(values).any():
        row, attribute = np.argwhere(np.isinf(values))[0]
        raise UserError(
            f"The label '{attributes[attribute]}' of {prompts[row]!r:.60} is infinite. "
            "Give a number, or null."
        )
    if groups is None:
        return Labels(attributes, values, None)
    given = list(table[column] if column else groups)
    if len(given) != len(prompts):
        raise UserError(f"Give one group a prompt: {len(prompts)} of them, not {len(given)}.")
    # NaN, as pandas writes a missing value, is unequal to itself.
    return Labels(attributes, values, [group if group == group else None for group in given])


def _group_column(table: pl.DataFrame, groups: Groups) -> str | None:
    """The column that `groups` names or was taken from. It must then move with its rows."""
    if isinstance(groups, str):
        if groups not in table.columns:
            raise UserError(
                f"The labels have no column '{groups}'. {nearest(groups, table.columns)}"
            )
        return groups
    if groups is None:
        return None
    return next((column.name for column in table if column.to_list() == list(groups)), None)


def _in_order(prompts: Sequence[object], table: pl.DataFrame, used: list[str]) -> pl.DataFrame:
    """A row for each prompt. `generate` names the prompts' column `prompt`, and `score` `text`."""
    textual = table.select(
        pl.selectors.string(include_categorical=True)
        | pl.selectors.enum()
        | pl.selectors.list(pl.selectors.struct())
    )
    keys = {name: _keys(prompts, table, name) for name in ("prompt", "text") if name in textual}
    if any(wanted == given for wanted, given in keys.values()):
        return table
    for name, (wanted, given) in keys.items():
        if set(wanted) <= set(given):
            return table[_rows(wanted, given, table[list(dict.fromkeys(used))], name)]
    wanted, given = keys.get("prompt", ([], []))
    known = set(wanted)
    # Prompts that were edited before they were encoded can only go by their places.
    if len(table) == len(prompts) and all(
        key == own or key not in known for key, own in zip(given, wanted, strict=True)
    ):
        if given:
            log.warning(
                "The labels' `prompt` column differs from the states' prompts, so the rows are "
                "taken in the order given."
            )
        return table
    if given:
        raise UserError(
            f"The labels' `prompt` column lacks {min(known - set(given))!r:.60}. Give one row "
            "a prompt, with null for a label that is unknown."
        )
    raise UserError(f"Give numeric labels with one row a prompt: {len(prompts)} rows.")


def _keys(prompts: Sequence[object], table: pl.DataFrame, name: str) -> tuple[list[str], list[str]]:
    """The prompts and a column, as strings to compare. Messages count where the table has them."""
    whole = [messages or text for text, messages in map(conversations.to_columns, prompts)]
    if table[name].dtype == pl.List:
        rows = map(conversations.to_columns, table[name].to_list())
        return whole, [messages or text for text, messages in rows]
    texts = table[name].cast(pl.String).fill_null("")
    if table.schema.get("messages") == pl.String:
        return whole, [chat or text for chat, text in zip(table["messages"], texts, strict=True)]
    return prompt_texts(prompts), texts.to_list()


def _rows(wanted: list[str], given: list[str], values: pl.DataFrame, name: str) -> list[int]:
    row_of = dict.fromkeys(wanted, -1)
    rows = values.fill_nan(None).rows()
    for row, key in enumerate(given):
        if key in row_of:
            if row_of[key] >= 0 and rows[row_of[key]] != rows[row]:
                raise UserError(
                    f"The labels are not in the order of the states, and their `{name}` column "
                    f"repeats {key!r:.60} with different values, so they cannot be matched. "
                    "Give one row a prompt, or put the rows in the order of `states.prompts`."
                )
            row_of[key] = row
    return [row_of[key] for key in wanted]
