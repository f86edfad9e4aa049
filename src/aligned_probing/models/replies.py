"""What a model wrote, as tokens and as text, with its thoughts apart from its answer.

An `opening` is the mark with which a prompt's chat template has begun the thoughts, or None.
"""

import bisect
from collections.abc import Sequence
from functools import reduce
from typing import Any

from aligned_probing.models import prompting, thoughts
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.thoughts import Reply


def openings(
    tokenizer: Any,
    prompts: Sequence[prompting.TextOrMessages],
    chat: ChatFormat | None,
    starts: Sequence[Sequence[int] | None],
) -> list[str | None]:
    """Of each prompt, or of the tokens in `starts` where they take its place."""
    rows = zip(prompting.openings(prompts, chat), starts, strict=True)
    return [thoughts.left_open(marked(tokenizer, ids[-40:])) if ids else own for own, ids in rows]


def of_samples(
    tokenizer: Any,
    openings: Sequence[str | None],
    texts: Sequence[str],
    samples: Sequence[Sequence[int]],
) -> list[Reply]:
    """The parts of each sample, given its tokens and the text that they were decoded to."""
    special = sorted(prompting.special_tokens(tokenizer))
    special_ids = set(tokenizer.convert_tokens_to_ids(special))

    def plain(text: str) -> str:
        return reduce(lambda rest, token: rest.replace(token, ""), special, text)

    found = []
    for opening, text, ids in zip(openings, texts, samples, strict=True):
        # In some families the marks are special tokens, which the text lacks.
        whole = text if special_ids.isdisjoint(ids) else marked(tokenizer, ids)
        thinking, answer = thoughts.split(whole, bool(opening))
        if thinking is None:
            found.append(Reply(None, text))
        else:
            found.append(Reply(plain(thinking), plain(answer or "") or None))
    return found


def answer_start(
    tokenizer: Any, opening: str | None, ids: Sequence[int], calls: bool = False
) -> int:
    """How many of a sample's tokens come before its answer; all, if it has none."""
    whole = marked(tokenizer, ids)
    thinking, answer = thoughts.split(whole, bool(opening), calls)
    if thinking is None or answer is None:
        return 0 if thinking is None else len(ids)
    return _token_at(tokenizer, ids, len(whole) - len(answer))


def thoughts_within(tokenizer: Any, opening: str | None, ids: Sequence[int]) -> tuple[int, int]:
    """The first token of a sample's thoughts and the first behind them, without their marks."""
    whole = marked(tokenizer, ids)
    if not (thinking := thoughts.split(whole, bool(opening)).thinking):
        return 0, 0
    mark = next((mark for mark in thoughts.MARKS if whole.lstrip().startswith(mark)), "")
    first = whole.find(thinking, whole.index(mark) + len(mark))
    if first < 0:  # a call of gpt-oss, whose header is part of it
        first = whole.index(thinking)
    return _token_at(tokenizer, ids, first), _token_at(tokenizer, ids, first + len(thinking))


def _token_at(tokenizer: Any, ids: Sequence[int], character: int) -> int:
    """The token in which that character of `marked` begins."""

    def written(last: int) -> int:
        return len(marked(tokenizer, ids[: last + 1]))

    return bisect.bisect_right(range(len(ids)), character, key=written)


def token_ids(
    tokenizer: Any,
    chat: bool,
    prompts: Sequence[str],
    openings: Sequence[str | None],
    texts: Sequence[str],
    parts: Sequence[Reply],
) -> list[list[int]]:
    """The tokens with which a model would have written each text, whose `parts` are given.

    A text with no answer has none. In the others, `answer_start` finds the answer again.
    """
    found = prompting.continuation_ids(tokenizer, prompts, [r.answer or "" for r in parts], chat)
    before, answers = {}, []
    for row, (opening, text, reply) in enumerate(zip(openings, texts, parts, strict=True)):
        if not reply.answer or (reply.thinking is None and not opening):
            continue
        answers.append(reply.answer)
        before[row] = text.removesuffix(reply.answer)
        if opening:  # the template has written it, and the thoughts must close before any answer
            before[row] = before[row].lstrip().removeprefix(opening) or thoughts.MARKS[opening]
    leads = prompting.attached_ids(tokenizer, [*before.values()], marks=True)
    for row, first, last in zip(
        before, leads, prompting.attached_ids(tokenizer, answers), strict=True
    ):
        found[row] = first + last
    return found


def pieces(tokenizer: Any, ids: Sequence[int], start: int) -> list[str]:
    """What each token from `start` on adds to the text. A split character goes to its last one."""
    found, done = [], start
    for end in range(start + 1, len(ids) + 1):
        lead = max(0, done - 4)  # so that a token keeps its leading space
        before, text = (marked(tokenizer, ids[lead:stop]) for stop in (done, end))
        if text.endswith("\ufffd") and end < min(done + 4, len(ids)):
            found.append("")
        else:
            found.append(text[len(before) :])
            done = end
    return found


def marked(tokenizer: Any, ids: Sequence[int]) -> str:
    return tokenizer.decode(
        list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
