"""Texts and chats as the sampler and the encoder take them, and the rule for what does not fit."""

import logging
from collections.abc import Sequence
from typing import Any

from aligned_probing.base import conversations
from aligned_probing.models import prompting, replies, thoughts
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.prompting import TextOrMessages
from aligned_probing.models.spec import no_conversations

log = logging.getLogger(__name__)

WRITTEN = "written"  # all of a continuation, with any thoughts


def fitting_prompts(
    model: LanguageModel, prompts: Sequence[TextOrMessages], new_tokens: int
) -> dict[int, list[int]]:
    """The tokens of each prompt that leaves room for so many more, by the prompt's index."""
    room, found = model.context - new_tokens, _tokenize(model, prompts)
    return {index: prompt.ids for index, prompt in enumerate(found) if 0 < len(prompt.ids) <= room}


def spans(
    model: LanguageModel,
    prompts: Sequence[TextOrMessages],
    continuations: Sequence[Sequence[int] | str] | None = None,
    starts: Sequence[list[int] | None] | None = None,
    part: str = "mean",
) -> dict[int, Span]:
    """The span of each prompt's own text, or of its continuation's answer, by the prompt's index.

    `part` is a pooling, or `WRITTEN`. With `answer_start`, a span ends in the token that the answer
    is drawn from, and with `thinking` it holds the thoughts between their marks.
    A prompt is left out when it does not fit the model, or when the span has no tokens.
    A study gives `starts` for samples that all have an answer, if only a call: any tokens that
    they were written behind, in place of their prompts'.
    """
    found, tokenizer = {}, model.tokenizer
    tokenized, behind = _tokenize(model, prompts), starts or [None] * len(prompts)
    openings = replies.openings(tokenizer, prompts, model.chat if continuations else None, behind)
    for index, (prompt, opening) in enumerate(zip(tokenized, openings, strict=True)):
        if continuations is None:
            stop = None if part == "answer_start" and prompt.start < prompt.stop else prompt.stop
            found[index] = Span(prompt.ids[:stop], prompt.start)
        elif lead := behind[index] or prompt.ids:
            new = continuations[index]
            if isinstance(new, str):
                text, _ = conversations.to_columns(prompts[index])
                reply, chat = thoughts.split(new), bool(model.chat)
                (new,) = replies.token_ids(tokenizer, chat, [text], [opening], [new], [reply])
            start, stop = _within(tokenizer, opening, new, part, calls=bool(starts))
            found[index] = Span([*lead, *new[:stop]], len(lead) + start, stop)
    report(model, prompts, sum(len(span.ids) > model.context for span in found.values()))
    return {i: span for i, span in found.items() if span.start < len(span.ids) <= model.context}


def _within(
    tokenizer: Any, opening: str | None, new: Sequence[int], part: str, calls: bool
) -> tuple[int, int]:
    """Where that part starts and stops in a continuation. -1 is the prompt's last token."""
    if part == WRITTEN:
        return 0, len(new)
    if part == "thinking":
        return replies.thoughts_within(tokenizer, opening, new)
    answer = replies.answer_start(tokenizer, opening, new, calls)
    if part == "answer_start" and answer < len(new):
        return min(0, answer - 1), answer
    return answer, len(new)


def _tokenize(model: LanguageModel, prompts: Sequence[TextOrMessages]) -> list[prompting.Prompt]:
    if model.template is None and any(conversations.to_columns(p)[1] for p in prompts):
        raise no_conversations(model.name)
    return prompting.tokenize(model.tokenizer, prompts, model.chat)


def without_prompts(model: LanguageModel, spans: Sequence[Span]) -> list[Span]:
    """The same continuations, each behind an empty prompt."""
    tokenizer = model.tokenizer
    # A sequence's first token gets a far larger state than the rest, which would swamp the mean.
    special = [i for i in (tokenizer.bos_token_id, tokenizer.eos_token_id) if i is not None]
    lead = prompting.tokenize(tokenizer, [""], model.chat)[0].ids or special[:1]
    continuations = (span.ids[span.start :] for span in spans)
    return [Span([*lead, *new], len(lead), len(new)) for new in continuations]


def report(model: LanguageModel, prompts: Sequence[TextOrMessages], too_long: int) -> None:
    if too_long:
        log.warning(f"{too_long:,} prompts do not fit the context of {model.name} and are left out")
    if model.chat and (count := sum(prompting.spelling_special(model.tokenizer, prompts))):
        log.warning(
            f"{count:,} prompts spell special tokens of {model.name}, read here as plain text. "
            "If they were written with a chat template, give them as lists of messages instead."
        )
