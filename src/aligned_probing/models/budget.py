"""How much the sampler may hold at once."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from aligned_probing.models import encoder
from aligned_probing.models.decoders import GeneralDecoder, Step
from aligned_probing.models.language_model import LanguageModel

CPU_ROWS, CPU_TOKENS, CPU_PASS_TOKENS = 800, 32768, 4096
GPU_ROWS = 4096
# Shares of a card's free memory. The logits get one such part, and the block at work another.
CACHE, PART = 0.7, 0.12
LOGIT_BYTES = 16  # with what drawing makes of it


@dataclass(frozen=True)
class Room:
    rows: int  # samples that run together
    tokens: int  # in the cache
    pass_tokens: int  # of the texts that join in one pass
    state: int = 0  # tokens that a row on the general path counts beyond its own


def room(model: LanguageModel, rows: int | None, general: bool) -> Room:
    """`general` says whether any sample may take the general path."""
    state = state_tokens(model) if general and model.can_cache else 0
    if model.device.type != "cuda":
        return Room(rows or CPU_ROWS, CPU_TOKENS, CPU_PASS_TOKENS, state)
    free = model.free_memory()
    fitting = max(1, int(PART * free / (LOGIT_BYTES * model.config.vocab_size)))
    tokens = int(CACHE * free / token_bytes(model))
    return Room(min(rows or GPU_ROWS, fitting), tokens, encoder.token_budget(model, PART), state)


def token_bytes(model: LanguageModel) -> float:
    """Of a token's keys and values."""
    config = model.config
    heads = getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    depth = getattr(config, "head_dim", None) or config.hidden_size / heads
    return 2 * config.num_hidden_layers * key_heads * depth * model.network.dtype.itemsize


def state_tokens(model: LanguageModel) -> int:
    """What the model's own cache holds for a sequence however short, in tokens.

    A recurrent layer's state can weigh as much as thousands. Each family's config gives its size
    in other words, so we weigh a real one.
    """
    decoder = GeneralDecoder(model.network)
    decoder.step(Step(texts=[[0, 0]], prompt_lengths=[2]))
    return math.ceil(_bytes(decoder.cache, set()) / token_bytes(model))


def _bytes(holder: Any, seen: set[int]) -> int:
    """Of all tensors that an object holds, at any depth."""
    if id(holder) in seen:
        return 0
    seen.add(id(holder))
    if torch.is_tensor(holder):
        return holder.nbytes
    if not isinstance(holder, list | tuple):
        holder = (holder if isinstance(holder, dict) else getattr(holder, "__dict__", {})).values()
    return sum(_bytes(part, seen) for part in holder)
