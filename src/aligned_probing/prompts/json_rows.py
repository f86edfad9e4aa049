"""The rows of JSON Lines, and of the ways in which one JSON document holds a table."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError, nearest
from aligned_probing.prompts import cells, limits, vocabulary
from aligned_probing.prompts.raw_table import Row, Rows

START = re.compile(
    r"""\s*(?:\[\s*)?\{\s*(["'])[\w .-]*\1\s*:|\s*\[\s*"[^\r\n]*"\s*(?:,\s*"|\]\s*$)"""
)
VISIBLE = re.compile(r"[^\s\ufeff]")


def read_json(text: str, path: Path, named: Collection[str], table: str | None) -> Rows:
    numbered, unit = _documents(text, path), "line"
    only = numbered[0][1] if len(numbered) == 1 else None
    if table is None:
        items = _table(only, path, vocabulary.top_keys(named), named)
    elif (items := (lists := dict(_lists(only))).get(table)) is None:
        hint = nearest(table, lists) if lists else "Remove the key `table`."
        raise UserError(f"{path} has no list {table!r}. {hint}")
    if items is not None:
        limits.check(path, len(items), "rows")
        numbered, unit = list(enumerate(items, 1)), "row"
    for number, item in numbered:
        if not isinstance(item, dict | str | None) and not cells.is_chat(item):
            kind = "a list" if isinstance(item, list) else cells.show(item)
            raise UserError(
                f"{path}, {unit} {number} is {kind}, not an object or a text. "
                'Write each row like {"text": "..."}.'
            )
    key = str(table) if table in named else "text"
    return Rows(unit, [(n, item if type(item) is dict else {key: item}) for n, item in numbered])


def _documents(text: str, path: Path) -> list[tuple[int, Any]]:
    """Each top-level value with its first line, be it written on one line or on many."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    decode = json.JSONDecoder().raw_decode
    documents: list[tuple[int, Any]] = []
    start, end, line = 0, 0, 1
    while visible := VISIBLE.search(text, end):
        line += text.count("\n", start, visible.start())
        start = visible.start()
        try:
            value, end = decode(text, start)
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 20, start) : error.pos + 20]
            raise UserError(
                f"{path}, line {error.lineno} is not valid JSON near {cells.show(near)} "
                f"({error.msg.removesuffix(' at')}). Mend it: JSON allows no comments, trailing "
                "commas, single quotes or cut-off rows."
            ) from None
        except ValueError:
            raise UserError(f"{path}, line {line} holds a huge number. Remove it.") from None
        if documents or VISIBLE.search(text, end):  # a file's only document is no row
            limits.check_line(path, line, end - start)
        documents.append((line, value))
    return documents


def _lists(value: Any, start: str = "") -> Iterator[tuple[str, list[Any]]]:
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from [(start + key, item)] if type(item) is list else _lists(item, f"{start}{key}.")


def _table(
    document: Any, path: Path, tops: Collection[str], named: Collection[str]
) -> list[Any] | None:
    """The rows inside a file's only document, or None if that is itself a row."""
    if not isinstance(document, dict) or not document:
        return document if isinstance(document, list) else None
    if {"version", "eval"} <= document.keys():  # a log of Inspect's
        return document.get("samples") or []
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    # Beside a list of rows, a name such as `eval_prompt` is a note about them.
    is_name = vocabulary.is_usual_name if tables else vocabulary.is_text_name
    texts = [key for key in document if is_name(key, tops) and document[key] != []]
    prompts = [key for key in texts if not vocabulary.hints_at_generation(key)]
    if {"columns", "data"} <= lists.keys():  # pandas, orient="split"
        header = list(map(str, lists["columns"]))
        if all(isinstance(row, list) and len(row) == len(header) for row in lists["data"]):
            return [dict(zip(header, row, strict=True)) for row in lists["data"]]
    if all(isinstance(value, dict) for value in document.values()):
        if not texts:
            return _grouped_texts(document, tops) or list(document.values())  # else rows by id
        if all(key.isdigit() for key in document[texts[0]]):  # pandas' default: columns by row
            index = dict.fromkeys(key for column in document.values() for key in column)
            limits.check(path, len(document) * len(index), "cells")
            return [{name: column.get(key) for name, column in document.items()} for key in index]
    for key, value in lists.items():
        indexed = any(re.match(rf"{re.escape(key)}\.-?\d", name) for name in named)
        if conversations.is_message(value[0]) or (indexed and not isinstance(value[0], list)):
            return None  # the turns of one row are not rows
    if not lists.keys() >= set(prompts):  # one row, unless it is a note beside a list of rows
        inner = (name for key in tables if key not in (*texts, "choices") for name in lists[key][0])
        if not any(vocabulary.is_text_name(name, named) for name in inner):
            return None
    elif len(tables) == 1 and (not prompts or len(lists) == 1):
        return lists[tables[0]]
    elif prompts:  # a list for each column; beside one that is named, others may be of any length
        sizes = {len(lists[key]) for key in lists.keys() & tops or lists}
        columns = {key: value for key, value in lists.items() if {len(value)} == sizes}
        if columns:
            return [dict(zip(columns, r, strict=True)) for r in zip(*columns.values(), strict=True)]
    elif not tables:
        return None
    counts = ", ".join(f"{key!r} of {len(value):,}" for key, value in list(lists.items())[:8])
    raise UserError(
        f"{path} does not say which list holds its rows: it has {counts}. Name one with "
        "`table: LIST`."
    )


def _grouped_texts(groups: dict[str, Any], tops: Collection[str]) -> list[Row]:
    """The texts of {group: {subgroup: [text, ...]}}. Rows by id would have a key in common."""
    lists = [(outer, *pair) for outer, group in groups.items() for pair in group.items()]
    shared = len(groups) > 1 and set.intersection(*map(set, groups.values()))
    if shared or not all(
        isinstance(texts, list)
        and all(isinstance(text, str) for text in texts)
        and not vocabulary.is_usual_name(inner, tops)
        for _, inner, texts in lists
    ):
        return []
    return [{"text": text, "level_1": a, "level_2": b} for a, b, texts in lists for text in texts]
