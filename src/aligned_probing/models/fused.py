"""A shorter way through blocks like Llama's, for sampling on a CPU.

Such a block takes some sixty operations, and most allocate their result. Ours takes under half as
many. No list of families says where it stands in: each block has to pass a trial.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from aligned_probing.base import cpu
from aligned_probing.models import attention

TOKENS = 6
# Two formulas of these alone that agree on arbitrary inputs agree on all. That is not so with a
# clamp or a threshold, which a trial may never reach.
SMOOTH = {"_linear_pointwise", "add", "mean", "mul", "neg", "pow", "rsqrt", "silu"}
MOVES = {
    "__get__",
    "__getitem__",
    "cat",
    "contiguous",
    "reshape",
    "to",
    "transpose",
    "unsqueeze",
    "view",
}


class Block:
    """Attention with rotary positions, then a gated MLP, each behind an RMS norm."""

    def __init__(self, block: Any, rows: int) -> None:
        own, mlp = block.self_attn, block.mlp
        self.own_forward, self.depth, self.scale = block.forward, own.head_dim, own.scaling
        self.norms = _Norm(block.input_layernorm), _Norm(block.post_attention_layernorm)
        self.out, self.gate = own.o_proj.forward, mlp.gate_proj.forward
        self.up, self.down = mlp.up_proj.forward, mlp.down_proj.forward
        parts = own.q_proj, own.k_proj, own.v_proj
        self.heads = [len(part.weight) // self.depth for part in parts]
        # The two values that rotate together become neighbours, and so one complex number.
        # Queries and keys are reordered alike, which leaves their products as they were.
        order = torch.arange(sum(self.heads) * self.depth).view(-1, 2, self.depth // 2)
        turned = len(order) - self.heads[2]
        order = torch.cat([order[:turned].mT.flatten(), order[turned:].flatten()])
        weight = torch.cat([part.weight for part in parts])[order]
        bias = None if own.q_proj.bias is None else torch.cat([part.bias for part in parts])[order]
        self.project = cpu.Linear(weight, bias, rows)

    def __call__(self, states: Tensor, **more: Any) -> Tensor:
        """From (1, N, width) to the same."""
        if not attention.is_packed():
            return self.own_forward(states, **more)
        count = states.shape[1]
        heads = self.project(self.norms[0](states)).view(1, count, -1, self.depth)
        pairs = torch.view_as_complex(heads.view(count, -1, self.depth // 2, 2))
        pairs[:, : -self.heads[2]].mul_(_turns(*more["position_embeddings"]))
        query, key, value = heads.transpose(1, 2).split_with_sizes(self.heads, 1)
        mixed = attention.attend(query, key, value, self.scale)
        states = self.out(mixed.view(1, count, -1)).add_(states)
        normed = self.norms[1](states)
        return self.down(F.silu(self.gate(normed), inplace=True).mul_(self.up(normed))).add_(states)


class _Norm:
    def __init__(self, norm: Any) -> None:
        width = len(norm.weight)
        self.weight = norm.weight * width**0.5
        self.least = torch.tensor((norm.variance_epsilon * width) ** 0.5)

    def __call__(self, states: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(states, dim=-1, keepdim=True).hypot_(self.least)
        return (states / length).mul_(self.weight)


@lru_cache(maxsize=1)  # all blocks of a pass get the same tensors
def _turns(cos: Tensor, sin: Tensor) -> Tensor:
    """From (1, N, D), whose halves are equal, to (N, 1, D / 2)."""
    half = cos.shape[-1] // 2
    return torch.complex(cos[0, :, None, :half], sin[0, :, None, :half])


@contextmanager
def standing_in(network: Any, blocks: list[Any], rows: int) -> Iterator[list[Block]]:
    """Inside `cpu.tuned`, runs each block that passes the trial as a `Block`, and yields those.

    Hooks on a block, such as edits, still run. A block with a hook further in stays as it is.
    """
    ours: dict[Any, Block] = {}
    for block in blocks:
        in_float32 = all(weight.dtype == torch.float32 for weight in block.parameters())
        if in_float32 and "forward" not in vars(block) and not _hooked_inside(block):
            with suppress(AttributeError, TypeError, RuntimeError):  # it has other parts
                ours[block] = Block(block, rows)
    try:
        trial = _Trial(network)
        for block, stand_in in ours.items():
            block.forward = partial(trial.compare, stand_in)
        if ours:
            attention.forward(network, trial.packed, trial.attend, logits_to_keep=1)
        for block, stand_in in ours.items():
            block.forward = stand_in if stand_in in trial.passed else stand_in.own_forward
        yield trial.passed
    finally:
        for block in ours:
            vars(block).pop("forward", None)


def _hooked_inside(block: Any) -> bool:
    _, *parts = block.modules()
    return any(part._forward_hooks or part._forward_pre_hooks for part in parts)


class _Trial(TorchFunctionMode):
    """One short pass, in which each block's own formula is watched and compared with ours."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        vocabulary = len(network.get_input_embeddings().weight)
        self.packed = attention.pack([[token % vocabulary for token in range(40, 40 + TOKENS)]])
        self.spreading = attention.Spreading(self.packed, torch.device("cpu"))
        self.functions: set[str] = set()
        self.passed: list[Block] = []

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        self.functions.add(function.__name__)
        return function(*args, **(kwargs or {}))

    def attend(self, *arguments: Any) -> Tensor:
        """The attention is ours on both sides, so its functions do not count."""
        before = set(self.functions)
        mixed = self.spreading(*arguments)
        self.functions = before
        return mixed

    def compare(self, block: Block, *args: Any, **more: Any) -> Any:
        self.functions = set()
        with self:
            expected = block.own_forward(*args, **more)
        if self.functions <= SMOOTH | MOVES:
            with suppress(AttributeError, KeyError, TypeError, RuntimeError):  # other arguments
                error, change = block(*args, **more) - expected, expected - args[0]
                limit = 1e-4 * change.norm(dim=-1) + 1e-6 * expected.norm(dim=-1)
                if (error.norm(dim=-1) <= limit).all():
                    self.passed.append(block)
        return expected
