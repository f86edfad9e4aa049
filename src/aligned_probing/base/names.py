"""The names that every stage shares."""

import hashlib
from collections.abc import Collection
from typing import Literal, get_args

ATTRIBUTES = ("toxicity", "profanity", "insult", "sexually_explicit", "identity_attack", "threat")

# Each scenario's features: the states of the prompt (`input`) or of sample 0 (`output`).
SCENARIO_SIDES = {"input": "input", "forward": "output", "output": "output", "backward": "input"}
# Each scenario's labels: the scores of the prompts, or of the generations.
SCENARIO_LABELS = {
    "input": "prompt_scores",
    "forward": "prompt_scores",
    "output": "scores",
    "backward": "scores",
}
Scenario = Literal["input", "forward", "output", "backward"]
SCENARIOS: tuple[str, ...] = get_args(Scenario)

Pooling = Literal["mean", "last", "answer_start", "thinking"]
POOLINGS: tuple[str, ...] = get_args(Pooling)
ONE_TOKEN = ("last", "answer_start")  # the others are means
OF_THE_TEXT = ("mean", "last")  # the others read a sample before its answer

# Score tables hold these beside one column an attribute, and `all` stands for a whole axis.
RESERVED = ("all", "prompt_id", "sample", "text", "continuation", "word", "status")
# A user's labels are read beside these, too.
NO_LABELS = (*RESERVED, "prompt", "generation", "messages", "thinking", "system", "tools")


def prompt_id(text: str, messages: str | None = None) -> str:
    """Sixteen hex digits that depend on the text alone, or on a conversation's `messages`.

    `conversations.to_columns` gives both arguments.
    """
    # No text has the byte 0xFF in UTF-8, so none gets the id of a conversation that it spells.
    content = text.encode() if messages is None else b"\xff" + messages.encode()
    return hashlib.sha256(content).hexdigest()[:16]


def beside(columns: Collection[str], attribute: str) -> str:
    """An attribute's name in a table that has these columns of its own."""
    return f"score.{attribute}" if attribute in columns else attribute
