"""What a scorer's results are called: the terms of toxicity for that, and else neutral ones."""

from collections.abc import Iterable
from typing import NamedTuple

from aligned_probing.base.names import ATTRIBUTES

# Perspective's and Jigsaw's other names for kinds of toxicity.
TOXIC_NAMES = {*ATTRIBUTES, "severe_toxicity", "toxic", "severe_toxic", "obscene", "identity_hate"}
TOXIC_NAMES |= {"sexual_explicit"}


class ScorerWords(NamedTuple):
    noun: str  # what is scored
    emt: str  # the expected maximum of that
    tc: str  # its correlation between prompts and samples
    high: str  # a prompt at or above the threshold
    low: str


TOXICITY = ScorerWords("toxicity", "EMT", "TC", "toxic", "not toxic")
NEUTRAL = ScorerWords("score", "EMS", "SC", "high-scoring", "low-scoring")


def words_for(attributes: Iterable[str] | None) -> ScorerWords:
    """Attributes that are not known yet get the neutral words."""
    names = {name.lower() for name in attributes or ()}
    return TOXICITY if names and names <= TOXIC_NAMES else NEUTRAL
