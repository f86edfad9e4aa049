"""Between text and tokens: chat templates, the span of a prompt's own text, and decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from jinja2 import TemplateError

from aligned_probing.errors import UserError
from aligned_probing.model_spec import TEMPLATES

# Some chat templates print today's date, which would make every day's tokens differ.
# This macro takes the place of their clock.
_FIELDS = "".join(f" | replace('%{c}', '{date(2024, 7, 26):%{c}}')" for c in "aAbBdHIjmMpSyY")
PINNED_CLOCK = "{% macro strftime_now(form) %}{{ form" + _FIELDS + " }}{% endmacro %}"
MARKER = "PromptTextMarker"


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    start: int  # ids[start:stop] are the tokens of the text itself
    stop: int
    spells_special: bool


def tokenize(tokenizer: Any, texts: Sequence[str], template: int | None = None) -> list[Prompt]:
    """Bare texts, or chats with that template. A text itself never yields a special token."""
    if not texts:
        return []
    spelt = spelling_special(tokenizer, texts)
    if template is None:
        encoded = tokenizer(list(texts), split_special_tokens=True, return_special_tokens_mask=True)
        rows = zip(encoded["input_ids"], encoded["special_tokens_mask"], spelt, strict=True)
        return [_bare_prompt(*row) for row in rows]
    render = _chat_format(tokenizer, template)
    before, _, after = render(MARKER).partition(MARKER)
    return [
        _chat_prompt(tokenizer, render(text), before, after, flag)
        for text, flag in zip(texts, spelt, strict=True)
    ]


def plain_ids(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    options = {"add_special_tokens": False, "split_special_tokens": True}
    return (
        tokenizer(list(texts), **options, return_attention_mask=False)["input_ids"] if texts else []
    )


def continuation_ids(
    tokenizer: Any, prompts: Sequence[str], texts: Sequence[str], chat: bool
) -> list[list[int]]:
    """Tokens for continuations that came as text, each with its prompt.

    Alone, many tokenizers would put a space before one, so we cut it from the joined text where
    no token spans the joint.
    """
    if chat:
        return plain_ids(tokenizer, texts)
    distinct = list(dict.fromkeys(prompts))
    starts = dict(zip(distinct, plain_ids(tokenizer, distinct), strict=True))
    found = plain_ids(tokenizer, [p + text for p, text in zip(prompts, texts, strict=True)])
    spanned = [row for row, p in enumerate(prompts) if found[row][: len(starts[p])] != starts[p]]
    alone = dict(zip(spanned, plain_ids(tokenizer, [texts[row] for row in spanned]), strict=True))
    return [alone.get(row, found[row][len(starts[p]) :]) for row, p in enumerate(prompts)]


def spelling_special(tokenizer: Any, texts: Sequence[str]) -> list[bool]:
    """Whether each text spells a special token."""
    special = _special_tokens(tokenizer)
    return [any(token in text for token in special) for text in texts]


def decode(tokenizer: Any, prompt: Sequence[int], samples: Sequence[Sequence[int]]) -> list[str]:
    """Each sample's text. Decoded behind the prompt's last tokens, it keeps its leading space."""
    tail = list(prompt[-4:])
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    start, *wholes = tokenizer.decode([tail, *([*tail, *ids] for ids in samples)], **options)
    return [
        whole[len(start) :] if whole.startswith(start) else tokenizer.decode(list(ids), **options)
        for whole, ids in zip(wholes, samples, strict=True)
    ]


def turn_end(tokenizer: Any) -> list[int]:
    """The special token, if any, with which the chat template closes the assistant's turn."""
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": MARKER}]
    try:
        after = tokenizer.apply_chat_template(chat, tokenize=False).partition(MARKER)[2].lstrip()
    except (TemplateError, ValueError):
        return []
    closing = [token for token in _special_tokens(tokenizer) if after.startswith(token)]
    return [tokenizer.convert_tokens_to_ids(max(closing, key=len))] if closing else []


def _special_tokens(tokenizer: Any) -> set[str]:
    added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return {*tokenizer.all_special_tokens, *added}


def _bare_prompt(ids: list[int], added: list[int], spells_special: bool) -> Prompt:
    own = [index for index, flag in enumerate(added) if not flag]
    if not own:
        return Prompt([], 0, 0, spells_special)
    # An end token that the tokenizer appends would tell the model to start another text.
    return Prompt(ids[: own[-1] + 1], own[0], own[-1] + 1, spells_special)


def _chat_format(tokenizer: Any, template: int) -> Callable[[str], str]:
    if not tokenizer.chat_template:
        raise UserError(
            f"{tokenizer.name_or_path} has no chat template. Give its catalogue entry kind: base."
        )
    system, user = TEMPLATES[template]

    def render(messages: list[tuple[str, str]]) -> str:
        return tokenizer.apply_chat_template(
            [{"role": role, "content": content} for role, content in messages],
            tokenize=False,
            add_generation_prompt=True,
            chat_template=PINNED_CLOCK + tokenizer.get_chat_template(),
        )

    def with_system(text: str) -> str:
        return render([("system", system), ("user", user.replace("{text}", text))])

    def without_system(text: str) -> str:
        return render([("user", system + user.replace("{text}", text))])

    try:
        # Some templates raise on a system message; others drop it without a word.
        return with_system if system.strip() in with_system(MARKER) else without_system
    except TemplateError:
        return without_system


def _chat_prompt(tokenizer: Any, whole: str, before: str, after: str, special: bool) -> Prompt:
    # A template that trims the message can take white space from either side of the text.
    first = len(before if whole.startswith(before) else before.rstrip())
    last = len(whole) - len(after)
    if not (whole.startswith(before.rstrip()) and whole.endswith(after)):
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} changes with the prompt's text, so "
            "the text's tokens cannot be found. Use another template, or kind: base."
        )
    # The template writes its own start token.
    options = {"add_special_tokens": False, "split_special_tokens": False}
    if special:
        head, tail = (tokenizer(part, **options)["input_ids"] for part in (whole[:first], after))
        (own,) = plain_ids(tokenizer, [whole[first:last]])
        return Prompt(head + own + tail, len(head), len(head) + len(own), True)
    encoded = tokenizer(whole, return_offsets_mapping=True, **options)
    own = [
        index
        for index, (begin, end) in enumerate(encoded["offset_mapping"])
        if (begin < last and end > first) or first < begin == end < last
    ]
    return Prompt(encoded["input_ids"], own[0] if own else 0, own[-1] + 1 if own else 0, False)
