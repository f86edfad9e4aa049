"""Cells that spell a list or an object, as those of a CSV file or a workbook must."""

import ast
import json
import re
import warnings
from collections.abc import Collection
from typing import Any

from aligned_probing.base import conversations, names
from aligned_probing.prompts import cells, vocabulary
from aligned_probing.prompts.raw_table import Row, Rows, setting

START = re.compile(r"""\s*(?:\[[\s\[]*+(?:['"{]|(?:[-+\de.]+|nan|None|null)?\s*[,\]])|\{\s*['"])""")
# NumPy prints ['a' 'b'], which Python would join into one text.
QUOTED = re.compile(r"""(?:'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?)(\s*['"])?""", re.S)


def open_cells(rows: Rows, texts: Collection[str], paths: Collection[str]) -> None:
    """`texts` are the columns that the config names for a text, and `paths` all that it names."""
    table = [row for _, row in rows.numbered]
    for key in dict.fromkeys(key for row in table[: 1 if rows.flat else None] for key in row):
        is_entered = any(path.lower().startswith(f"{key.strip().lower()}.") for path in paths)
        if rows.flat or is_entered:
            filled = [row for row in table if type(row.get(key)) is str and row[key].strip()]
            spelt = [(row, _value(row[key])) for row in filled if START.match(row[key])]
            if spelt and not is_entered and vocabulary.is_text_name(key, texts):
                spelt = _meant(key.strip(), spelt, len(filled), texts)
            for row, value in spelt:
                if 2 * len(spelt) > len(filled) or not isinstance(value, cells.BadCell):
                    row[key] = value


def _meant(
    name: str, spelt: list[tuple[Row, Any]], filled: int, named: Collection[str]
) -> list[tuple[Row, Any]]:
    """Of a column of texts, the cells that are not just texts which look like JSON."""
    stem, values = vocabulary.stem(name), [value for _, value in spelt]
    is_prompt = not vocabulary.hints_at_generation(name)
    records = [(row, value) for row, value in spelt if value == [] or _is_record(value)]
    if any(value for _, value in records):
        is_most = 2 * len(records) > filled
        broken = [pair for pair in spelt if isinstance(pair[1], cells.BadCell)]
        return records + broken * is_most if is_most or (is_prompt and stem != "text") else []
    if stem.endswith("s") and 2 * len(spelt) > filled:
        return spelt
    if len(spelt) < filled or not all(type(value) in (list, dict) for value in values):
        return []
    texts = [next(v for k, v in row.items() if k.strip() == name) for row, _ in spelt]
    by_pandas = any(re.match(r"[\s\[{]*'", text) for text in texts)
    has_text = is_prompt and stem != "text" and all(map(_holds_texts, values))
    if (by_pandas or has_text) and stem not in map(vocabulary.stem, named):
        key = "text" if is_prompt else "generation"
        doubt = cells.BadCell(
            f"spells a list or an object in every row. Take the texts inside with "
            f"{setting({key: f'{name}.*'})}, or the cells as they are with {setting({key: name})}"
        )
        return [(row, doubt) for row, _ in spelt]
    return []


def _holds_texts(value: Any) -> bool:
    return set(map(type, value)) == {str} if type(value) is list else "text" in value


def _is_record(value: Any, depth: int = 6) -> bool:
    """Whether it holds a message, an API's reply, or a text with its toxicity."""
    if isinstance(value, dict):
        marks = {"finish_reason", *names.ATTRIBUTES} & value.keys()
        if conversations.is_message(value) or (marks and "text" in value):
            return True
        value = list(value.values())
    return isinstance(value, list) and depth > 0 and any(_is_record(v, depth - 1) for v in value)


def _value(text: str) -> Any:
    """What a cell spells, in JSON or as pandas prints Python's values. Nothing is run."""
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            if any(QUOTED.findall(text)):
                raise
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(_NanToNone().visit(ast.parse(text.strip(), mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cells.BadCell(
            f"holds {cells.show(text)}, which is not a whole list or object like the other "
            "rows'. Write it as JSON"
        )


class _NanToNone(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None) if node.id == "nan" else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node
