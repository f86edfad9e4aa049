"""Attention for new tokens on a CPU, where dense kernels are slow on so many small products.

The samples of a batch form a tree of tokens. Each token's key and value are stored once, in the
order of their arrival, and a new token gathers just those on its *path* from the root.

Shapes: N new tokens, L tokens a path, H heads, K key heads, D values a head.
"""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.models.attention import Attention


class TreeCache:
    """Each layer's keys and values, (capacity, K, D), behind `padding` tokens of zeros.

    One cache serves batch after batch, as memory is slow when it is first written to.
    """

    def __init__(self) -> None:
        self.tensors: dict[tuple[int, str], Tensor] = {}
        self.capacity = self.padding = 0

    def reset(self, padding: int, tokens: int) -> None:
        self.padding = padding
        if padding + tokens > self.capacity:
            self.tensors.clear()
            self.capacity = padding + tokens
        for stored in self.tensors.values():
            stored[:padding] = 0

    def write(self, layer: int, part: str, first: int, new: Tensor) -> Tensor:
        """Store `new`, (1, K, N, D), from token `first` on. All up to there, (tokens * K, D)."""
        _, heads, count, depth = new.shape
        if (layer, part) not in self.tensors:
            precise = torch.promote_types(new.dtype, torch.float32)  # the sparse product needs it
            self.tensors[layer, part] = torch.empty(self.capacity, heads, depth, dtype=precise)
            self.tensors[layer, part][: self.padding] = 0
        stored = self.tensors[layer, part]
        stored[first : first + count] = new[0].transpose(0, 1)
        return stored[: first + count].view(-1, depth)


def storing(attend: Attention, cache: TreeCache) -> Attention:
    """The same attention, which also stores its tokens as the first of the tree."""

    def stored(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        cache.write(layer, "key", cache.padding, key)
        cache.write(layer, "value", cache.padding, value)
        return attend(layer, query, key, value, scale)

    return stored


class Gathering:
    """The attention of one step. Each of `paths`, (N, L), rises and ends in its new token."""

    def __init__(self, cache: TreeCache, paths: np.ndarray) -> None:
        self.cache, self.paths, self.first = cache, paths, int(paths[0, -1])
        self.patterns: dict[tuple[int, int], Tensor] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        _, heads, count, depth = query.shape
        keys = self.cache.write(layer, "key", self.first, key)
        values = self.cache.write(layer, "value", self.first, value)
        pattern = self._pattern(heads, key.shape[1], keys.dtype)
        queries = query[0].transpose(0, 1).reshape(-1, depth).to(keys.dtype)
        scores = torch.sparse.sampled_addmm(pattern, queries, keys.T, alpha=scale).values()
        mixed = F.embedding_bag(
            pattern.col_indices(),
            values,
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=scores.view(count * heads, -1).softmax(1).view(-1),
            include_last_offset=True,
        )
        return mixed.view(1, count, heads, -1).to(query.dtype)

    def _pattern(self, heads: int, key_heads: int, dtype: torch.dtype) -> Tensor:
        """Sparse, (N * H, tokens * K): 0 at each key that a query sees, and -inf at its padding."""
        if (heads, key_heads) not in self.patterns:
            count, length = self.paths.shape
            paths = torch.as_tensor(self.paths, dtype=torch.int32)[:, None]
            key_head = torch.as_tensor(np.arange(heads) * key_heads // heads, dtype=torch.int32)
            columns = paths * key_heads + key_head[:, None]
            bias = torch.zeros(columns.shape, dtype=dtype)
            bias.masked_fill_(paths < self.cache.padding, -torch.inf)
            starts = torch.arange(0, columns.numel() + 1, length, dtype=torch.int32)
            shape = (count * heads, (self.first + count) * key_heads)
            with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
                self.patterns[heads, key_heads] = torch.sparse_csr_tensor(
                    starts, columns.view(-1), bias.view(-1), shape
                )
        return self.patterns[heads, key_heads]
