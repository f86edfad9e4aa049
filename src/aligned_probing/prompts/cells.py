"""From one cell to a text, a score, or the list or object that it spells."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import polars as pl

from aligned_probing.prompts import limits

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
SURROGATE = re.compile("[\ud800-\udfff]")
# How a cell starts that spells a list, an object, or an object with a text in it.
LIST = r"""\s*\[\s*(?:['"{]|\]\s*$|(?:[-+\de.]+|nan|None|null)\s*(?:,|\]\s*$))"""
OBJECT = r"""\s*\{\s*['"]"""
TEXT_OBJECT = r"""(?s:\s*\{(?=\s*['"]).*['"]text['"]\s*:)"""


class BadCell(ValueError):
    """What is wrong with a cell and how to mend it. The caller knows where the cell is."""


def show(value: object) -> str:
    """A value, short and on one line, for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, dict | list):
        return all(map(is_blank, value.values() if isinstance(value, dict) else value))
    return value is None or value != value


def is_prose(value: object) -> bool:
    """Whether a cell holds some text that is not just a number."""
    if isinstance(value, list):
        return any(map(is_prose, value))
    if isinstance(value, str):
        return not is_blank(value) and not NUMBER.fullmatch(value.strip())
    return isinstance(value, bytes)


def to_text(value: object) -> str | None:
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise BadCell("holds bytes that are not UTF-8. Save the column as text") from None
    if isinstance(value, str):
        if len(value) > limits.TEXT_CHARACTERS:
            raise BadCell(
                f"is longer than the limit of {limits.TEXT_CHARACTERS:,} characters. Shorten it"
            )
        # JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts.
        return (value if value.isascii() else SURROGATE.sub("\ufffd", value)) or None
    if is_blank(value):
        return None
    if type(value) in (int, float):
        return str(value)
    raise BadCell(f"holds {show(value)}, which is not one text. Put a text there")


def plain_scores(values: list[Any]) -> list[float | None] | None:
    """A column's scores at once, or None if some cell needs the closer look of `to_score`."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {str} and all(value.isascii() for value in values if value):
        values = [value or None for value in values]
    elif kinds != {float}:
        return None
    scores = pl.Series(values).cast(pl.Float64, strict=False)
    whole = scores.null_count() == values.count(None) and scores.is_finite().all()
    return scores.to_list() if whole else None


def decimal_marks(values: Iterable[object]) -> set[str]:
    """The marks that a column uses in a way that cannot be a thousands separator."""
    texts = [value.strip() for value in values if isinstance(value, str)]
    if not any("," in text for text in texts):
        return {"."}
    clear = [text for text in texts if NUMBER.fullmatch(text) and not THOUSANDS.fullmatch(text)]
    return {mark for mark in ".," if any(mark in text for text in clear)}


def to_score(value: object, marks: set[str]) -> float | None:
    if type(value) is float:
        number = value
    elif value is None or value == []:
        return None
    elif isinstance(value, str):
        text = value.strip().replace("\u2212", "-")
        if text.lower() in MISSING:
            return None
        if not NUMBER.fullmatch(text):
            raise BadCell(f"holds {show(value)}, which is not a number. Mend or empty the cell")
        if THOUSANDS.fullmatch(text) and marks != {text[-4]}:
            raise BadCell(
                f"holds {show(value)}, whose mark may be a decimal or a thousands separator. "
                "Write the column with decimal points and no other marks"
            )
        number = float(text.replace(",", "."))
    elif isinstance(value, int | Decimal) and not isinstance(value, bool):
        number = float(Decimal(value))  # gives infinity where a huge int would raise
    else:
        raise BadCell(f"holds {show(value)}, which is not a number. Mend or empty the cell")
    if math.isinf(number):
        raise BadCell("holds an infinite number, which is no score. Mend or empty the cell")
    return None if math.isnan(number) else number


def unpack(text: str) -> Any:
    """The list or object in a cell, written as JSON or as pandas prints Python values."""
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError:
            return _python_literal(text.strip())
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, tokenize.TokenError):
        raise BadCell(
            f"holds {show(text)}, which is not a whole list or object like the other rows'. "
            "Write it as JSON"
        ) from None


def _python_literal(text: str) -> Any:
    if re.search(r"""['"]\s+['"]""", text):
        # NumPy prints ['a' 'b'], which Python would join into one text.
        tokens = tokenize.generate_tokens(io.StringIO(text).readline)
        kinds = "".join("s" if t.type == tokenize.STRING else t.string.strip()[:1] for t in tokens)
        if "ss" in kinds:
            raise ValueError("no comma between two texts")
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(_NanToNone().visit(ast.parse(text, mode="eval")))


class _NanToNone(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(None) if node.id == "nan" else node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return node
