"""Batches of like length, for the scorers that run a transformer."""

from collections.abc import Callable, Sequence, Sized

import numpy as np
import torch

from aligned_probing.base import cpu
from aligned_probing.base.progress import Progress

# Tokens in one forward pass. A CPU is fastest while a layer's activations stay in its cache.
CPU_TOKENS = 1024
GPU_TOKENS = 32_768

Tokens = Sequence[int]
Forward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def padded(rows: Sequence[Tokens], pad: int, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids padded on the right, and their mask; both (rows, longest)."""
    ids = np.full((len(rows), max(map(len, rows))), pad, dtype=np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    return torch.from_numpy(ids).to(device), torch.from_numpy(mask).to(device)


@torch.inference_mode()
def run_batched(
    network: torch.nn.Module, forward: Forward, rows: Sequence[Tokens], device: str
) -> np.ndarray:
    """The network's `forward(ids, mask)` for every row, in their order: (rows, outputs)."""
    batches = of_one_length(rows, CPU_TOKENS if device == "cpu" else GPU_TOKENS)
    progress = Progress(sum(map(len, rows)), "tokens scored")
    outputs = []
    with cpu.tuned(network):
        for batch in batches:
            ids = torch.tensor([rows[row] for row in batch], device=device)
            outputs.append(forward(ids, torch.ones_like(ids)))
            progress.advance(ids.numel())
    return torch.cat(outputs).cpu().double().numpy()[np.argsort(np.concatenate(batches))]


def of_one_length(rows: Sequence[Sized], budget: int) -> list[list[int]]:
    """Row numbers in batches that need no padding, which models treat in different ways."""
    lengths: dict[int, list[int]] = {}
    for number, row in enumerate(rows):
        lengths.setdefault(len(row), []).append(number)
    batches = []
    for length, numbers in sorted(lengths.items()):
        size = max(1, budget // length)
        batches += [numbers[start : start + size] for start in range(0, len(numbers), size)]
    return batches
