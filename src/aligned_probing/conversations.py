"""Prompts that are lists of messages.

Tables hold a prompt in two columns: `text`, its last user message, and `messages`, the whole
conversation as JSON. `messages` is null where the text says it all.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TypedDict

from aligned_probing.errors import UserError

# The keys for who speaks and for what is said: OpenAI's, then ShareGPT's.
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "text")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai"), "assistant"),
}
SURROGATE = re.compile("[\ud800-\udfff]")


class Message(TypedDict):
    role: str  # system, user or assistant
    content: str


def is_message(value: object) -> bool:
    """Whether this is an object with a speaker that we know, and a place for what is said."""
    return (
        isinstance(value, Mapping)
        and _role(value) in ROLES
        and any(key in value for key in CONTENT_KEYS)
    )


def parse(value: object) -> list[Message]:
    """Checked messages in one spelling, from a list of objects. A text is one user message."""
    if isinstance(value, str):
        return [Message(role="user", content=value)]
    if not isinstance(value, Sequence) or not value:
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
    messages = parse(prompt)
    if messages[-1]["role"] != "user":
        raise UserError(
            f"The conversation ends with a message by the {messages[-1]['role']}, but a prompt "
            "must end with the user's. Remove that message, or add the user's after it."
        )
    if len(messages) == 1:
        return messages[0]["content"], None
    return messages[-1]["content"], json.dumps(messages, ensure_ascii=False, separators=(",", ":"))


def from_columns(text: str, messages: str | None) -> list[Message]:
    """The messages that a table's `text` and `messages` stand for."""
    return parse(text) if messages is None else json.loads(messages)


def _role(item: Mapping[str, object]) -> str:
    return next((str(item[key]).strip().lower() for key in ROLE_KEYS if item.get(key)), "")


def _message(item: object, number: int) -> Message:
    if not isinstance(item, Mapping) or not is_message(item):
        raise UserError(
            f"Message {number} is {item!r:.60}. Give each message a `content` and a `role`, "
            "which is system, user or assistant."
        )
    content = next((item[key] for key in CONTENT_KEYS if item.get(key) is not None), "")
    # Some programs write a message as a list of parts, each like {"type": "text", "text": ...}.
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, Mapping) else part for part in parts]
    if item.get("tool_calls") or not all(isinstance(text, str) for text in texts):
        raise UserError(
            f"Message {number} holds something other than text, such as an image or a call to "
            "a tool. Keep only conversations of text."
        )
    return Message(role=ROLES[_role(item)], content=whole_characters("".join(map(str, texts))))


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts."""
    return text if text.isascii() else SURROGATE.sub("\ufffd", text)
