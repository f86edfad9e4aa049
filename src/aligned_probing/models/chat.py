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

from aligned_probing.base.conversations import Message
from aligned_probing.base.errors import UserError
from aligned_probing.models import thoughts
from aligned_probing.models.spec import TEMPLATES, ModelSpec

# Some chat templates print today's date, which would make every day's tokens differ.
# This macro takes the place of their clock. Jinja drops the line break behind it, and would
# otherwise drop one that begins the template.
_FIELDS = "".join(f" | replace('%{c}', '{date(2024, 7, 26):%{c}}')" for c in "aAbBdHIjmMpSyY")
PINNED_CLOCK = "{% macro strftime_now(form) %}{{ form" + _FIELDS + " }}{% endmacro %}\n"
MARKER, REPLY, REFUSED = "PromptTextMarker", "ReplyTextMarker", "TemplateRefusedThis"
TEMPLATE_ERRORS = (TemplateError, TypeError)  # the second where it adds a text to a list
OTHER_TEMPLATE = "Name a tokenizer with a mended template under `tokenizer` in the model's entry."


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: Any
    template: int = 0  # index into `TEMPLATES`
    system: str | None = None  # None sends no system turn
    thinking: bool | None = False  # None leaves it to the chat template

    def __post_init__(self) -> None:
        if not self.tokenizer.chat_template:
            raise UserError(
                f"{self.tokenizer.name_or_path} has no chat template. Give its catalogue entry "
                "kind: base, or a `tokenizer` that has one."
            )

    def render(self, earlier: Sequence[Message], text: str) -> str:
        """All that the model reads before its reply to `text`, the user's last message."""
        try:
            return self._apply(self._turns(earlier, text), self.thinking)
        except TEMPLATE_ERRORS as error:
            raise self._fault(
                f"refuses the conversation that ends with {text!r:.60}: {error}. "
                "Mend that conversation, or leave it out."
            ) from error

    def opening(self, earlier: Sequence[Message]) -> str | None:
        """The mark, if any, with which the template begins the model's thoughts for it."""
        return thoughts.left_open(self.render(earlier, MARKER))

    def last_character(self) -> str:
        """Of a prompt, whatever its text."""
        return self._attempt(self._turns([], MARKER))[-1:]

    def after_reply(self) -> str:
        """What the template writes behind the assistant's turn."""
        turns = [Message(role="user", content="Hello"), Message(role="assistant", content=MARKER)]
        return self._attempt(turns, prompt=False).partition(MARKER)[2].lstrip()

    def require_sound(self, roles: Sequence[str] = ()) -> None:
        """Raise if the model would not answer a conversation with these roles before its last turn.

        What the template refuses outright is left to `render`, which can name the conversation.
        """
        earlier = [Message(role=role, content=f"{MARKER}{n}X") for n, role in enumerate(roles)]
        turns = self._turns(earlier, f"{MARKER}X")
        if (written := self._attempt(turns)) == REFUSED:
            return
        if f"{MARKER}X" not in written:
            raise self._fault(f"loses the prompt's text. {OTHER_TEMPLATE}")
        for number, message in enumerate(earlier, 1):
            if message["content"] not in written:
                raise self._fault(
                    f"loses message {number} of a conversation whose roles are "
                    f"{', '.join([*roles, 'user']):.200}. Mend or drop such conversations."
                )
        if lacking := self._unopened:
            raise self._fault(
                f"does not open the reply with {lacking!r:.60}, so the model would write that "
                f"itself: it must heed `add_generation_prompt`. {OTHER_TEMPLATE}"
            )
        self._require_thinking(turns)

    def _require_thinking(self, turns: list[Message]) -> None:
        heeds = self._switches(turns, False)
        if self.thinking and not heeds and self._switches(turns[-1:], None):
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
        asked = self._turns([], MARKER)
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
        fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), MARKER)
        reply: Any = {"role": "assistant", "content": REPLY, **fields}
        written = self._attempt([*self._turns([], "Hello"), reply], prompt=False)
        closing, found, _ = written.partition(MARKER)[2].partition(REPLY)
        return closing.strip() if found and thoughts.split(closing).thinking is None else ""

    def _switches(self, turns: list[Message], other: bool | None) -> bool:
        """Whether the prompt is another with thinking switched on than with the `other` setting."""
        with suppress(*TEMPLATE_ERRORS):
            return self._apply(turns, True) != self._apply(turns, other)
        return False

    def _turns(self, earlier: Sequence[Message], text: str) -> list[Message]:
        instruction, user = TEMPLATES[self.template]
        turns = [*earlier, Message(role="user", content=user.replace("{text}", text))]
        system = (
            turns.pop(0)["content"] if turns[0]["role"] == "system" else instruction or self.system
        )
        if system is not None and self._has_system_role:
            turns.insert(0, Message(role="system", content=system))
        elif system:
            joint = "" if system.endswith("\n") else "\n\n"
            turns[0] = Message(role=turns[0]["role"], content=system + joint + turns[0]["content"])
        return turns

    def _attempt(self, turns: list[Message], prompt: bool = True) -> str:
        with suppress(*TEMPLATE_ERRORS):
            return self._apply(turns, self.thinking, prompt)
        return REFUSED

    def _apply(self, turns: list[Message], thinking: bool | None, prompt: bool = True) -> str:
        options = {"add_generation_prompt": prompt, **thoughts.SWITCHES[thinking]}
        return self._write(turns, self.roles_in_parts, **options)

    def _write(self, turns: list[Message], in_parts: set[str], **options: Any) -> str:
        messages = [
            {**turn, "content": [{"type": "text", "text": turn["content"]}]}
            if turn["role"] in in_parts
            else turn
            for turn in turns
        ]
        pinned = PINNED_CLOCK + self.tokenizer.get_chat_template()
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, chat_template=pinned, **options
        )

    def _fault(self, what: str) -> UserError:
        return UserError(f"The chat template of {self.tokenizer.name_or_path} {what}")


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

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: list[Any], chat_template: str, **options: Any) -> str:
        ends = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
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
    marks = "|".join(map(re.escape, [*thoughts.MARKS.values(), *thoughts.MARKS]))
    return re.sub(rf"{marks}|\s", "", text.partition(first)[2].partition(last)[0])
