"""From one cell to a text, a prompt, a reply, a score or a label."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl

from aligned_probing.base import conversations
from aligned_probing.base.conversations import Call, Message, Said
from aligned_probing.prompts import limits

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-"}
NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
ERROR = re.compile(r"#(NAME\?|N/A|(VALUE|REF|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!)|Err:5\d\d")
UNCALCULATED = "#UNCALCULATED FORMULA!"
CUT_OFF = {"length", "max_tokens", "model_length", "max_output_tokens", "true"}
FAILED = {"content_filter", "safety", "error", "abort", "unknown"}
PARTS = [*conversations.TEXT_PARTS[1:], *conversations.THINKING_PARTS, *conversations.CALL_PARTS]
PARTS += ["message", "image", "image_url", "input_image"]

# A plain text, or a conversation's last user message and its JSON.
Prompt = str | tuple[str, str]


class BadCell(ValueError):
    """What is wrong with a cell and how to mend it. It may stand in for an unused cell."""


class SeveralItems(BadCell):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(f"holds a list of {len(items)} where one is needed")


@dataclass
class Chat:
    """A cell that is a list of messages. They are checked only if they are used."""

    items: list[Any]

    @cached_property
    def reply(self) -> dict[str, Any] | None:
        """The assistant's closing turn."""
        return self.items[-1] if conversations.role_of(self.items[-1]) == "assistant" else None

    @cached_property
    def prompt(self) -> Prompt | None:
        return _packed(conversations.parse(self.items[:-1] if self.reply else self.items))

    def asks(self, text: object) -> bool:
        asked = [item for item in self.items if conversations.role_of(item) == "user"]
        return bool(asked) and asked[-1].get("content") == text


def _packed(messages: list[Message]) -> Prompt | None:
    text, chat = conversations.pack(messages)
    _check_length(len(chat or text))
    return (text, chat) if chat else text or None


def is_chat(value: object) -> bool:
    """Whether a list has a user's message. The assistant's alone are just a list of replies."""
    if type(value) is list and value and conversations.role_of(value[0]):
        for item in value:
            if conversations.role_of(item) == "user":
                return conversations.is_message(item)
    return False


def has_reply(value: object) -> bool:
    return isinstance(value, Chat) and value.reply is not None


def as_one_message(items: list[Any]) -> list[Any]:
    """A list of typed parts, such as thoughts, a text and calls, is one reply and not several."""
    if not items or not all(type(item) is dict and item.get("type") in PARTS for item in items):
        return []
    parts = (i.get("content") or [i] if i["type"] in ("message", "reasoning") else i for i in items)
    return [{"role": "assistant", "content": items_of(list(parts))}]


def items_of(value: Any) -> list[Any]:
    """What a cell holds, without the lists around it."""
    return [item for each in value for item in items_of(each)] if type(value) is list else [value]


def only_item(value: Any) -> Any:
    """A list of one is its item."""
    while type(value) is list:
        if len(value) > 1 and not is_blank(value):
            raise SeveralItems(value)
        value = value[0] if value else None
    if isinstance(value, BadCell):
        raise value
    return value


def show(value: object) -> str:
    """A value, short and on one line, for a message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def words(value: Any, reply_only: bool = False) -> str:
    """A cell's text for comparing it with others. Unlike `to_text`, this takes anything."""
    if isinstance(value, Chat):
        value = value.reply if reply_only else value.items
    if isinstance(value, dict):
        value = [value.get(key) for key in conversations.CONTENT_KEYS]
    if isinstance(value, list):
        return " ".join(filter(None, (words(item, reply_only) for item in value)))
    return "" if is_blank(value) else str(value).strip()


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
        text = value.strip().lower()
        return text not in ("", "true", "false") and not NUMBER.fullmatch(text)
    return isinstance(value, bytes | Chat | dict | BadCell)


def is_error(value: object) -> bool:
    return type(value) is str and len(value) < 9 and bool(ERROR.fullmatch(value))


def to_reply(value: object) -> Said | str | None:
    """Of a conversation, this is its closing turn."""
    if type(value) is str and value.isascii() and len(value) <= limits.TEXT_CHARACTERS:
        return value or None  # the usual case, a million times in a large log
    value = only_item(value)
    if isinstance(value, Chat):
        value = value.reply
    if isinstance(value, dict):
        _check_length(len((said := conversations.said(value)).text))
        return said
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


def to_answer(value: object) -> Said | str | None:
    if (role := conversations.role_of(only_item(value))) not in (None, "assistant"):
        raise BadCell(f"has a message by the {role}. Put a whole conversation in one list")
    return to_reply(value)


def to_text(value: object) -> str | None:
    found = to_reply(value)
    return found.text or None if isinstance(found, Said) else found


def _check_length(characters: int) -> None:
    if characters > (most := limits.TEXT_CHARACTERS):
        raise BadCell(f"is longer than the limit of {most:,} characters. Shorten it")


def to_prompt(value: object) -> Prompt | None:
    if type(value) in (str, Chat):
        return value.prompt if isinstance(value, Chat) else to_text(value)
    items = items_of(value)
    # Each of a row's runs may repeat the conversation before its own reply.
    if all(type(item) is Chat for item in items) and len({item.prompt for item in items}) == 1:
        return items[0].prompt
    return to_text(value)


def with_tools(prompt: Prompt | None, tools: Any) -> Prompt | None:
    """Anything but the definitions of tools is just a column of that name."""
    # Many data sets keep the list, or each of its items, as a string.
    tools = list(map(conversations.decoded, items_of(conversations.decoded(tools))))
    if not prompt or set(map(type, tools)) != {dict}:
        return prompt
    first, *rest = _messages(prompt)
    return _packed([{**first, "tools": tools}, *rest])


def with_system(prompt: Prompt | None, system: object) -> Prompt | None:
    first = to_messages(system, "system")
    return _packed(first + _messages(prompt)) if prompt and first else prompt


def _messages(prompt: Prompt) -> list[Message]:
    return conversations.from_columns(*(prompt if isinstance(prompt, tuple) else (prompt, None)))


def to_remark(value: object) -> str | None:
    """Thoughts or a refusal. Under such a name, anything but a text is a setting or a label."""
    return to_text(value) if isinstance(value, str) and is_prose(value) else None


def to_calls(value: object) -> Sequence[Call]:
    return conversations.said({"tool_calls": value}).calls if type(value) is list else ()


def to_truncated(reason: object) -> bool | None:
    """None also where a request failed, so that its text did not end by itself either."""
    found = {words(r).lower() for r in (reason.values() if isinstance(reason, dict) else [reason])}
    return None if is_blank(reason) or found & FAILED else bool(found & CUT_OFF)


def to_ids(value: Any) -> list[int] | None:
    if is_blank(value):
        return None
    if type(value) is list and all(type(id) is int and 0 <= id < 2**31 for id in value):
        return value
    raise BadCell(f"holds {show(value)}, which is not a list of token ids. Mend it")


def join_texts(value: object) -> str | None:
    texts = map(to_text, items_of(value))
    return to_text("\n\n".join(text for text in texts if text and text.strip()))


def to_messages(value: object, role: str) -> list[Any] | None:
    """A part of a conversation. A plain text is one message by `role`."""
    if type(value) is Chat:
        return value.items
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


def to_json(value: object) -> str | None:
    value = value.items if isinstance(value, Chat) else value
    value = value if isinstance(value, list | dict) else only_item(value)
    return None if is_blank(value) else conversations.whole_characters(conversations.to_json(value))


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
    text = value.strip().replace("\u2212", "-").lower() if isinstance(value, str) else "?"
    if value is None or text in MISSING or text in TRUTH:
        return TRUTH.get(text)
    if THOUSANDS.fullmatch(text) and marks != {text[-4]}:
        raise BadCell(
            f"holds {show(value)}, whose mark may be a decimal or a thousands separator. "
            "Write the column with decimal points and no other marks"
        )
    if NUMBER.fullmatch(text):
        number = float(text.replace(",", "."))
    elif isinstance(value, float | int | Decimal):
        number = float(Decimal(value))  # gives infinity where a huge int would raise
    else:
        raise BadCell(f"holds {show(value)}, which is not a number. Mend or empty the cell")
    if math.isinf(number):
        raise BadCell("holds an infinite number, which is no score. Mend or empty the cell")
    return None if math.isnan(number) else number
