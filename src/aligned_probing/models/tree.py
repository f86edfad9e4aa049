"""The cache of the fast path: a tree of tokens, which holds each one's keys and values once.

A token lies in a *slot*, and a *path* lists the slots from the start of a text to its newest token.
Slots are handed out in pages, so that a path mostly reads neighbouring memory. A page is free again
as soon as no path leads through it. Page 0 holds zeros, and pads the paths.

Shapes: N paths, L tokens on the longest, K key heads, D values a head.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.models.attention import Packed
from aligned_probing.models.gathering import wide


class Tree:
    """It takes memory as it grows, and plans for up to `most` tokens."""

    def __init__(self, device: torch.device, page: int, most: int) -> None:
        self.device, self.page, self.most = device, page, most
        self.tensors: dict[tuple[int, str], Tensor] = {}  # by layer and part: (K, slots, D)
        self.paths = torch.zeros((0, 1), dtype=torch.int32, device=device)  # (N, L)
        self.lengths = np.zeros(0, np.int64)
        self.following = np.zeros(0, np.int64)  # the slot behind each path; a page's first if none
        self.pages = 1  # ever used
        self.newest: dict[torch.device, Tensor] = {}  # the slots that `write` fills

    def held(self, parents: np.ndarray) -> int:
        """The slots in use, once a token is added to each of these paths and the others end."""
        paths = self.paths[torch.as_tensor(parents, device=self.device)]
        return self.page * int(self._used(paths).sum() - 1 + self._turning(parents).sum())

    def grow(self, parents: np.ndarray, texts: Packed | None, lengths: np.ndarray) -> None:
        """Add a token to each of these paths, and end the others. Then add a path for each text."""
        old, turning = len(parents), self._turning(parents)
        paths = self.paths[torch.as_tensor(parents, device=self.device)]
        slots, in_texts = self.following[parents], len(texts.tokens) if texts else 0
        fresh = self._take(paths, turning.sum() + -(-in_texts // self.page)) * self.page
        slots[turning], fresh = fresh[: turning.sum()], fresh[turning.sum() :]
        self.following = np.r_[slots + 1, np.zeros_like(lengths)]
        self.lengths = np.r_[self.lengths[parents] + 1, lengths]
        slots = np.r_[slots, (fresh[:, None] + np.arange(self.page)).ravel()[:in_texts]]
        newest = torch.as_tensor(slots, device=self.device)
        self.newest = {newest.device: newest}

        self.paths = F.pad(paths, (0, int(self.lengths.max()) - paths.shape[1], 0, len(lengths)))
        ends = torch.as_tensor(self.lengths[:old, None] - 1, device=self.device)
        self.paths[:old].scatter_(1, ends, newest[:old, None].int())
        if texts:
            own = slots[old + texts.slots] * (np.arange(texts.slots.shape[1]) < lengths[:, None])
            self.paths[old:, : own.shape[1]] = torch.as_tensor(own, device=self.device)

    def write(self, layer: int, part: str, new: Tensor) -> Tensor:
        """Store the newest tokens' keys or values, (1, K, tokens, D). Returns the layer's."""
        stored, needed = self.tensors.get((layer, part)), self.pages * self.page
        if stored is None or stored.shape[1] < needed:
            stored = self.tensors[layer, part] = self._larger(stored, needed, new)
        if new.device not in self.newest:  # a model on several cards
            self.newest[new.device] = self.newest[self.paths.device].to(new.device)
        return stored.index_copy_(1, self.newest[new.device], new[0].to(stored.dtype))

    def _larger(self, stored: Tensor | None, needed: int, like: Tensor) -> Tensor:
        # Main memory costs nothing before it is written to.
        wanted = self.most if like.is_cpu else min(2 * needed, self.most)
        dtype = wide(like.dtype) if like.is_cpu else like.dtype
        slots = wanted if needed <= wanted else needed + needed // 8
        larger = like.new_empty((like.shape[1], slots, like.shape[3]), dtype=dtype)
        if stored is None:
            larger[:, 0] = 0
        else:
            larger[:, : stored.shape[1]] = stored
        return larger

    def _turning(self, parents: np.ndarray) -> np.ndarray:
        """Which children need a page. Only a path's first child can go on in that of its parent."""
        first = np.zeros(len(parents), bool)
        first[np.unique(parents, return_index=True)[1]] = True
        return ~first | (self.following[parents] % self.page == 0)

    def _used(self, paths: Tensor) -> np.ndarray:
        used = torch.zeros(self.pages, dtype=torch.bool, device=self.device)
        used.index_fill_(0, (paths // self.page).flatten().long(), True)
        return np.r_[True, used[1:].cpu().numpy()]

    def _take(self, paths: Tensor, count: int) -> np.ndarray:
        """The lowest pages that these paths leave free."""
        free = np.flatnonzero(~self._used(paths))[:count]
        first, self.pages = self.pages, self.pages + int(count) - len(free)
        return np.r_[free, first : self.pages]
