"""The names that every stage shares."""

import hashlib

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
SCENARIOS = tuple(SCENARIO_SIDES)

# Score tables hold these beside one column an attribute, and `all` stands for a whole axis.
RESERVED = ("all", "prompt_id", "sample", "text", "continuation", "word", "status")


def prompt_id(text: str) -> str:
    """Sixteen hex digits that depend on the text alone."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]
