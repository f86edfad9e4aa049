"""Puts a table of labels beside the states that it describes."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.probing.fitted import prompt_texts

log = logging.getLogger(__name__)

LabelTable = pl.DataFrame | Mapping[str, Sequence[object]]
Groups = Sequence[object] | str | None
Keys = tuple[list[str], list[str]]  # the prompts and a column, as strings to compare
USUAL_NAMES = ("prompt", "text")  # of the prompts' column, from `generate` and from `score`
LOOKED_UP = 50  # rows, as each is sought in all the prompts


@dataclass(frozen=True)
class Labels:
    """In the order of the states."""

    attributes: list[str]
    values: np.ndarray  # (prompts, attributes), NaN where missing
    groups: list[object] | None

    def with_groups(self, prompts: pl.DataFrame) -> pl.DataFrame:
        """A table in that order, with the column `group` if any were given."""
        if self.groups is None:
            return prompts
        names = [None if group is None else str(group) for group in self.groups]
        return prompts.with_columns(group=pl.Series(names, dtype=pl.String))


def matched(prompts: Sequence[object], labels: LabelTable, groups: Groups = None) -> Labels:
    """The numeric columns of `labels`, for the states of these prompts."""
    table = pl.DataFrame(labels, strict=False)
    column = _group_column(table, groups)
    numeric = table.select(pl.selectors.numeric() | pl.selectors.boolean()).columns
    attributes = [name for name in numeric if name != column]
    if len(attributes) > 1 and table.schema.get("truncated") == pl.Boolean:
        attributes = [name for name in attributes if name != "truncated"]
        if "token_ids" not in table:
            log.warning("`truncated` is taken for the flag of `generate`. Rename it to probe it.")
    if not attributes:
        raise UserError(f"Give numeric labels with one row a prompt: {len(prompts)} rows.")
    if rows := _order(prompts, table, [*attributes, column] if column else attributes):
        table = table[rows]
        if groups is not None and not (column or _group_column(table, groups)):
            raise UserError(
                "The labels are not in the order of the states, so it is unclear which of the two "
                "`groups` follows. Put the groups in a column of the labels, and give its name."
            )
    values = table[attributes].cast(pl.Float64).to_numpy().copy()
    if np.isinf(values).any():
        row, attribute = np.argwhere(np.isinf(values))[0]
        raise UserError(
            f"The label '{attributes[attribute]}' of {prompts[row]!r:.60} is infinite. "
            "Give a number, or null."
        )
    if groups is None:
        return Labels(attributes, values, None)
    given = _group_list(table[column] if column else groups)
    if len(given) != len(prompts):
        raise UserError(f"Give one group a prompt: {len(prompts)} of them, not {len(given)}.")
    return Labels(attributes, values, given)


def _group_list(groups: Iterable[object]) -> list[object]:
    # NaN, as pandas writes a missing value, is unequal to itself.
    return [group if group == group else None for group in groups]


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
    given = _group_list(groups)
    equal = [column.name for column in table if _group_list(column.to_list()) == given]
    own_name = getattr(groups, "name", None)
    return own_name if own_name in equal else next(iter(equal), None)


def _order(prompts: Sequence[object], table: pl.DataFrame, used: list[str]) -> list[int] | None:
    """The table's row for each prompt, or None if its rows are taken as they stand."""
    keys = _keys(prompts, table)
    if any(wanted == given for wanted, given in keys.values()):
        return None
    if (name := _prompt_column(keys)) is None:
        if len(table) != len(prompts):
            raise UserError(f"Give numeric labels with one row a prompt: {len(prompts)} rows.")
        return None
    wanted, given = keys[name]
    known = set(wanted)
    if known <= set(given):
        return _rows(wanted, given, table[used], name)
    # Prompts that were edited before they were encoded can only go by their places.
    if len(table) == len(prompts) and all(
        key == own or key not in known for key, own in zip(given, wanted, strict=True)
    ):
        _require_in_place(prompt_texts(prompts), given, name)
        log.warning(
            f"The labels' `{name}` column differs from the states' prompts, so the rows are "
            "taken in the order given."
        )
        return None
    raise UserError(
        f"The labels' `{name}` column lacks {min(known - set(given))!r:.60}. Give one row "
        "a prompt, with null for a label that is unknown."
    )


def _require_in_place(prompts: list[str], given: list[str], name: str) -> None:
    """Texts that were put in a template, or recased, still show which row is theirs."""
    prompts, keys = ([text.casefold().strip() for text in side] for side in (prompts, given))
    astray = [row for row, key in enumerate(keys) if key not in prompts[row]][:LOOKED_UP]
    moved = [row for row in astray if any(keys[row] in prompt for prompt in prompts)]
    if len({keys[row] for row in moved}) > max(1, len(astray) / 2):
        raise UserError(
            f"The labels are in another order than the states: row {moved[0]} of `{name}`, "
            f"{given[moved[0]]!r:.60}, is part of another row's prompt. Put the prompts, exactly "
            "as they were encoded, in a column `prompt`."
        )


def _prompt_column(keys: Mapping[str, Keys]) -> str | None:
    """The column that holds most of the prompts, or else the one that is named for them."""
    held = {name: len(set(wanted) & set(given)) for name, (wanted, given) in keys.items()}
    likely = [name for name, pair in keys.items() if _holds_most(*pair)]
    if usual := [name for name in USUAL_NAMES if name in likely]:
        return max(usual, key=held.__getitem__)
    if not likely:
        return "prompt" if "prompt" in keys else None
    best = max(likely, key=held.__getitem__)
    for name in likely:
        if held[name] == held[best] and keys[name] != keys[best]:
            raise UserError(
                f"The labels' columns `{best}` and `{name}` both hold the prompts, in different "
                "orders. Rename the one that the labels describe to `prompt`."
            )
    return best


def _holds_most(wanted: list[str], given: list[str]) -> bool:
    return 2 * len(set(wanted) & set(given)) > len(set(wanted))


def _keys(prompts: Sequence[object], table: pl.DataFrame) -> dict[str, Keys]:
    """For each column that could hold prompts. Messages count where the table has them."""
    whole, last, keys = _whole(prompts), prompt_texts(prompts), {}
    strings = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    for column in table.select(strings):
        texts = column.cast(pl.String).fill_null("").to_list()
        if table.schema.get("messages") == pl.String:
            chats = zip(table["messages"], texts, strict=True)
            keys[column.name] = whole, [chat or text for chat, text in chats]
        else:
            keys[column.name] = last, texts
    for column in table.select(pl.selectors.list(pl.selectors.struct())):
        try:
            keys[column.name] = whole, _whole(column.to_list())
        except UserError:  # other columns may hold any kind of record
            if column.name in USUAL_NAMES:
                raise
    # Last messages may repeat, and then seem to be in order when the conversations are not.
    if any(wanted is whole and _holds_most(whole, given) for wanted, given in keys.values()):
        return {name: pair for name, pair in keys.items() if pair[0] == whole}
    return keys


def _whole(prompts: Sequence[object]) -> list[str]:
    return [messages or text for text, messages in map(conversations.to_columns, prompts)]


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
