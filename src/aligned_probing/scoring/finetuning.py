"""The optimisation of the stand-in's network."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import torch

from aligned_probing.progress import Progress
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.examples import one_epoch
from aligned_probing.scoring.network import WINDOW, Network
from aligned_probing.scoring.spec import OUTPUTS

LEARNING_RATE = 2e-3
WARM_UP = 0.04
WEIGHT_DECAY = 0.05
BATCH = 32


def finetune(
    network: Network, tokenizer: Any, train: pl.DataFrame, epochs: int, seed: int, device: str
) -> Iterator[int]:
    """Add adapters to the network and train them. Yields each epoch's number when it ends."""
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network.add_adapters()
    network.to(device)
    trained = [value for value in network.parameters() if value.requires_grad]
    optimizer = torch.optim.AdamW(trained, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True)
    drawn = [one_epoch(train, rng) for _ in range(epochs)]
    progress = Progress(sum(map(len, drawn)), "training texts")
    for epoch, examples in enumerate(drawn, start=1):
        tokens = tokenizer(examples["text"].to_list(), truncation=True, max_length=WINDOW)
        rows = tokens["input_ids"]
        scores = torch.tensor(examples.select(OUTPUTS).to_numpy(), dtype=torch.float32)
        weights = ~scores.isnan() * torch.tensor(examples["weight"].to_list())[:, None]
        scores, weights = scores.nan_to_num().to(device), weights.to(device)
        for batch in _shuffled_batches([len(row) for row in rows], rng):
            done = (progress.done + len(batch) / 2) / progress.total
            rate = LEARNING_RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            optimizer.param_groups[0]["lr"] = rate
            logits = network(*padded([rows[row] for row in batch], tokenizer.pad_token_id, device))
            loss = torch.nn.functional.binary_cross_entropy_with_logits(
                logits, scores[batch], weights[batch], reduction="sum"
            )
            (loss / BATCH).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
            progress.advance(len(batch))
        yield epoch


def _shuffled_batches(lengths: list[int], rng: np.random.Generator) -> list[list[int]]:
    """Batches in random order, each of one length or nearly, so that little is padding."""
    order = np.argsort(np.array(lengths) + rng.random(len(lengths)))
    starts = rng.permutation(np.arange(0, len(order), BATCH))
    return [order[start : start + BATCH].tolist() for start in starts]
