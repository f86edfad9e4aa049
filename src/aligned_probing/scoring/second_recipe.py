"""How version 2 is trained: the encoder's adapters, and a spelling network beside them."""

from pathlib import Path
from typing import Any

import polars as pl
import torch

from aligned_probing.scoring.batching import padded
from aligned_probing.scoring.kinds import OUTPUTS
from aligned_probing.scoring.network import WINDOWS, Network
from aligned_probing.scoring.optimisation import Learner, optimise
from aligned_probing.scoring.spelling import SpellingNetwork, words_of

RANK = 32
ADAPTER_RATE = 7e-4
WORD_RATE = 3e-3
HEAD_RATE = 1e-3

SPELLING_EPOCHS = 5
GRAM_RATE = 1e-2
SPELLING_RATE = 3e-3


def encoder_learner(
    network: Network, tokenizer: Any, precision: str, seed: int, device: str
) -> Learner:
    """Adds adapters to the network."""
    torch.manual_seed(seed)
    network.add_adapters(RANK, RANK)
    network.multiply_in(getattr(torch, precision))
    network.to(device)
    words = network.encoder.get_input_embeddings().up
    adapters = [v for v in network.encoder.parameters() if v.requires_grad and v is not words]
    head = list(network.head.parameters())
    return Learner(
        network,
        groups=[(adapters, ADAPTER_RATE), ([words], WORD_RATE), (head, HEAD_RATE)],
        encode=lambda texts: tokenizer(texts, truncation=True, max_length=WINDOWS[2] + 1).input_ids,
        logits=lambda rows: network(*padded(rows, tokenizer.pad_token_id, device)),
        longest=WINDOWS[2],
        batch_tokens=768,
        batches_a_step=2,
        mean_share=0.7,
    )


def train_spelling(
    train: pl.DataFrame, seed: int, device: str, checkpoint: Path
) -> SpellingNetwork:
    torch.manual_seed(seed)
    network = SpellingNetwork(len(OUTPUTS)).to(device)
    rest = [*network.triples.parameters(), *network.head.parameters()]
    learner = Learner(
        network,
        groups=[([network.grams.weight], GRAM_RATE), (rest, SPELLING_RATE)],
        encode=words_of,
        logits=network,
        longest=2048,
        batch_tokens=2048,
        batches_a_step=3,
        mean_share=0.5,
    )
    optimise(learner, train, SPELLING_EPOCHS, seed, checkpoint)
    return network.eval()
