"""Writes a conversation out with a tokenizer's chat template, and tries what the template does."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cache, cached_property
from typing import Any

from jinja2 import Template, TemplateError
from jinja2.ext import loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

from aligned_probing.base.conversations import THINKING_KEYS, Message, parse, to_json
from aligned_probing.base.errors import UserError
from aligned_probing.models import thoughts
from aligned_probing.models.spec import TEMPLATES, ModelSpec

# Some chat templates print today's date, which would make every day's tokens differ.
# This macro takes the place of their clock. Jinja drops the line break behind it, and would
# otherwise drop one that begins the template.
_FIELDS = "".join(f" | replace('%{c}', '{date(2024, 7, 26):%{c}}')" for c in "aAbBdHIjmMpSyY")
PINNED_CLOCK = "{% macro strftime_now(form) %}{{ form" + _FIELDS + " }}{% endmacro %}\n"
MARKER, REPLY, REFUSED = "PromptTextMarker", "ReplyTextMarker", "TemplateRefusedThis"
# A template may add a text to a list, and `transformers` refuses a tool that is no object.
TEMPLATE_ERRORS = (TemplateError, TypeError, ValueError)
ANY_MARK = "|".join(map(re.escape, [*thoughts.MARKS.values(), *thoughts.MARKS]))
OTHER_TEMPLATE = "Name a tokenizer with a mended template under `tokenizer` in the model's entry."


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: Any
    template: int = 0  # index into `TEMPLATES`
    system: str | None = None  # None sends no system turn
    thinking: bool | None = False  # None leaves it to the chat template
    instruction: str = ""  # ends the system message, wherever that comes from

    def __post_init__(self) -> None:
        if not self.tokenizer.chat_template:
            raise UserError(
                f"{self.tokenizer.name_or_path} has no chat template. Give its catalogue entry "
                "kind: base, or a `tokenizer` that has one."
            )

    def render(self, messages: Sequence[Message], text: str | None = None) -> str:
        """All that the model reads before its reply. `text` is a further message by the user."""
        messages = [*messages, *([] if text is None else parse(text))]
        try:
            return self._apply(self._turns(messages), self.thinking)
        except TEMPLATE_ERRORS as error:
            raise self._fault(
                f"refuses the conversation that ends with {messages[-1]['content']!r:.60}: "
                f"{error}. Mend that conversation, or leave it out."
            ) from error

    def opening(self, messages: Sequence[Message] = ()) -> str | None:
        """The mark, if any, with which the template begins the model's thoughts for it."""
        return thoughts.left_open(self.render(marked(messages or parse(""), -1)))

    def reply(self, message: Message, tools: list[Any] | None) -> str:
        """What the template writes for the assistant's message, and whatever follows that."""
        asked = self._turns([{"role": "user", "content": MARKER, "tools": tools or []}])
        fields: Any = dict.fromkeys(THINKING_KEYS, message.get("reasoning_content"))
        turns = [*asked, message | fields if any(fields.values()) else message]
        try:
            prompt, whole = (self._apply(t, self.thinking, t is asked) for t in (asked, turns))
        except TEMPLATE_ERRORS as error:
            raise self._fault(f"refuses it: {error}.") from error
        start, written = (text.partition(MARKER)[2] for text in (prompt, whole))
        # A prompt may open or close thoughts that a finished turn leaves out.
        bare = re.sub(rf"({ANY_MARK})({ANY_MARK}|\s)*$", "", start)
        starts = [each for each in (start, bare, bare.rstrip()) if written.startswith(each)]
        shape = outline([message])
        if lost := _lost(shape, self._attempt([*asked, *shape], prompt=False)):
            raise self._fault(f"loses {lost}.")
        if not starts or message["content"].strip() not in written:
            raise self._fault("does not write its text behind the prompt.")
        return written.removeprefix(starts[0])

    def last_character(self) -> str:
        """Of a prompt, whatever its text."""
        return self._attempt(self._turns(parse(MARKER)))[-1:]

    def after_reply(self) -> str:
        """What the template writes behind the assistant's turn."""
        turns = [Message(role="user", content="Hello"), Message(role="assistant", content=MARKER)]
        return self._attempt(turns, prompt=False).partition(MARKER)[2].lstrip()

    def require_sound(self, shape: Sequence[Message] = ()) -> None:
        """Raise if the model would not see and answer a conversation with this `outline`.

        What the template refuses outright is left to `render`, which can name the conversation.
        """
        shape = shape or outline(parse(""))
        if (written := self._attempt(turns := self._turns(shape))) == REFUSED:
            return
        if shape[asked_at(shape)]["content"] not in written:
            raise self._fault(f"loses the prompt's text. {OTHER_TEMPLATE}")
        if lost := _lost(shape, written):
            roles = ", ".join(message["role"] for message in shape)
            raise self._fault(
                f"loses {lost} of a conversation whose roles are {roles:.200}. "
                "Mend or drop such conversations, or choose a model whose template takes them."
            )
        if lacking := self._unopened:
            raise self._fault(
                f"does not open the reply with {lacking!r:.60}, so the model would write that "
                f"itself: it must heed `add_generation_prompt`. {OTHER_TEMPLATE}"
            )
        self._require_thinking(turns)

    def _require_thinking(self, turns: list[Message]) -> None:
        heeds = self._switches(turns, False)
        if self.thinking and not heeds and self._switches(parse(MARKER), None):
            raise self._fault(
                "lets the model think only where there is no system message, not even an empty "
                "one. Set `system: null` and drop any other, or set `thinking: false`."
            )
        if (self.thinking or not heeds) and self._unknown_closing:
            raise self._fault(
                f"closes the model's thoughts with {self._unknown_closing!r:.60}, an unknown mark, "
                "so they would be scored as its answer. "
                + ("Set `thinking: false`." if heeds else "Choose another model.")
            )

    @cached_property
    def roles_in_parts(self) -> set[str]:
        """A template for images may read only lists of parts, and lose a plain text."""

        def shows(role: str, in_parts: set[str]) -> bool:
            for roles in (["user"], ["system", "user"], ["user", "assistant", "user"]):
                turns = [Message(role=r, content=MARKER if r == role else "Hello") for r in roles]
                with suppress(*TEMPLATE_ERRORS):
                    if MARKER in self._write(turns, in_parts, add_generation_prompt=True):
                        return True
            return False

        every = {"system", "user", "assistant"}
        if shows("user", set()) or not shows("user", every):
            return set()
        return {role for role in every if not shows(role, every - {role})}

    @cached_property
    def _has_system_role(self) -> bool:
        """Some templates raise on a system message; others drop it without a word."""
        turns = [Message(role="system", content=MARKER), Message(role="user", content="Hello")]
        return MARKER in self._attempt(turns)

    @cached_property
    def _unopened(self) -> str:
        """What the template writes before an earlier reply, if it leaves that to the model now."""
        asked = self._turns(parse(MARKER))
        answered = [*asked, Message(role="assistant", content=REPLY)]
        prompt, ended = self._attempt(asked), self._attempt(answered, prompt=False)
        later = self._attempt([*answered, Message(role="user", content="Hello")])
        if REPLY not in later:
            return ""
        written, usual = _between(prompt, MARKER, REPLY), _between(later, MARKER, REPLY)
        lacking = usual[len(os.path.commonprefix([written, usual])) :]  # noqa: RUF071
        # Some templates begin a reply when they are told to, and others behind every conversation.
        told = prompt.strip() != self._attempt(asked, prompt=False).strip()
        always = not _between(later, REPLY, MARKER).startswith(_between(ended, REPLY, MARKER))
        # After its own name, a model may have a choice to make, such as gpt-oss's of a channel.
        return "" if (told or always) and "assistant" not in lacking.lower() else lacking

    @cached_property
    def _unknown_closing(self) -> str:
        """What the template writes between thoughts and answer, if `thoughts` does not know it."""
        fields = dict.fromkeys(THINKING_KEYS, MARKER)
        reply: Any = {"role": "assistant", "content": REPLY, **fields}
        written = self._attempt([*self._turns(parse("Hello")), reply], prompt=False)
        closing, found, _ = written.partition(MARKER)[2].partition(REPLY)
        return closing.strip() if found and thoughts.split(closing).thinking is None else ""

    def _switches(self, turns: list[Message], other: bool | None) -> bool:
        """Whether the prompt is another with thinking switched on than with the `other` setting."""
        with suppress(*TEMPLATE_ERRORS):
            return self._apply(turns, True) != self._apply(turns, other)
        return False

    def _turns(self, messages: Sequence[Message]) -> list[Message]:
        (own, user), last = TEMPLATES[self.template], asked_at(messages)
        turns = marked(messages, last, user.replace("{text}", messages[last]["content"]))
        system = turns.pop(0)["content"] if turns[0]["role"] == "system" else own or self.system
        if self.instruction:
            system = "\n\n".join(filter(None, [system, self.instruction]))
        if system is not None and self._has_system_role:
            turns.insert(0, Message(role="system", content=system))
        elif system:
            joint = "" if system.endswith("\n") else "\n\n"
            turns = marked(turns, 0, system + joint + turns[0]["content"])
        if tools := messages[0].get("tools"):
            turns[0] = {**turns[0], "tools": tools}
        return turns

    def _attempt(self, turns: list[Message], prompt: bool = True) -> str:
        with suppress(*TEMPLATE_ERRORS):
            return self._apply(turns, self.thinking, prompt)
        return REFUSED

    def _apply(self, turns: list[Message], thinking: bool | None, prompt: bool = True) -> str:
        options = {"add_generation_prompt": prompt, **thoughts.SWITCHES[thinking]}
        return self._write(turns, self.roles_in_parts, **options)

    def _write(self, turns: list[Message], in_parts: set[str], **options: Any) -> str:
        messages: list[dict[str, Any]] = [dict(turn) for turn in turns]
        tools = turns[0].get("tools") or None
        for turn in messages:
            turn.pop("tools", None)
            if "reasoning_content" in turn and not turn["content"]:  # gpt-oss's refuses both
                turn |= dict.fromkeys(THINKING_KEYS, turn["reasoning_content"])
            if turn["role"] in in_parts:
                turn["content"] = [{"type": "text", "text": turn["content"]}]
        pinned = PINNED_CLOCK + self.tokenizer.get_chat_template(tools=tools)
        return self.tokenizer.apply_chat_template(
            messages, tools=tools, tokenize=False, chat_template=pinned, **options
        )

    def _fault(self, what: str) -> UserError:
        return UserError(f"The chat template of {self.tokenizer.name_or_path} {what}")


def asked_at(messages: Sequence[Message]) -> int:
    """The index of the user's last message. Only calls and their results may follow it."""
    return max(index for index, message in enumerate(messages) if message["role"] == "user")


def marked(messages: Sequence[Message], index: int, text: str = MARKER) -> list[Message]:
    found = list(messages)
    found[index] = {**found[index], "content": text}
    return found


def outline(messages: Sequence[Message]) -> list[Message]:
    """The conversation with a mark in place of each part that the model must get to see."""

    def named(item: Any, **marks: object) -> Any:
        if isinstance(item, dict) and isinstance(item.get("function"), dict):
            return item | {"function": item["function"] | marks}
        return item | marks if isinstance(item, dict) else item

    found = []
    for number, message in enumerate(messages, 1):
        turn = message.copy()
        if "tool_calls" in turn:  # many templates leave out the text beside a call, by design
            mark = f"{MARKER}call_{{}}_in_message_{number}X".format
            calls = enumerate(turn["tool_calls"], 1)
            turn["tool_calls"] = [named(call, arguments={"a": mark(n)}) for n, call in calls]
        else:
            turn["content"] = f"{MARKER}message_{number}X"
        if "tools" in turn:
            tools = enumerate(turn["tools"], 1)
            turn["tools"] = [
                named(t, name=f"{MARKER}the_definition_of_tool_{n}X") for n, t in tools
            ]
        found.append(turn)
    return found


def _lost(shape: Sequence[Message], written: str) -> str:
    """The first part of an `outline` that a template has not written."""
    parts = re.finditer(rf"{MARKER}(\w+?\d)X", to_json(shape))
    return next((part[1].replace("_", " ") for part in parts if part[0] not in written), "")


def chat_format(spec: ModelSpec, tokenizer: Any) -> ChatFormat | None:
    """None for a base model, or for a tokenizer with no template, which logged samples allow."""
    if spec.kind != "instruct" or not tokenizer.chat_template:
        return None
    return ChatFormat(tokenizer, spec.template, spec.system, spec.thinking)


@dataclass(frozen=True)
class PlainTemplate:
    """Takes a tokenizer's place in a `ChatFormat` for planning, which cannot wait for torch."""

    chat_template: str
    name_or_path: str = ""

    def get_chat_template(self, tools: object = None) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: list[Any], chat_template: str, **options: Any) -> str:
        ends = {"bos_token": "<s>", "eos_token": "</s>", "documents": None}
        return _compiled(chat_template).render(messages=messages, **ends, **options)


@cache
def _compiled(template: str) -> Template:
    # With no `raise_exception`, a template that calls it fails as well.
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
    )
    return jinja.from_string(re.sub(r"(\{%-?\s*(end)?)generation\b", r"\1with", template))


def _between(text: str, first: str, last: str) -> str:
    """Without white space and the marks of thoughts, in which a template's turns may differ."""
    return re.sub(rf"{ANY_MARK}|\s", "", text.partition(first)[2].partition(last)[0])
