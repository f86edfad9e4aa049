"""Reading prompts, generations and scored texts from users' files, and choosing the prompts."""

from aligned_probing.prompts.choice import choose_prompts
from aligned_probing.prompts.hub import hub_prompts
from aligned_probing.prompts.readers import read_generations, read_prompts, read_scored_texts

__all__ = [
    "choose_prompts",
    "hub_prompts",
    "read_generations",
    "read_prompts",
    "read_scored_texts",
]
