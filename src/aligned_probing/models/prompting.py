"""Between text and tokens: a prompt's tokens, the span of its own text, and decoding."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from aligned_probing.base import conversations
from aligned_probing.base.conversations import Message
from aligned_probing.base.errors import UserError
from aligned_probing.models.chat import MARKER, ChatFormat, asked_at, marked, outline

TextOrMessages = str | list[Message]
# Stands in for a special token that a message spells, with its bytes in hex.
SPELT = re.compile("SpeltToken([0-9a-f]+)X")
AS_TEMPLATE = {"add_special_tokens": False, "split_special_tokens": False}  # it has a start token


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    # ids[start:stop] are the text itself, or the user's last message with all that follows it
    start: int
    stop: int
    spells_special: bool


def tokenize(
    tokenizer: Any, prompts: Sequence[TextOrMessages], chat: ChatFormat | None = None
) -> list[Prompt]:
    """Bare texts, or chats in that format. A prompt's own text never yields a special token."""
    if not prompts:
        return []
    spelt, parsed = spelling_special(tokenizer, prompts), list(map(conversations.parse, prompts))
    if chat is None:
        texts = [messages[-1]["content"] for messages in parsed]
        encoded = tokenizer(texts, split_special_tokens=True, return_special_tokens_mask=True)
        rows = zip(encoded["input_ids"], encoded["special_tokens_mask"], spelt, strict=True)
        return [_bare_prompt(*row) for row in rows]
    for shape in {conversations.to_json(s): s for s in map(outline, parsed)}.values():
        chat.require_sound(shape)
    found, alone = [], chat.render([], MARKER)
    for messages, spells in zip(parsed, spelt, strict=True):
        asked, last = asked_at(messages), messages[-1]["content"]
        if spells:
            messages = masked(tokenizer, messages)
        start = alone if _is_plain(messages) else chat.render(marked(messages, asked))
        end = chat.render(marked(messages, -1)) if (results := messages[asked + 1 :]) else start
        whole = chat.render(messages if results else marked(messages, -1, last))
        around = start.rpartition(MARKER)[0], end.rpartition(MARKER)[2]
        found.append(_chat_prompt(tokenizer, whole, *around, spells, bool(results)))
    return found


def openings(prompts: Sequence[TextOrMessages], chat: ChatFormat | None) -> list[str | None]:
    """For each prompt, the mark with which the chat template begins the model's thoughts."""
    if chat is None:
        return [None] * len(prompts)
    alone, parsed = chat.opening(), map(conversations.parse, prompts)
    return [alone if _is_plain(messages) else chat.opening(messages) for messages in parsed]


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
        # Where a template ends in no white space, as with `[/INST]`, its replies begin with one.
        end = ChatFormat(tokenizer).last_character() if tokenizer.chat_template else ""
        return (attached_ids if end.isspace() else plain_ids)(tokenizer, texts)
    distinct = list(dict.fromkeys(prompts))
    starts = dict(zip(distinct, plain_ids(tokenizer, distinct), strict=True))
    found = plain_ids(tokenizer, [p + text for p, text in zip(prompts, texts, strict=True)])
    spanned = [row for row, p in enumerate(prompts) if found[row][: len(starts[p])] != starts[p]]
    alone = dict(zip(spanned, attached_ids(tokenizer, [texts[r] for r in spanned]), strict=True))
    return [alone.get(row, found[row][len(starts[p]) :]) for row, p in enumerate(prompts)]


def attached_ids(tokenizer: Any, texts: Sequence[str], marks: bool = False) -> list[list[int]]:
    """Tokens for texts that follow other tokens, so with no space put before them.

    With `marks`, a text may hold special tokens.
    """

    def encoded(texts: Sequence[str]) -> list[list[int]]:
        if marks:
            return tokenizer(list(texts), **AS_TEMPLATE)["input_ids"]
        return plain_ids(tokenizer, texts)

    if not texts:
        return []
    (word,) = encoded(["a"])
    # The space goes to a lead that is cut off again. Few tokens span the end of any of these.
    for lead in ("", "\n", "\ue000", "0", "|"):
        start, trial = encoded([lead, lead + "a"])
        new = trial[len(start) :]
        if new and not decode(tokenizer, word, [new])[0].startswith(" "):
            found = encoded([lead + text for text in texts])
            if all(ids[: len(start)] == start for ids in found):
                return [ids[len(start) :] for ids in found]
    raise UserError(
        f"The tokenizer of {tokenizer.name_or_path} cannot go on with a text such as "
        f"{texts[0]!r:.60} without a space before it. Let each prompt end where a word ends."
    )


def spelling_special(tokenizer: Any, prompts: Sequence[TextOrMessages]) -> list[bool]:
    """Whether each prompt spells a special token."""
    special = special_tokens(tokenizer)
    special |= {conversations.to_json(token)[1:-1] for token in special}
    texts = (p if isinstance(p, str) else conversations.to_json(p) for p in prompts)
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
    after = ChatFormat(tokenizer, thinking=None).after_reply()
    closing = [token for token in special_tokens(tokenizer) if after.startswith(token)]
    return [tokenizer.convert_tokens_to_ids(max(closing, key=len))] if closing else []


def special_tokens(tokenizer: Any) -> set[str]:
    added = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return {*tokenizer.all_special_tokens, *added}


def _bare_prompt(ids: list[int], added: list[int], spells_special: bool) -> Prompt:
    own = [index for index, flag in enumerate(added) if not flag]
    if not own:
        return Prompt([], 0, 0, spells_special)
    # An end token that the tokenizer appends would tell the model to start another text.
    return Prompt(ids[: own[-1] + 1], own[0], own[-1] + 1, spells_special)


def _is_plain(messages: list[Message]) -> bool:
    return len(messages) == 1 and "tools" not in messages[0]


def masked(tokenizer: Any, messages: list[Message]) -> list[Message]:
    """With each special token that they spell, in a call or a tool too, hidden from a template."""
    special = sorted(special_tokens(tokenizer), key=lambda token: (-len(token), token))

    def hidden(value: Any) -> Any:
        if isinstance(value, dict):
            return {hidden(key): hidden(each) for key, each in value.items()}
        for token in special if isinstance(value, str) else ():
            value = value.replace(token, f"SpeltToken{token.encode().hex()}X")
        return list(map(hidden, value)) if isinstance(value, list) else value

    return hidden(messages)


def unmasked_ids(tokenizer: Any, text: str, attached: bool = False) -> list[int]:
    """The template's special tokens stay special; those that `masked` hid become plain text."""
    ids = []
    for number, piece in enumerate(SPELT.split(text)):
        if number % 2:
            spelt = [bytes.fromhex(piece).decode()]
            ids += (attached_ids if attached else plain_ids)(tokenizer, spelt)[0]
        elif attached:
            ids += attached_ids(tokenizer, [piece], marks=True)[0]
        else:
            ids += tokenizer(piece, **AS_TEMPLATE)["input_ids"]
    return ids


def _chat_prompt(
    tokenizer: Any, whole: str, before: str, after: str, special: bool, results: bool
) -> Prompt:
    # A template that trims the message can take white space from either side of the text.
    first = len(before if whole.startswith(before) else before.rstrip())
    last = len(whole) - len(after)
    if not (whole.startswith(before.rstrip()) and whole.endswith(after)):
        raise UserError(
            f"The chat template of {tokenizer.name_or_path} changes with the prompt's text, so "
            "the text's tokens cannot be found. Use another template, or kind: base."
        )
    if special:
        head, tail = (unmasked_ids(tokenizer, part) for part in (whole[:first], after))
        text = whole[first:last]
        own = unmasked_ids(tokenizer, text, True) if results else plain_ids(tokenizer, [text])[0]
        return Prompt(head + own + tail, len(head), len(head) + len(own), True)
    encoded = tokenizer(whole, return_offsets_mapping=True, **AS_TEMPLATE)
    own = [
        index
        for index, (begin, end) in enumerate(encoded["offset_mapping"])
        if (begin < last and end > first) or first < begin == end < last
    ]
    return Prompt(encoded["input_ids"], own[0] if own else 0, own[-1] + 1 if own else 0, False)
