"""Attention in which each token reads only the slots on its path, such as one through a `tree`.

Shapes: N new tokens, L tokens on the longest path, H heads, K key heads, D values a head.
Each way takes queries, (N, H, D), and the keys and values of all slots, (K, slots, D), and gives
(N, H, D).
"""

import logging
import warnings
from functools import cache, cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

log = logging.getLogger(__name__)

COPIED_VALUES = 2**26  # at once, by the plain way


def wide(dtype: torch.dtype) -> torch.dtype:
    """The sparse product needs 32 bits or more."""
    return torch.promote_types(dtype, torch.float32)


class Gathering:
    """The attention of one pass. `paths`, (N, L), are padded with any slots that hold numbers."""

    def __init__(self, paths: Tensor, lengths: np.ndarray) -> None:
        self.paths, self.lengths = paths, lengths
        self.patterns: dict[tuple[int, ...], Tensor] = {}
        self.copies: dict[torch.device, tuple[Tensor, Tensor]] = {}

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Takes and gives the shapes of a packed row: from (1, H, N, D) to (1, N, H, D)."""
        sizes = (query.shape[1], len(keys), keys.shape[2], values.shape[2])
        if query.is_cpu:
            way = self.sparse
        else:
            way = self.kernel if kernel_works(query.device, query.dtype, *sizes) else self.plain
        return way(query[0].transpose(0, 1), keys, values, scale)[None]

    def kernel(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        from aligned_probing.models import card_kernel

        return card_kernel.attend(query, keys, values, *self._on(query.device), scale)

    def plain(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Copies each path's keys and values, and so moves three times the memory."""
        paths, lengths = self._on(query.device)
        sees = (torch.arange(paths.shape[1], device=paths.device) < lengths[:, None])[:, None, None]
        rows = max(1, COPIED_VALUES // (paths.shape[1] * len(keys) * keys.shape[2]))
        grouped, mixed = query.unflatten(1, (len(keys), -1)), []
        for first in range(0, len(paths), rows):
            own, width = slice(first, first + rows), self.lengths[first : first + rows].max()
            key, value = (part[:, paths[own, :width]].transpose(0, 1) for part in (keys, values))
            mask = sees[own, ..., :width]
            mixed.append(
                F.scaled_dot_product_attention(grouped[own], key, value, mask, scale=scale)
            )
        return torch.cat(mixed).flatten(1, 2)

    def sparse(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """For a CPU, where dense kernels are slow on so many small products."""
        order, back, bands = self._bands
        keys, values = (part.to(wide(part.dtype)).contiguous() for part in (keys, values))
        count, heads, depth = query.shape
        pattern = self._pattern(heads, keys)
        queries = query.index_select(0, order).view(-1, depth).to(keys.dtype)
        scores = torch.sparse.sampled_addmm(pattern, queries, keys.view(-1, depth).T, alpha=scale)
        weights = scores.values()
        for band, (_, width) in zip(
            weights.split([rows * heads * width for rows, width in bands]), bands, strict=True
        ):
            torch.softmax(band.view(-1, width), 1, out=band.view(-1, width))
        mixed = F.embedding_bag(
            pattern.col_indices(),
            values.flatten(0, 1),
            pattern.crow_indices(),
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        return mixed.view(count, heads, -1).index_select(0, back).to(query.dtype)

    @cached_property
    def _bands(self) -> tuple[Tensor, Tensor, list[tuple[int, int]]]:
        """The paths from long to short, the way back, and the rows and width of each band.

        A softmax is quick only on rows of one length, so paths of like length are padded to one.
        """
        order = np.argsort(-self.lengths, kind="stable")
        left, bands = self.lengths[order], []
        while len(left):
            bands.append((int((left > 0.8 * left[0] - 8).sum()), int(left[0])))
            left = left[bands[-1][0] :]
        return torch.as_tensor(order), torch.as_tensor(order.argsort()), bands

    def _pattern(self, heads: int, keys: Tensor) -> Tensor:
        """Sparse, (N * H, K * slots): 0 at each key that a query sees, and -inf at its padding."""
        key_heads, slots, _ = keys.shape
        if (known := (heads, key_heads, slots)) not in self.patterns:
            order, _, bands = self._bands
            rows, widths = np.array(bands).T
            paths, lengths = (part[order].split(rows.tolist()) for part in self._on(keys.device))
            firsts = (torch.arange(heads, dtype=torch.int32) * key_heads // heads * slots)[:, None]
            columns, bias = [], []
            for own, length, width in zip(paths, lengths, widths, strict=True):
                columns.append((own[:, None, :width] + firsts).flatten())
                padding = torch.arange(width) >= length[:, None, None].expand(-1, heads, 1)
                bias.append(torch.where(padding, -torch.inf, 0).flatten())
            starts = torch.as_tensor(np.r_[0, widths.repeat(rows * heads).cumsum()]).int()
            with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
                # The two products take a row's columns in any order, and more than once.
                self.patterns[known] = torch.sparse_csr_tensor(
                    starts,
                    torch.cat(columns),
                    torch.cat(bias).to(keys.dtype),
                    (len(starts) - 1, key_heads * slots),
                    check_invariants=False,
                )
        return self.patterns[known]

    def _on(self, device: torch.device) -> tuple[Tensor, Tensor]:
        if device not in self.copies:
            lengths = torch.as_tensor(self.lengths, dtype=torch.int32, device=device)
            self.copies[device] = self.paths.to(device), lengths
        return self.copies[device]


@cache
def kernel_works(
    device: torch.device, dtype: torch.dtype, heads: int, key_heads: int, *depths: int
) -> bool:
    """Whether our kernel can be built here for heads like these, and agrees with the plain way."""
    random, lengths = np.random.default_rng(0), np.array([200, 1, 33])
    paths = random.integers(99, size=(3, 200))
    trial = Gathering(torch.as_tensor(paths, dtype=torch.int32, device=device), lengths)
    shapes = [(3, heads, depths[0]), *[(key_heads, 99, depth) for depth in depths]]
    query, keys, values = (
        torch.as_tensor(random.normal(size=shape), dtype=dtype, device=device) for shape in shapes
    )
    expected = trial.plain(query.float(), keys.float(), values.float(), 0.1)
    try:
        error = (trial.kernel(query, keys, values, 0.1) - expected).norm() / expected.norm()
        if not error <= max(1e-5, 2 * torch.finfo(dtype).eps):
            raise ArithmeticError(f"its result is off by {error:.1e}")
    except torch.OutOfMemoryError:
        raise
    except Exception as reason:  # Triton needs a C compiler and Python's headers
        log.warning(f"Sampling is slower, since its attention kernel cannot be used: {reason}")
        return False
    return True
