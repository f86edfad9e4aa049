"""Top-p sampling without a sort, from random numbers that depend on no batch.

A token lies in the nucleus exactly when the strictly likelier tokens hold less than `top_p`.
So we draw from the whole distribution, and draw again until the token passes that test.
"""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

BLOCK = 128  # tokens; a draw picks a block, then a token in it
CPU_VALUES = 2**19  # logits handled at once, to stay in the processor's cache


def stream_keys(seed: int, prompt: str, samples: Sequence[int] | np.ndarray) -> np.ndarray:
    """A 64-bit key for each of a prompt's samples."""
    digest = hashlib.sha256(f"{seed}:{prompt}".encode()).digest()
    return _split(np.frombuffer(digest[:8], "<u8"), np.asarray(samples))


def _split(keys: np.ndarray, counter: np.ndarray | int) -> np.ndarray:
    """Output number `counter` of SplitMix64, seeded with each key."""
    steps = np.atleast_1d(counter).astype(np.uint64) + np.uint64(1)
    bits = keys + steps * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def draw(
    logits: Tensor,
    rows: np.ndarray,
    keys: np.ndarray,
    steps: np.ndarray | int,
    temperature: float,
    top_p: float,
) -> np.ndarray:
    """A token for each of M samples. `logits` is (N, V); `rows`, `keys` and `steps` are (M,)."""
    if temperature == 0:
        peaks, likeliest = logits.max(1)
        if not peaks.isfinite().all():
            raise FloatingPointError("its logits are not finite")
        return likeliest.cpu().numpy()[rows]
    keys, blocks = _split(keys, steps), _Blocks(logits, temperature)
    tokens = np.empty(len(rows), np.int64)
    waiting = np.arange(len(rows))
    attempt = 0
    while len(waiting):
        bits = _split(keys[waiting][:, None], np.array([2 * attempt, 2 * attempt + 1]))
        uniform = torch.as_tensor((bits >> np.uint64(11)) * 2.0**-53, device=logits.device)
        row = torch.as_tensor(rows[waiting], device=logits.device)
        token = blocks.pick(row, uniform)
        tokens[waiting] = token.cpu().numpy()
        if top_p >= 1:
            break
        waiting = waiting[blocks.beyond(row, token, top_p).cpu().numpy()]
        attempt += 1
    return tokens


class _Blocks:
    """Each row's logits in blocks, with each block's peak and its *mass*, a sum of weights.

    A token's weight is its probability over that of the row's likeliest token.
    """

    def __init__(self, logits: Tensor, temperature: float) -> None:
        self.logits = logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        self.scale = math.log2(math.e) / temperature  # powers of 2 are the quickest
        whole = logits.shape[1] // BLOCK
        self.blocks = logits[:, : whole * BLOCK].unflatten(1, (whole, BLOCK))
        self.rest = F.pad(logits[:, whole * BLOCK :], (0, 1), value=-torch.inf)  # never empty
        chunk = max(1, CPU_VALUES // logits.shape[1]) if logits.is_cpu else len(logits)
        scratch = logits.new_empty(self.blocks[:chunk].shape)
        peaks, tops, masses = [], [], []
        for blocks, rest in zip(self.blocks.split(chunk), self.rest.split(chunk), strict=True):
            peaks.append(blocks.amax(2))
            tops.append(torch.cat([peaks[-1], rest], 1).amax(1, keepdim=True))
            masses.append(self._weights(blocks, tops[-1][..., None], scratch[: len(blocks)]).sum(2))
        self.peaks, self.tops, self.masses = torch.cat(peaks), torch.cat(tops), torch.cat(masses)
        of_rest = self._weights(self.rest, self.tops).sum(1)
        self.ends = torch.column_stack([self.masses, of_rest]).double().cumsum(1)
        if not self.ends[:, -1].isfinite().all():
            raise FloatingPointError("its logits are not finite")

    def pick(self, row: Tensor, uniform: Tensor) -> Tensor:
        """A token, (M,), from each row's whole distribution, by two numbers, (M, 2)."""
        block = _pick(self.ends[row], uniform[:, :1])
        columns = block * BLOCK + torch.arange(BLOCK, device=row.device)
        exists = columns < self.logits.shape[1]
        inside = self._weights(self.logits[row[:, None], columns * exists], self.tops[row]) * exists
        return columns.gather(1, _pick(inside.double().cumsum(1), uniform[:, 1:]))[:, 0]

    def beyond(self, row: Tensor, token: Tensor, top_p: float) -> Tensor:
        """Whether the tokens that are likelier than each of these hold `top_p` or more, (M,)."""
        level, top = self.logits[row, token][:, None], self.tops[row]
        lacking = top_p * self.ends[row, -1] - self._mass_above(self.rest[row], level, top)
        # Only a block whose peak lies above the token can hold a likelier one, and often all such
        # blocks together hold too little.
        high = self.peaks[row] > level
        unsure = (self.masses[row] * high).sum(1) >= lacking
        sample, block = (high & unsure[:, None]).nonzero(as_tuple=True)
        likelier = self.peaks.new_zeros(high.shape)
        chosen = self.blocks[row[sample], block]
        likelier[sample, block] = self._mass_above(chosen, level[sample], top[sample])
        return likelier.sum(1) >= lacking

    def _mass_above(self, logits: Tensor, level: Tensor, top: Tensor) -> Tensor:
        """For each row, (M,), of the tokens above its level, (M, 1). It overwrites `logits`."""
        above = torch.gt(logits, level, out=torch.empty_like(logits))
        return above.mul_(self._weights(logits, top, logits)).sum(1)

    def _weights(self, logits: Tensor, top: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.sub(logits, top, out=out).mul_(self.scale).exp2_()


def _pick(ends: Tensor, uniform: Tensor) -> Tensor:
    """The interval, (M, 1), that each number falls in; never an empty one."""
    return torch.searchsorted(ends, (1 - uniform) * ends[:, -1:])
