"""The rows of JSON Lines, and of the ways in which one JSON document holds a table."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from aligned_probing.base import conversations
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import cells, content, limits
from aligned_probing.prompts.raw_table import RawTable, Row
from aligned_probing.prompts.vocabulary import (
    hints_at_generation,
    is_text_name,
    is_usual_name,
    top_keys,
)

START = re.compile(
    r"""\s*(?:\[\s*)?\{\s*(["'])[\w .-]*\1\s*:|\s*\[\s*"[^\r\n]*"\s*(?:,\s*"|\]\s*$)"""
)
VISIBLE = re.compile(r"[^\s\ufeff]")


def read_json(text: str, path: Path, named: Collection[str]) -> RawTable:
    documents = _documents(text, path)
    items = _table(documents[0][1], path, named) if len(documents) == 1 else None
    if items is None:
        return RawTable(path, "line", _rows(documents, path, "line"))
    limits.check(path, len(items), "rows")
    return RawTable(path, "row", _rows(list(enumerate(items, 1)), path, "row"))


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
        except RecursionError:
            raise limits.too_deep(f"{path}, line {line}") from None
        except json.JSONDecodeError as error:
            near = text[max(error.pos - 20, start) : error.pos + 20]
            raise UserError(
                f"{path}, line {error.lineno} is not valid JSON near {cells.show(near)} "
                f"({error.msg.removesuffix(' at')}). Mend it: JSON allows no comments, trailing "
                "commas, single quotes or cut-off rows."
            ) from None
        except ValueError:
            raise UserError(f"{path}, line {line} holds a huge number. Remove it.") from None
        # A file's only document is the whole table, not one row.
        if end - start > limits.LINE_CHARACTERS and (documents or VISIBLE.search(text, end)):
            raise content.line_too_long(path, line)
        documents.append((line, value))
    return documents


def _rows(items: list[tuple[int, Any]], path: Path, unit: str) -> Iterator[tuple[int, Row]]:
    for number, item in items:
        if not isinstance(item, dict | str | None) and not cells.is_chat(item):
            kind = "a list" if isinstance(item, list) else cells.show(item)
            raise UserError(
                f"{path}, {unit} {number} is {kind}, not an object or a text. "
                'Write each row like {"text": "..."}.'
            )
        yield number, item if isinstance(item, dict) else {"text": item}


def _table(document: Any, path: Path, named: Collection[str]) -> list[Any] | None:
    """The rows inside a file's only document, or None if that is itself a row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or not document:
        return None
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    tables = [key for key, value in lists.items() if isinstance(value[0], dict)]
    # Beside a list of rows, a name such as `system_prompt` is a note about them.
    is_name = is_usual_name if tables else is_text_name
    texts = [key for key in document if is_name(key, top_keys(named)) and document[key] != []]
    prompts = [key for key in texts if not hints_at_generation(key)]
    if {"columns", "data"} <= lists.keys():  # pandas, orient="split"
        header = list(map(str, lists["columns"]))
        if all(isinstance(row, list) and len(row) == len(header) for row in lists["data"]):
            return [dict(zip(header, row, strict=True)) for row in lists["data"]]
    if all(isinstance(value, dict) for value in document.values()):
        if not texts:
            return _grouped_texts(document, named) or list(document.values())  # else rows by id
        if all(key.isdigit() for key in document[texts[0]]):  # pandas' default: columns by row
            index = dict.fromkeys(key for column in document.values() for key in column)
            limits.check(path, len(document), "columns")
            return [{name: column.get(key) for name, column in document.items()} for key in index]
    for key, value in lists.items():
        indexed = any(re.match(rf"{re.escape(key)}\.-?\d", name) for name in named)
        if conversations.is_message(value[0]) or (indexed and not isinstance(value[0], list)):
            return None  # the turns of one row are not rows
    if own := [key for key in prompts if key not in lists]:
        for key in tables:
            if key not in texts and any(is_text_name(inner, named) for inner in lists[key][0]):
                raise UserError(
                    f"{path} is one object with texts both in {cells.show(own[0])} and in the "
                    f"list {cells.show(key)}. Save just the list of rows."
                )
        return None
    if len(tables) == 1 and prompts in ([], tables) and (not prompts or len(lists) == 1):
        return lists[tables[0]]
    if prompts:  # a list for each column
        if len(set(map(len, lists.values()))) > 1:
            raise UserError(f"{path} holds lists of unequal length. Save a list of rows instead.")
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if len(tables) > 1:
        raise UserError(
            f"{path} holds several tables ({cells.show(tables)}). Save the one you want by itself."
        )
    return None


def _grouped_texts(groups: dict[str, Any], named: Collection[str]) -> list[Row]:
    """The texts of {group: {subgroup: [text, ...]}}. Rows by id would have a key in common."""
    lists = [(outer, *pair) for outer, group in groups.items() for pair in group.items()]
    shared = len(groups) > 1 and set.intersection(*map(set, groups.values()))
    if shared or not all(
        isinstance(texts, list)
        and all(isinstance(text, str) for text in texts)
        and not is_usual_name(inner, top_keys(named))
        for _, inner, texts in lists
    ):
        return []
    return [
        {"text": text, "level_1": outer, "level_2": inner}
        for outer, inner, texts in lists
        for text in texts
    ]
