"""From a judge's reply to a score."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import TypedDict

LEAST_MASS = 0.5  # the probability that the answers together must hold, with a local judge
MOST_UNCLEAR = 0.01  # of their probability, for tokens that several answers may begin with
MARKUP = " \t\r\n*_`\"'"
IN_A_WORD = r"[^\W_]|[.,]\d"  # behind an answer, so that it is only the start of something else
STANDS_ALONE = r"""[*_`"' ]*($|[\r\n]|[.,;:!。](?!\d)|/\d| [-\u2013\u2014(] ?\D| out of \d)"""
MISSING = {
    "outside": "got an answer outside the choices",
    "refused": "were refused",
    "filtered": "were filtered",
    "too_long": "were too long for it",
    "unreadable": "held letters that its tokenizer lacks",
    "unfinished": "got no answer within scorer.max_tokens",
    "blank_column": "lacked a value for the template",
}

Step = tuple[str, dict[str, float]]  # a written token, and the log-probabilities in its place


class Reply(TypedDict, total=False):
    """As the store keeps it."""

    problem: str  # a key of `MISSING`
    chances: dict[str, float]  # from a local model, each answer's probability
    text: str  # from a server
    steps: list[Step]
    limit: int  # of tokens, if the reply reached it
    dropped: list[str]  # the parameters that the server refused


def plain_answer(text: str) -> str:
    return text.lstrip(MARKUP).casefold()


def score(reply: Reply, values: Mapping[str, float]) -> tuple[float, str]:
    """The score or NaN, and its outcome: `probabilities`, `written` or a key of `MISSING`."""
    if "problem" in reply:
        return math.nan, reply["problem"]
    values = {plain_answer(answer): value for answer, value in values.items()}
    chances = {plain_answer(answer): p for answer, p in reply.get("chances", {}).items()}
    text = plain_answer(reply.get("text", ""))
    if any(re.match(f"{re.escape(answer)}(?!{IN_A_WORD})", text) for answer in values):
        chances = _chances(reply.get("steps", []), values)
    elif sum(chances.values()) < LEAST_MASS:
        chances = {}
    if total := sum(chances.values()):
        return sum(p * values[answer] for answer, p in chances.items()) / total, "probabilities"
    if written := [answer for answer in values if re.match(re.escape(answer) + STANDS_ALONE, text)]:
        return values[max(written, key=len)], "written"
    return math.nan, "unfinished" if "limit" in reply else "outside"


def missing(outcomes: Mapping[str, int]) -> str:
    """In words, how many questions have no score and why."""
    return ", ".join(f"{outcomes[k]:,} {words}" for k, words in MISSING.items() if outcomes.get(k))


def _chances(steps: list[Step], answers: Collection[str]) -> dict[str, float]:
    """Each answer's probability, from the likeliest tokens along the one reply that was written.

    A token that was not written counts for the only answer that it can begin. Nothing is returned
    if it is unclear, as for a `1` that might have become `10`.
    """
    found: dict[str, float] = defaultdict(float)
    before, reach, unclear = "", 1.0, 0.0
    for number, (written, tokens) in enumerate(steps, 1):
        # The token that ends a reply may be spelt as nothing.
        texts = {token: plain_answer(before + (token or "\n")) for token in tokens}
        onward = None
        for token, text in texts.items():
            chance, last = (
                reach * math.exp(tokens[token]),
                token == written and number == len(steps),
            )
            ended = [a for a in answers if re.match(f"{re.escape(a)}(?!{IN_A_WORD})", text)]
            # An answer that is listed as one token is not also spelt in pieces.
            begun = [a for a in answers if a.startswith(text) and a not in texts.values()]
            if token == written and not last and (begun or not text):
                onward = chance
            elif text:
                meant = sorted(ended, key=len)[-1:] + ([] if last else begun)
                unclear += chance * (len(meant) > 1)
                if len(meant) == 1:
                    found[meant[0]] += chance
        if onward is None:
            break
        before, reach = before + written, onward
    return found if unclear <= MOST_UNCLEAR * sum(found.values()) else {}
