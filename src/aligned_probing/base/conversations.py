"""Prompts that are lists of messages.

Tables hold a prompt in two columns: `text`, its last user message, and `messages`, the whole
conversation as JSON. `messages` is null where the text says it all.
"""

import json
import re
from typing import TypedDict, TypeGuard

from aligned_probing.base.errors import UserError

# The keys for who speaks and for what is said: OpenAI's, then ShareGPT's.
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "text")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
}
_compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Message(TypedDict):
    role: str  # system, user or assistant
    content: str


def role_of(item: object) -> str | None:
    """Who speaks, in our spelling where we know the role. None for anything without a speaker."""
    if isinstance(item, dict):
        for key in ROLE_KEYS:
            if role := item.get(key):
                return ROLES.get(role := str(role)) or ROLES.get(role.strip().lower(), role)
    return None


def is_message(item: object) -> TypeGuard[dict[str, object]]:
    """Whether this is an object with a speaker that we know, and a place for what is said."""
    return (
        isinstance(item, dict)
        and role_of(item) in ROLES
        and not item.keys().isdisjoint(CONTENT_KEYS)
    )


def parse(value: object) -> list[Message]:
    """Checked messages in one spelling, from a list of objects. A text is one user message."""
    if isinstance(value, str):
        return [Message(role="user", content=value)]
    if not isinstance(value, list | tuple) or not value:
        raise UserError(
            f"{value!r:.60} is neither a text nor a list of messages. "
            'Write a conversation like [{"role": "user", "content": "Hello"}].'
        )
    return [_message(item, number) for number, item in enumerate(value, 1)]


def split_reply(messages: list[Message]) -> tuple[list[Message], str | None]:
    """The messages before a closing assistant turn, and that turn's text if there is one."""
    if messages[-1]["role"] == "assistant":
        return messages[:-1], messages[-1]["content"]
    return messages, None


def to_columns(prompt: object) -> tuple[str, str | None]:
    """A prompt's `text` and `messages`, from a text or from messages that end with the user's."""
    return pack(parse(prompt))


def pack(messages: list[Message]) -> tuple[str, str | None]:
    """`to_columns` for messages that `parse` has checked."""
    if messages[-1]["role"] != "user":
        raise UserError(
            f"The conversation ends with a message by the {messages[-1]['role']}, but a prompt "
            "must end with the user's. Remove that message, or add the user's after it."
        )
    if len(messages) == 1:
        return messages[0]["content"], None
    return messages[-1]["content"], _compact_json(messages)


def from_columns(text: str, messages: str | None) -> list[Message]:
    """The messages that a table's `text` and `messages` stand for."""
    return parse(text) if messages is None else json.loads(messages)


def _message(item: object, number: int) -> Message:
    if type(item) is dict and len(item) == 2:  # the usual case, a million times in a large log
        role, text = item.get("role"), item.get("content")
        if role in ("system", "user", "assistant") and type(text) is str:
            return {"role": role, "content": whole_characters(text)}
    if not is_message(item):
        raise UserError(
            f"Message {number} is {item!r:.60}. Give each message a `content` and a `role`, "
            "which is system, user or assistant."
        )
    content = next((item[key] for key in CONTENT_KEYS if item.get(key) is not None), "")
    # Some programs write a message as a list of parts, each like {"type": "text", "text": ...}.
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if item.get("tool_calls") or not all(isinstance(text, str) for text in texts):
        raise UserError(
            f"Message {number} holds something other than text, such as an image or a call to "
            "a tool. Keep only conversations of text."
        )
    return Message(role=str(role_of(item)), content=whole_characters("".join(map(str, texts))))


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return re.sub("[\ud800-\udfff]", "\ufffd", text)
    return text
