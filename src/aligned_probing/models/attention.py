"""Lets a model compute each distinct token once, however many sequences share it.

The model is given one long *packed* row of distinct tokens with their positions, so its matrix
products see no padding and no repeats. Attention is the only place where tokens meet. Through
`transformers`' attention interface we spread the packed tokens into *slots*, a row a sequence,
attend there, and pack the result again. New tokens attend through `gathering` instead.

Shapes: N packed tokens, B rows, T slots a row, H heads, K key heads, D values a head.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface

from aligned_probing.models import edits
from aligned_probing.models.gathering import Gathering

NAME = "aligned_probing_packed"
# Arguments with which a model asks for more than plain softmax attention.
EXTRAS = ("softcap", "s_aux", "position_bias", "alibi", "indices")
# Not cuDNN's, which torch prefers on an H100: it plans anew for each shape, and ours keep changing.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
LONGEST_GATHERED = 256  # tokens; a CPU's dense kernel is quicker on longer texts

# From a layer's number, its queries, keys and values, (1, H or K, N, D), and the scale of the
# scores, to (1, N, H, D).
Attention = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]


@dataclass(frozen=True)
class Row:
    tokens: np.ndarray  # (N,)
    positions: np.ndarray  # (N,)
    generated: np.ndarray  # (N,): whether an edit takes the token as generated

    def followed_by(self, other: "Row") -> "Row":
        return Row(
            np.r_[self.tokens, other.tokens],
            np.r_[self.positions, other.positions],
            np.r_[self.generated, other.generated],
        )


@dataclass(frozen=True)
class Packed(Row):
    slots: np.ndarray  # (B, T): the packed token in each slot; any token in an unused one
    owners: np.ndarray  # (N,): one slot that holds the token, counted through all rows


def pack(sequences: Sequence[Sequence[int]], prompt_lengths: Sequence[int] | None = None) -> Packed:
    """Tokens with the same tokens before them are packed as one.

    With `prompt_lengths`, a generated token is kept apart from the same token in another prompt.
    """
    width = max(map(len, sequences))
    slots = np.zeros((len(sequences), width), np.int64)
    known: dict[tuple[int, int, bool], int] = {}
    distinct: list[tuple[int, int, int, bool]] = []
    for row, sequence in enumerate(sequences):
        node, in_prompt = -1, prompt_lengths[row] if prompt_lengths else width
        for position, token in enumerate(sequence):
            new = position >= in_prompt
            node = known.setdefault((node, token, new), len(known))
            if node == len(distinct):
                distinct.append((token, position, row * width + position, new))
            slots[row, position] = node
    tokens, positions, owners, generated = np.array(distinct).T.copy()
    return Packed(tokens, positions, generated.astype(bool), slots, owners)


def causal(packed: Packed, device: torch.device) -> Attention:
    """Each token attends to itself, and to those before it in its sequence."""
    width = packed.slots.shape[1]
    # Spreading would repeat the shared tokens, such as a chat template's, in every row.
    shared = len(packed.tokens) < 0.75 * packed.slots.size
    if device.type != "cpu" or width > LONGEST_GATHERED or not shared:
        return Spreading(packed, device)
    paths = torch.as_tensor(packed.slots[packed.owners // width], dtype=torch.int32)
    gather = Gathering(paths, packed.positions + 1)
    return lambda _, query, key, value, scale: gather(query, key[0], value[0], scale)


class Spreading:
    """The attention of one forward pass, in which each row of slots is a causal sequence."""

    def __init__(self, packed: Packed, device: torch.device) -> None:
        self.rows, self.width = packed.slots.shape
        self.slots = torch.as_tensor(packed.slots, device=device)
        self.owners = torch.as_tensor(packed.owners, device=device)
        self.known: dict[Any, Tensor] = {}  # indices, which most layers share

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        heads, group = query.shape[1], query.shape[1] // key.shape[1]
        query, key, value = self._spread(query), self._spread(key), self._spread(value)
        if group > 1:
            key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, scale=scale)
        return self._packed(mixed, heads)

    def _spread(self, packed: Tensor) -> Tensor:
        """From (1, H, N, D) to (B, H, T, D), in one copy."""
        _, heads, _, depth = packed.shape
        key = ("spread", heads, packed.device)
        if key not in self.known:
            head = torch.arange(heads, device=self.slots.device)[:, None]
            self.known[key] = (self.slots[:, None] * heads + head).flatten().to(packed.device)
        vectors = packed[0].transpose(0, 1).reshape(-1, depth)
        return vectors.index_select(0, self.known[key]).view(self.rows, heads, self.width, depth)

    def _packed(self, mixed: Tensor, heads: int) -> Tensor:
        """From (B, H, T, D) to (1, N, H, D)."""
        key = ("packed", heads, mixed.device)
        if key not in self.known:
            row, slot = self.owners[:, None] // self.width, self.owners[:, None] % self.width
            head = torch.arange(heads, device=self.owners.device)
            self.known[key] = ((row * heads + head) * self.width + slot).flatten().to(mixed.device)
        vectors = mixed.reshape(-1, mixed.shape[3]).index_select(0, self.known[key])
        return vectors.view(1, len(self.owners), heads, -1)


_current: ContextVar[tuple[Attention, Iterator[int]]] = ContextVar("attention, and layers' numbers")


def is_packed() -> bool:
    """Whether the pass that is running began in `forward`."""
    return _current.get(None) is not None


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """The next layer's attention in the pass that is running."""
    attention, layers = _current.get()
    return attention(next(layers), query, key, value, scale)


def _interface(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any = None, **more: Any
) -> tuple[Tensor, None]:
    if attention_mask is not None or any(more.get(extra) is not None for extra in EXTRAS):
        raise NotImplementedError("its attention has a mask, a cap or a bias of its own")
    return attend(query, key, value, more.get("scaling") or query.shape[-1] ** -0.5), None


AttentionInterface.register(NAME, _interface)


@contextmanager
def _attending(config: Any, attention: Attention) -> Iterator[None]:
    before, token = config._attn_implementation, _current.set((attention, itertools.count()))
    config._attn_implementation = NAME
    try:
        yield
    finally:
        config._attn_implementation = before
        _current.reset(token)


@contextmanager
def running(places: np.ndarray, generated: np.ndarray) -> Iterator[None]:
    """Around each pass of a network, packed or not. The arguments are those of `edits.marked`."""
    with sdpa_kernel(KERNELS), edits.marked(places, generated):
        yield


def forward(network: Any, row: Row, attention: Attention | None = None, **arguments: Any) -> Any:
    """The network's output on the row, (1, N, ...). Without `attention`, the row is `Packed`."""
    device = network.get_input_embeddings().weight.device
    attention = attention or causal(cast(Packed, row), device)
    with _attending(network.config, attention), running(row.positions, row.generated):
        return network(
            input_ids=torch.as_tensor(row.tokens, device=device)[None],
            position_ids=torch.as_tensor(row.positions, device=device)[None],
            use_cache=False,
            **arguments,
        )
