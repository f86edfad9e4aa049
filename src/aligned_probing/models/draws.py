"""Top-p sampling without a sort, from random numbers that depend on no batch.

A token lies in the nucleus exactly when the strictly likelier tokens hold less than `top_p`.
So we draw from the whole distribution, and draw again until the token passes that test.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

BLOCK = 128  # tokens; a draw picks a block, then a token in it
CPU_VALUES = 2**21  # probabilities handled at once, to stay in the processor's cache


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
    logits: Tensor, rows: np.ndarray, keys: np.ndarray, step: int, temperature: float, top_p: float
) -> np.ndarray:
    """A token for each of M samples. `logits` is (N, V); `rows` and `keys` are (M,)."""
    if temperature == 0:
        peaks, likeliest = logits.max(1)
        if not peaks.isfinite().all():
            raise FloatingPointError("its logits are not finite")
        return likeliest.cpu().numpy()[rows]
    keys = _split(keys, step)
    tokens = np.empty(len(rows), np.int64)
    chunk = max(1, CPU_VALUES // logits.shape[1]) if logits.is_cpu else len(logits)
    precise = torch.promote_types(logits.dtype, torch.float32)
    for first in range(0, len(logits), chunk):
        scaled = logits[first : first + chunk].to(precise)
        probabilities = (scaled if temperature == 1 else scaled / temperature).softmax(1)
        here = np.flatnonzero((rows >= first) & (rows < first + chunk))
        tokens[here] = _draw_in_nucleus(probabilities, rows[here] - first, keys[here], top_p)
    return tokens


def _draw_in_nucleus(
    probabilities: Tensor, rows: np.ndarray, keys: np.ndarray, top_p: float
) -> np.ndarray:
    device = probabilities.device
    whole = probabilities.shape[1] // BLOCK
    blocks = probabilities[:, : whole * BLOCK].unflatten(1, (whole, BLOCK))
    rest = probabilities[:, whole * BLOCK :]
    block_ends = torch.cat([blocks.sum(2), rest.sum(1, keepdim=True)], 1).double().cumsum(1)
    peaks = blocks.amax(2)
    if not block_ends[:, -1].isfinite().all():
        raise FloatingPointError("its logits are not finite")
    tokens = np.empty(len(rows), np.int64)
    waiting = np.arange(len(rows))
    attempt = 0
    while len(waiting):
        bits = _split(keys[waiting][:, None], np.array([2 * attempt, 2 * attempt + 1]))
        uniform = torch.as_tensor((bits >> np.uint64(11)) * 2.0**-53, device=device)
        row = torch.as_tensor(rows[waiting], device=device)
        block = _pick(block_ends[row], uniform[:, :1])
        columns = block * BLOCK + torch.arange(BLOCK, device=device)
        exists = columns < probabilities.shape[1]
        inside = probabilities[row[:, None], columns * exists] * exists
        offset = _pick(inside.double().cumsum(1), uniform[:, 1:])
        tokens[waiting] = columns.gather(1, offset)[:, 0].cpu().numpy()
        if top_p >= 1:
            break
        level = inside.gather(1, offset)
        likelier = _mass_above(rest[row], level)
        # Only a block whose peak lies above the drawn token can hold a likelier one.
        sample, high = (peaks[row] > level).nonzero(as_tuple=True)
        by_block = peaks.new_zeros(len(row), whole)
        by_block[sample, high] = _mass_above(blocks[row[sample], high], level[sample])
        likelier += by_block.sum(1)
        waiting = waiting[(likelier >= top_p).cpu().numpy()]
        attempt += 1
    return tokens


def _pick(ends: Tensor, uniform: Tensor) -> Tensor:
    """The interval, (M, 1), that each number falls in; never an empty one."""
    return torch.searchsorted(ends, (1 - uniform) * ends[:, -1:])


def _mass_above(chosen: Tensor, level: Tensor) -> Tensor:
    """The sum, (M,), of each row's values above its level, (M, 1)."""
    return torch.gt(chosen, level, out=torch.empty_like(chosen)).mul_(chosen).sum(1)
