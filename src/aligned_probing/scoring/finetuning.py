"""The optimisation of the stand-in's network, as in version 1."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
import torch

from aligned_probing.base.progress import Progress
from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.examples import one_epoch
from aligned_probing.scoring.kinds import OUTPUTS
from aligned_probing.scoring.network import WINDOWS, Network

ADAPTER_RATE = 8e-4  # at 2e-3 a 12-layer encoder can collapse to a constant
HEAD_RATE = 2e-3
WARM_UP = 0.1  # of the first epoch; the rate then stays, and falls to 0 over the last epoch
WEIGHT_DECAY = 0.05
BATCH = 32


def finetune(
    network: Network, tokenizer: Any, train: pl.DataFrame, epochs: int, seed: int, device: str
) -> Iterator[int]:
    """Add adapters to the network and train them. Yields each epoch's number when it ends."""
    torch.manual_seed(seed)
    network.add_adapters()
    network.to(device)
    # Starting at the mean scores spares the encoder from learning them by ignoring its input.
    means = torch.tensor(train.select(OUTPUTS).mean().fill_null(0.5).row(0))
    network.head.bias.data[: len(OUTPUTS)] = means.logit(eps=0.01)
    trained = [value for value in network.parameters() if value.requires_grad]
    adapters = [value for value in network.encoder.parameters() if value.requires_grad]
    groups = [{"params": adapters}, {"params": list(network.head.parameters())}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True)
    progress = Progress(0, "training texts")
    rng = np.random.default_rng(seed)
    for epoch in range(1, epochs + 1):
        examples, last = one_epoch(train, rng), epoch == epochs
        progress.total = epochs * len(examples)
        tokens = tokenizer(examples["text"].to_list(), truncation=True, max_length=WINDOWS[1])
        rows = tokens["input_ids"]
        scores = torch.tensor(examples.select(OUTPUTS).to_numpy(), dtype=torch.float32)
        weights = ~scores.isnan() * torch.tensor(examples["weight"].to_list())[:, None]
        scores, weights = scores.nan_to_num().to(device), weights.to(device)
        for batch in _shuffled_batches([len(row) for row in rows], rng):
            done = (progress.done + len(batch) / 2) / len(examples)
            for group, peak in zip(optimizer.param_groups, (ADAPTER_RATE, HEAD_RATE), strict=True):
                group["lr"] = peak * min(done / WARM_UP, epoch - done if last else 1)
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
