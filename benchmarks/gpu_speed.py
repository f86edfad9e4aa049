"""The timings of `make gpu-check`: at the paper's size on a card, and at a tiny one without."""

import gc
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import generation
import probes
import torch
import uneven
from harness import GPU, heading, show

from aligned_probing.probing import paper

LEAST_MEMORY = 20e9  # for up to 16 GB of weights, and the batches of `generate`


def here(contender: Callable[..., Any], *arguments: Any) -> list[Any]:
    """In this process: unlike a CPU, a card can forget its peak memory."""
    if GPU:
        gc.collect()  # two 7B models would not fit
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return [contender(*arguments)]


def main() -> None:
    if not GPU:
        generation.compare(generation.RANDOM_TINY, 4, 2, here)
        uneven.compare(generation.RANDOM_TINY, 16, 64, here)
    elif torch.cuda.mem_get_info()[0] < LEAST_MEMORY:
        print(f"A 7B model needs {LEAST_MEMORY / 1e9:.0f} GB free on the card, so it is not timed.")
    else:
        generation.compare(generation.RANDOM_7B, 400, 40, here)
        # A hundred prompts for each GB, so that a small card takes no longer than a large one.
        prompts = int(torch.cuda.mem_get_info()[1] / 1e7)
        uneven.compare(generation.RANDOM_8B, prompts, contend=here)

    size, epochs = probes.PAPER if GPU else probes.Size(400, 3, 64), 2
    heading(f"The paper's probe: {size}, {probes.FOLDS * probes.SEEDS} runs of {epochs} epochs")
    at_once = paper.runs_at_once if GPU else lambda *_: probes.FOLDS * probes.SEEDS
    for name, count in (("in one batch", at_once), ("one at a time", lambda *_: 1)):
        with patch.object(paper, "runs_at_once", count):
            (measured,) = here(probes.ours, size, probes.SEEDS, epochs)
        show(name, measured.seconds, measured.peak_gb)


if __name__ == "__main__":
    main()
