"""From one cell to a text, a prompt, a score, a label, or the list or object that it spells."""

import ast
import io
import json
import math
import re
import tokenize
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl

from aligned_probing.base import conversations
from aligned_probing.base.conversations import Message
from aligned_probing.base.errors import UserError
from aligned_probing.prompts import limits

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
# How a cell starts that spells a list, an object, an object with a text in it, or messages.
NUMBERS = r"""\s*\[\s*(?:[-+\de.]+|nan|None|null)\s*(?:,|\]\s*$)"""
LIST = rf"""\s*\[(?:[\s\[]*['"{{]|\s*\]\s*$)|{NUMBERS}"""
OBJECT = r"""\s*\{\s*['"]"""
TEXT_OBJECT = r"""(?s:\s*\{(?=\s*['"]).*['"](?:text['"]\s*:|message['"]\s*:\s*\{))"""
MESSAGES = r"""(?s:(?=[\s\[]*\{\s*['"]).*['"](?:role|from)['"]\s*:)"""

# A plain text, or a conversation's last user message and its JSON.
Prompt = str | tuple[str, str]


class BadCell(ValueError):
    """What is wrong with a cell and how to mend it. The caller knows where the cell is."""


class SeveralItems(BadCell):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(f"holds a list of {len(items)} where one is needed")


@dataclass
class Chat:
    """A cell that is a list of messages. They are checked only if the cell is used."""

    items: list[Any]

    @cached_property
    def messages(self) -> list[Message]:
        try:
            messages = conversations.parse(self.items)
        except UserError as error:
            raise _bad_chat(error) from None
        _check_length(sum(len(message["content"]) for message in messages))
        return messages

    @property
    def prompt(self) -> Prompt | None:
        try:
            text, messages = conversations.pack(conversations.split_reply(self.messages)[0])
        except UserError as error:
            raise _bad_chat(error) from None
        return (text, messages) if messages else text or None

    def has(self, text: object) -> bool:
        return any(type(item) is dict and text in item.values() for item in self.items)

    @property
    def has_reply(self) -> bool:
        return conversations.role_of(self.items[-1]) == "assistant"


def _bad_chat(error: UserError) -> BadCell:
    return BadCell(f"holds a conversation that cannot be used. {str(error).removesuffix('.')}")


def is_chat(value: object) -> bool:
    """Whether a list has a user's message. The assistant's alone are just a list of texts."""
    if type(value) is list and value and conversations.role_of(value[0]):
        for item in value:
            if conversations.role_of(item) == "user":
                return conversations.is_message(item)
    return False


def items_of(value: Any) -> list[Any]:
    """What a cell holds, without the lists around it."""
    return [item for each in value for item in items_of(each)] if type(value) is list else [value]


def only_item(value: Any) -> Any:
    """A list of one is its item."""
    while type(value) is list:
        if len(value) > 1 and not is_blank(value):
            raise SeveralItems(value)
        value = value[0] if value else None
    return value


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
    return isinstance(value, bytes | Chat)


def to_text(value: object) -> str | None:
    """Of a conversation, this is its reply."""
    value = only_item(value)
    if isinstance(value, Chat):
        value = conversations.split_reply(value.messages)[1]
    if isinstance(value, bytes):
        try:
            value = value.decode()
        except UnicodeDecodeError:
            raise BadCell("holds bytes that are not UTF-8. Save the column as text") from None
    if isinstance(value, str):
        _check_length(len(value))
        return conversations.whole_characters(value) or None
    if is_blank(value):
        return None
    if type(value) in (int, float):
        return str(value)
    raise BadCell(f"holds {show(value)}, which is not one text. Put a text there")


def _check_length(characters: int) -> None:
    if characters > limits.TEXT_CHARACTERS:
        raise BadCell(
            f"is longer than the limit of {limits.TEXT_CHARACTERS:,} characters. Shorten it"
        )


def to_prompt(value: object) -> Prompt | None:
    if type(value) is str:
        return to_text(value)
    if type(value) is Chat:
        return value.prompt
    items = items_of(value)
    # Each of a row's runs may repeat the conversation before its own reply.
    if all(type(item) is Chat for item in items) and len({item.prompt for item in items}) == 1:
        return items[0].prompt
    return to_text(value)


def join_texts(value: object) -> str | None:
    texts = map(to_text, items_of(value))
    return to_text("\n\n".join(text for text in texts if text and text.strip()))


def to_messages(value: object, role: str) -> list[Message] | None:
    """A part of a conversation. A plain text is one message by `role`."""
    if type(value) is Chat:
        return value.messages
    return [Message(role=role, content=text)] if (text := join_texts(value)) else None


def to_label(value: object) -> str | None:
    """The name of a group or category, the same however a format spells a number or a truth."""
    value = only_item(value)
    if is_blank(value):
        return None
    text = (to_text(value if isinstance(value, bytes) else str(value)) or "").strip()
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", text)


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
    value = only_item(value)
    if type(value) is float:
        number = value
    elif value is None:
        return None
    elif isinstance(value, str):
        text = value.strip().replace("\u2212", "-")
        if text.lower() in MISSING or text.lower() in TRUTH:
            return TRUTH.get(text.lower())
        if not NUMBER.fullmatch(text):
            raise BadCell(f"holds {show(value)}, which is not a number. Mend or empty the cell")
        if THOUSANDS.fullmatch(text) and marks != {text[-4]}:
            raise BadCell(
                f"holds {show(value)}, whose mark may be a decimal or a thousands separator. "
                "Write the column with decimal points and no other marks"
            )
        number = float(text.replace(",", "."))
    elif isinstance(value, int | Decimal):
        number = float(Decimal(value))  # gives infinity where a huge int would raise
    else:
        raise BadCell(f"holds {show(value)}, which is not a number. Mend or empty the cell")
    if math.isinf(number):
        raise BadCell("holds an infinite number, which is no score. Mend or empty the cell")
    return None if math.isnan(number) else number


def is_score(value: object) -> bool:
    try:
        return to_score(value, {"."}) is not None
    except BadCell:
        return False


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
