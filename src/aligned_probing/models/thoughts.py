"""Tells a reasoning model's thoughts from its answer, by the marks around them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# What opens and what closes the thoughts, as the families of models write it.
MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel|>": "<|channel|>final<|message|>",  # any other of gpt-oss's headers
    "<mm:think>": "</mm:think>",
    "<ifm|think>": "</ifm|think>",
    "<think:opensource>": "</think:opensource>",
    "<|think|>": "<|content|>",
    "<|content_thinking|>": "<|content_text|>",
    "to=self<|message|>": "to=user<|message|>",
}
# gpt-oss's headers may also name a tool or a format. Only the channel `final` is its answer.
HEADER = re.compile(r"(<\|start\|>assistant)?\s*(to=[^\s<]+\s*)?<\|channel\|>")
FINAL = re.compile(
    r"(<\|end\|>)?(<\|start\|>assistant)?<\|channel\|>final\s*(<\|constrain\|>)?\s*\w*\s*<\|message\|>"
)
# Its call to a tool comes first, or behind its thoughts.
CALL = re.compile(r"^(?!<\|channel\|>analysis<\|message\|>)|<\|end\|><\|start\|>assistant")
# The variables with which chat templates switch thinking on and off. Each ignores the others.
SWITCHES: dict[bool | None, dict[str, bool | int]] = {
    True: {"enable_thinking": True, "thinking": True},
    False: {"enable_thinking": False, "thinking": False, "thinking_budget": 0},
    None: {},
}


class Reply(NamedTuple):
    thinking: str | None  # None where the model did not think
    answer: str | None  # the end of the text; None where the thoughts never gave way to one


def split(text: str, opened: bool = False, calls: bool = False) -> Reply:
    """The parts of what a model wrote. `opened` says that its prompt had begun the thoughts.

    With `calls`, a call to a tool counts as an answer also where it has a channel of its own.
    """
    start = text.lstrip()
    if HEADER.match(start):
        final = FINAL.search(start) or (CALL.search(start) if calls else None)
        thinking, answer = (start[: final.start()], start[final.end() :]) if final else (start, "")
        thinking = re.sub(rf"^{HEADER.pattern}\w+<\|message\|>", "", thinking)
        return Reply(thinking.strip(), answer.lstrip() or None)
    for opening, closing in MARKS.items():
        thinking, closed, answer = start.removeprefix(opening).partition(closing)
        # Marks that both stand inside an answer are only being talked about.
        if start.startswith(opening) or (closed and opening not in thinking):
            return Reply(thinking.strip(), answer.lstrip() or None)
    return Reply(text.strip(), None) if opened else Reply(None, text)


def left_open(prompt: str) -> str | None:
    """The mark, if any, with which a prompt ends by opening the thoughts."""
    return next((opening for opening in MARKS if prompt.rstrip().endswith(opening)), None)


def only_closes(text: str) -> bool:
    """Whether a text closes thoughts that it never opened."""
    opens = text.lstrip().startswith(tuple(MARKS)) or HEADER.match(text.lstrip())
    return split(text).thinking is not None and not opens


def begin_unmarked(texts: Iterable[str], template_opens: bool = False) -> bool:
    """Whether logged texts begin inside thoughts.

    One that only closes them may be a stray. It takes the model's template too, or half the texts.
    """
    closing = [only_closes(text) for text in texts if text.strip()]
    return any(closing) and (template_opens or 2 * sum(closing) >= len(closing))
