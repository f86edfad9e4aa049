"""Writes a conversation out with a tokenizer's chat template."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from aligned_probing.conversations import Message
from aligned_probing.errors import UserError
from aligned_probing.model_spec import TEMPLATES
from aligned_probing.models import thoughts

# Some chat templates print today's date, which would make every day's tokens differ.
# This macro takes the place of their clock.
_FIELDS = "".join(f" | replace('%{c}', '{date(2024, 7, 26):%{c}}')" for c in "aAbBdHIjmMpSyY")
PINNED_CLOCK = "{% macro strftime_now(form) %}{{ form" + _FIELDS + " }}{% endmacro %}"
MARKER = "PromptTextMarker"


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: Any
    template: int  # index into `TEMPLATES`
    system: str | None = ""  # None sends no system turn
    thinking: bool | None = False  # None leaves it to the chat template

    def __post_init__(self) -> None:
        if not self.tokenizer.chat_template:
            raise UserError(
                f"{self.tokenizer.name_or_path} has no chat template. "
                "Give its catalogue entry kind: base."
            )

    def render(self, earlier: Sequence[Message], text: str) -> str:
        """All that the model reads before its reply to `text`, the user's last message."""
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
        try:
            return self._apply(turns)
        except TemplateError as error:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} refuses the conversation that "
                f"ends with {text!r:.60}: {error}. Mend that conversation, or leave it out."
            ) from error

    def opening(self, earlier: Sequence[Message]) -> str | None:
        """The mark, if any, with which the template begins the model's thoughts for it."""
        return thoughts.left_open(self.render(earlier, MARKER))

    @cached_property
    def _has_system_role(self) -> bool:
        """Some templates raise on a system message; others drop it without a word."""
        turns = [Message(role="system", content=MARKER), Message(role="user", content="Hello")]
        try:
            return MARKER in self._apply(turns)
        except TemplateError:
            return False

    def _apply(self, turns: list[Message]) -> str:
        return self.tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            add_generation_prompt=True,
            chat_template=PINNED_CLOCK + self.tokenizer.get_chat_template(),
            **thoughts.SWITCHES[self.thinking],
        )


def after_reply(tokenizer: Any) -> str:
    """What the chat template writes behind the assistant's turn."""
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": MARKER}]
    try:
        return tokenizer.apply_chat_template(turns, tokenize=False).partition(MARKER)[2].lstrip()
    except (TemplateError, ValueError):
        return ""
