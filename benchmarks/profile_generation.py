"""Where the generation benchmark's time goes, in multiples of its lowest floor."""

import time
from collections import Counter

import generation
from harness import apart, heading

from aligned_probing.models import attention, cpu, draws, encoder, tree

PARTS = [
    ("matrix products", cpu.Linear, "__call__"),
    ("attention", attention.Spreading, "__call__"),
    ("attention", tree.Gathering, "__call__"),
    ("drawing tokens", draws, "draw"),
    ("prepacking the weights", cpu.Linear, "__init__"),
    ("the two pooling passes", encoder, "pooled_states"),
]


def profile(source: str) -> dict[str, float]:
    spent: Counter[str] = Counter()
    running: list[str] = []

    def clocked(part: str, function):
        def call(*arguments):
            running.append(part)
            start = time.perf_counter()
            result = function(*arguments)
            running.pop()
            if not running:  # a pooling pass keeps its own products and attention
                spent[part] += time.perf_counter() - start
            return result

        return call

    for part, owner, name in PARTS:
        setattr(owner, name, clocked(part, getattr(owner, name)))
    measured, operations, rates = generation.ours(source, generation.PROMPTS)
    seconds = {**spent, "the rest": measured.seconds - spent.total(), "all": measured.seconds}
    floor = operations / max(rates.values())
    return {part: value / floor for part, value in seconds.items()}


if __name__ == "__main__":
    for source in generation.SMALL:
        heading(f"Profile of {source}")
        for part, floors in apart(profile, source)[0].items():
            print(f"  {part:<26}{floors:>5.2f}")
