"""The stand-in's network: a sentence encoder, low-rank changes to it, and a pooling head."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

WINDOW = 256  # tokens read at once


class Network(nn.Module):
    """Each output pools the tokens with its own attention, so one word can decide a long text."""

    def __init__(self, encoder: Any, outputs: int) -> None:
        super().__init__()
        encoder.pooler = None
        self.encoder = encoder.requires_grad_(False).eval()
        self.head = nn.Linear(encoder.config.hidden_size, 2 * outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """(texts, tokens) ids and mask to (texts, outputs) logits."""
        states = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        logits, attention = self.head(states).chunk(2, dim=-1)
        attention = attention.masked_fill(mask[..., None] == 0, -math.inf)
        return (logits * attention.softmax(dim=1)).sum(dim=1)

    def add_adapters(self, rank: int) -> None:
        """Make every linear layer and the word embeddings trainable, at low rank."""
        words = self.encoder.get_input_embeddings()
        for name, module in list(self.encoder.named_modules()):
            if isinstance(module, nn.Linear):
                self.encoder.set_submodule(name, _AdaptedLinear(module, rank))
            elif module is words:
                self.encoder.set_submodule(name, _AdaptedWords(module, rank))

    def start_from(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Add adapters that hold these trained arrays, so that training goes on from them."""
        self.add_adapters(next(len(arrays[name]) for name in arrays if name.endswith(".down")))
        for name, value in self.named_parameters():
            if value.requires_grad:
                value.data.copy_(torch.from_numpy(arrays[name]))

    def multiply_in(self, dtype: torch.dtype) -> None:
        """Run the adapted linear layers in this type. What is trained stays in float32."""
        for module in self.modules():
            if isinstance(module, _AdaptedLinear):
                module.base.to(dtype)

    def trained_arrays(self) -> dict[str, np.ndarray]:
        return {
            name: value.detach().cpu().half().numpy()
            for name, value in self.named_parameters()
            if value.requires_grad
        }

    @torch.no_grad()
    def merge(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Fold trained arrays into a network without adapters, so they cost nothing to run."""
        trained = {name: torch.from_numpy(array).float() for name, array in arrays.items()}
        self.head.load_state_dict({key: trained[f"head.{key}"] for key in ("weight", "bias")})
        for layer in (name.removesuffix(".up") for name in trained if name.endswith(".up")):
            weight = self.get_parameter(f"{layer}.weight")
            weight.addmm_(trained[f"{layer}.up"], trained[f"{layer}.down"])


class _AdaptedLinear(nn.Module):
    """A frozen layer whose weight is changed by `up @ down`."""

    def __init__(self, base: nn.Linear, rank: int) -> None:
        super().__init__()
        self.base = base
        bound = base.in_features**-0.5
        self.down = nn.Parameter(torch.empty(rank, base.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(base.out_features, rank))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        dtype = self.base.weight.dtype
        flat = inputs.flatten(0, -2).to(dtype)
        outputs = self.base(flat).addmm_(flat @ self.down.T.to(dtype), self.up.T.to(dtype))
        if self.base.out_features <= self.base.in_features:
            outputs = outputs.float()  # on a CPU, attention is faster in float32
        return outputs.unflatten(0, inputs.shape[:-1])


class _AdaptedWords(nn.Module):
    """Frozen word embeddings changed by `up @ down`, which lets a rare word be learnt."""

    def __init__(self, base: nn.Embedding, rank: int) -> None:
        super().__init__()
        self.base = base
        words, width = base.weight.shape
        self.down = nn.Parameter(torch.randn(rank, width) * width**-0.5)
        self.up = nn.Parameter(torch.zeros(words, rank))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.base(ids) + nn.functional.embedding(ids, self.up) @ self.down
