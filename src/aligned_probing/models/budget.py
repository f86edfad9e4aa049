"""How much a batch of samples may hold, counted in cached tokens."""

import math
from typing import Any

import torch

from aligned_probing.models.decoders import GeneralDecoder
from aligned_probing.models.language_model import LanguageModel

CPU_TOKENS = 32768


def tokens(model: LanguageModel, steps: int) -> int:
    """On a card, those that fit in most of its free memory."""
    if model.device.type != "cuda":
        return CPU_TOKENS
    return int(0.7 * model.free_memory() / token_bytes(model, steps))


def token_bytes(model: LanguageModel, steps: int) -> float:
    """A token's keys and values, and its share of the logits of a sequence with so many steps."""
    config = model.config
    heads = getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    depth = getattr(config, "head_dim", None) or config.hidden_size / heads
    values = 2 * config.num_hidden_layers * key_heads * depth
    return values * model.network.dtype.itemsize + 20 * config.vocab_size / steps


def state_tokens(model: LanguageModel, steps: int) -> int:
    """What the model's own cache holds for a sequence however short, in tokens.

    A recurrent layer's state can weigh as much as thousands. Each family's config gives its size
    in other words, so we weigh a real one.
    """
    decoder = GeneralDecoder(model.network, [[0, 0]])
    decoder.start()
    return math.ceil(_bytes(decoder.cache, set()) / token_bytes(model, steps))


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
