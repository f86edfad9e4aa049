"""`gathering`'s attention as one kernel for a card. Triton comes with torch's builds for CUDA."""

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_BYTES = 2**14  # of keys, read at once


def attend(
    query: Tensor, keys: Tensor, values: Tensor, paths: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    """From (N, H, D), twice (K, slots, D), (N, L) and (N,) to (N, H, D)."""
    (count, heads, depth), (key_heads, slots, value_depth) = query.shape, values.shape
    mixed = query.new_empty(count, heads, value_depth)
    sizes = (heads // key_heads, depth, value_depth)
    padded = [max(16, triton.next_power_of_2(size)) for size in sizes]  # as a product needs them
    block = min(max(16, BLOCK_BYTES // (padded[1] * keys.itemsize)), 64)
    tensors = (query.contiguous(), keys, values, paths, lengths, mixed)
    with torch.cuda.device_of(query):
        _attend[count, key_heads](*tensors, scale, slots, paths.stride(0), *sizes, *padded, block)
    return mixed


@triton.jit(do_not_specialize=["slots", "longest"])
def _attend(  # type: ignore[no-untyped-def]
    queries,
    keys,
    values,
    paths,
    lengths,
    mixed,
    scale,
    slots,
    longest,
    group: tl.constexpr,
    depth: tl.constexpr,
    value_depth: tl.constexpr,
    padded_group: tl.constexpr,
    padded_depth: tl.constexpr,
    padded_value_depth: tl.constexpr,
    block: tl.constexpr,
):
    """For one new token, the group of heads that share a key head, with a running softmax."""
    token, key_head = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    member = tl.arange(0, padded_group)[:, None]
    head = (token * tl.num_programs(1) + key_head) * group + member
    across = tl.arange(0, padded_depth)[None, :]
    value_across = tl.arange(0, padded_value_depth)[None, :]
    query = tl.load(queries + head * depth + across, (member < group) & (across < depth), 0.0)

    length = tl.load(lengths + token)
    peak = tl.full([padded_group], float("-inf"), tl.float32)
    mass = tl.zeros([padded_group], tl.float32)
    total = tl.zeros([padded_group, padded_value_depth], tl.float32)
    for first in range(0, length, block):
        place = first + tl.arange(0, block)
        slot = key_head * slots + tl.load(paths + token * longest + place, place < length, 0)
        key = tl.load(keys + slot[:, None] * depth + across, across < depth, 0.0)
        value = tl.load(
            values + slot[:, None] * value_depth + value_across, value_across < value_depth, 0.0
        )
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        scores = tl.where(place[None, :] < length, scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        weights, kept = tl.exp(scores - higher[:, None]), tl.exp(peak - higher)
        mass = mass * kept + tl.sum(weights, 1)
        total = total * kept[:, None]
        total += tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        peak = higher

    inside = (member < group) & (value_across < value_depth)
    tl.store(mixed + head * value_depth + value_across, total / mass[:, None], inside)
