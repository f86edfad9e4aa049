"""What a model wrote, as tokens and as text, with its thoughts apart from its answer.

An `opening` is the mark with which a prompt's chat template has begun the thoughts, or None.
"""

import bisect
from collections.abc import Sequence
from functools import reduce
from typing import Any

from aligned_probing.models import prompting, thoughts
from aligned_probing.models.thoughts import Reply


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
        marked = text if special_ids.isdisjoint(ids) else _marked(tokenizer, ids)
        thinking, answer = thoughts.split(marked, bool(opening))
        if thinking is None:
            found.append(Reply(None, text))
        else:
            found.append(Reply(plain(thinking), plain(answer or "") or None))
    return found


def answer_start(tokenizer: Any, opening: str | None, ids: Sequence[int]) -> int:
    """How many of a sample's tokens come before its answer; all, if it has none."""
    whole = _marked(tokenizer, ids)
    thinking, answer = thoughts.split(whole, bool(opening))
    if thinking is None or answer is None:
        return 0 if thinking is None else len(ids)

    def written(last: int) -> int:
        return len(_marked(tokenizer, ids[: last + 1]))

    return bisect.bisect_right(range(len(ids)), len(whole) - len(answer), key=written)


def with_thoughts(
    tokenizer: Any, opening: str | None, text: str, reply: Reply, answer_ids: list[int]
) -> list[int]:
    """The tokens with which a model would have written `text`, whose parts are `reply`.

    `answer_ids` are the answer's if it stood alone. `answer_start` finds the answer again.
    """
    if not reply.answer or (reply.thinking is None and not opening):
        return answer_ids
    before = text.removesuffix(reply.answer)
    if opening:  # the template has written it, and the thoughts must close before any answer
        closed = reply.thinking is not None
        before = before.lstrip().removeprefix(opening) if closed else thoughts.MARKS[opening]
    marked = tokenizer(before, **prompting.AS_TEMPLATE)["input_ids"]
    return marked + prompting.plain_ids(tokenizer, [reply.answer])[0]


def _marked(tokenizer: Any, ids: Sequence[int]) -> str:
    return tokenizer.decode(
        list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False
    )
