"""Prompts that are lists of messages.

Tables hold a prompt in two columns: `text`, its last user message, and `messages`, the whole
conversation as JSON. `messages` is null where the text says it all.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NotRequired, TypedDict, TypeGuard

from aligned_probing.base.errors import UserError

# The keys of OpenAI's layout, then those of ShareGPT and others.
ROLE_KEYS = ("role", "from")
CONTENT_KEYS = ("content", "value", "text", "parts")
THINKING_KEYS = ("reasoning_content", "reasoning", "thinking")
SAID_KEYS = (*CONTENT_KEYS, *THINKING_KEYS, "refusal", "tool_calls", "function_call")
CALLERS = ("function_call", "tool_call")  # ShareGPT's roles for a message that spells a call
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", *CALLERS), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "ipython", "function_response"), "tool"),
}
ROLES_OF_TALK = ("system", "user", "assistant")
# The types of the parts of a message's content.
TEXT_PARTS = (None, "text", "input_text", "output_text", "refusal")
THINKING_PARTS = ("reasoning", "reasoning_text", "thinking", "redacted_thinking")
CALL_PARTS = ("tool_use", "function_call")
to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
_json = json.JSONEncoder(ensure_ascii=False, default=str).encode

Call = dict[str, Any]  # {"type": "function", "function": {"name", "arguments"}}, and any "id"


class Message(TypedDict):
    """In the form that chat templates take, but for `tools`."""

    role: str  # system, user, assistant or tool
    content: str
    tool_calls: NotRequired[list[Call]]
    reasoning_content: NotRequired[str]  # only beside calls; templates drop other turns' thoughts
    tool_call_id: NotRequired[str]
    name: NotRequired[str]  # of the tool
    tools: NotRequired[list[Any]]  # on the first message: those that the model is offered


class Said(NamedTuple):
    text: str
    thinking: str | None = None
    calls: Sequence[Call] = ()


def role_of(item: object) -> str | None:
    """Who speaks, in our spelling where we know the role. None for anything without a speaker."""
    if isinstance(item, dict):
        for key in ROLE_KEYS:
            if role := item.get(key):
                return ROLES.get(role := str(role)) or ROLES.get(role.strip().lower(), role)
        if item.get("type") in ("human", "ai", "system", "tool") and "content" in item:  # LangChain
            return ROLES[item["type"]]
    return None


def is_message(item: object) -> TypeGuard[dict[str, Any]]:
    """Whether this is an object with a speaker that we know, and a place for what is said."""
    return (
        isinstance(item, dict) and role_of(item) in ROLES and not item.keys().isdisjoint(SAID_KEYS)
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
    messages = [each for number, item in enumerate(value, 1) for each in _messages(item, number)]
    if tools := value[0].get("tools"):
        messages[0]["tools"] = tools
    return messages


def to_columns(prompt: object) -> tuple[str, str | None]:
    """A prompt's `text` and `messages`, from a text or from messages that await a reply."""
    return pack(parse(prompt))


def pack(messages: list[Message]) -> tuple[str, str | None]:
    """`to_columns` for messages that `parse` has checked."""
    asked = [message["content"] for message in messages if message["role"] == "user"]
    if not asked or messages[-1]["role"] not in ("user", "tool"):
        raise UserError(
            f"The conversation ends with a message by the {messages[-1]['role']}, but a prompt "
            "must end with the user's, or with the results of tools after it. Remove that "
            "message, or add the user's."
        )
    is_plain = len(messages) == 1 and "tools" not in messages[0]
    return asked[-1], None if is_plain else whole_characters(to_json(messages))


def from_columns(text: str, messages: str | None) -> list[Message]:
    """The messages that a table's `text` and `messages` stand for."""
    return parse(text) if messages is None else json.loads(messages)


def said(item: dict[str, Any], who: str = "The message") -> Said:
    """What one message holds. A refusal counts as its text."""
    if len(item) == 2 and item.get("role") in ROLES_OF_TALK and type(item.get("content")) is str:
        return Said(whole_characters(item["content"]))  # a million times in a large log
    content = _first(item, CONTENT_KEYS) or ""
    texts, thoughts = [], [_first(item, THINKING_KEYS)]
    calls = _listed(_first(item, ("tool_calls", "function_call")))
    if _first(item, ROLE_KEYS) in CALLERS:
        content, calls = "", _listed(decoded(content))
    if role_of(item) == "tool" and isinstance(item.get("error"), dict):  # as Inspect has it
        content = f"Error: {item['error'].get('message')}"
    for part in _listed(content) + [{"image": each} for each in _listed(item.get("images"))]:
        kind = part.get("type") if isinstance(part, dict) else None
        if kind in THINKING_PARTS or (isinstance(part, dict) and part.get("thought")):
            thoughts.append(None if part.get("redacted") else _first(part, SAID_KEYS))
        elif kind in CALL_PARTS:
            calls.append(part)
        elif kind in TEXT_PARTS and isinstance(text := _text_of(part, part is content), str):
            texts.append(text)
        elif role_of(item) == "tool" and kind is None:  # a result may be any JSON
            return Said(_json(content))
        else:
            raise UserError(
                f"{who} holds {part!r:.60}, which is no text. Images, sound and the like cannot "
                "be read: keep only texts, and calls to tools."
            )
    refusal = item["refusal"] if isinstance(item.get("refusal"), str) else ""
    thinking = "\n".join(thought for thought in thoughts if thought and isinstance(thought, str))
    return Said(
        whole_characters("".join(texts) or refusal),
        whole_characters(thinking) or None,
        [_call(call, who) for call in calls],
    )


def with_calls(text: str, calls: Sequence[Call]) -> str:
    """A message as scorers and baselines read it: its text, then each call as a line of JSON."""
    if not calls:
        return text
    lines = whole_characters("\n".join(_json(call["function"]) for call in calls))
    return text if text.endswith(lines) else f"{text}\n{lines}" if text else lines


def whole_characters(text: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer or Parquet file accepts."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return re.sub("[\ud800-\udfff]", "\ufffd", text)
    return text


def _messages(item: object, number: int) -> list[Message]:
    if type(item) is dict and len(item) == 2:  # the usual case, a million times in a large log
        role, text = item.get("role"), item.get("content")
        if role in ROLES_OF_TALK and type(text) is str:
            return [{"role": role, "content": whole_characters(text)}]
    if isinstance(item, dict) and item.get("type") == "function_call":  # OpenAI's Responses API
        item = {"role": "assistant", "content": [item]}
    elif isinstance(item, dict) and item.get("type") == "function_call_output":
        item = {"role": "tool", "content": item.get("output"), "tool_call_id": item.get("call_id")}
    if not is_message(item):
        raise UserError(
            f"Message {number} is {item!r:.60}. Give each message a `content` and a `role`, "
            "which is system, user, assistant or tool."
        )
    parts = _listed(item.get("content"))
    if results := [p for p in parts if isinstance(p, dict) and p.get("type") == "tool_result"]:
        rest = [part for part in parts if part not in results]  # Anthropic's lie in a user's turn
        items = [{"content": "", **part, "role": "tool"} for part in results]
        items += [{**item, "content": rest}] if rest else []
        return [message for each in items for message in _messages(each, number)]
    text, thinking, calls = said(item, f"Message {number}")
    message = Message(role=str(role_of(item)), content=text)
    if calls:
        message["tool_calls"] = list(calls)
    if calls and thinking:
        message["reasoning_content"] = thinking
    if message["role"] == "tool":
        if call := _first(item, ("tool_call_id", "tool_use_id")):
            message["tool_call_id"] = str(call)
        if name := _first(item, ("name", "function")):
            message["name"] = str(name)
    return [message]


def _text_of(part: object, is_whole: bool) -> object:
    if not isinstance(part, dict):
        return str(part) if is_whole and type(part) in (int, float) else part
    if is_whole and len(part) == 1 and isinstance(only := next(iter(part.values())), str):
        return only  # as in {"answer": "..."}
    return next(
        (part[key] for key in (*CONTENT_KEYS, "refusal") if part.get(key) is not None), None
    )


def _call(call: object, who: str) -> Call:
    outer = call if isinstance(call, dict) else {}
    inner = outer["function"] if isinstance(outer.get("function"), dict) else outer
    if not isinstance(name := _first(inner, ("name", "function")), str):
        raise UserError(f"{who} calls a tool with {call!r:.60}. Give it a `name` and `arguments`.")
    # APIs spell the arguments as JSON, where chat templates want the object.
    arguments = decoded(_first(inner, ("arguments", "input", "parameters")) or {})
    found: Call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return {"id": str(id), **found} if (id := _first(outer, ("call_id", "id"))) else found


def _first(item: dict[str, Any], keys: Sequence[str]) -> Any:
    return next((item[key] for key in keys if item.get(key) not in (None, "", [])), None)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) else [] if value is None else [value]


def decoded(value: Any) -> Any:
    """The list or object that a text spells in JSON, or else the value itself."""
    with suppress(TypeError, ValueError, RecursionError):
        return found if isinstance(found := json.loads(value), dict | list) else value
    return value
