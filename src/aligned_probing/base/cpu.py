"""Makes float32 inference on a CPU faster, with the same results up to rounding."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

PREPACK_BYTES = 2**31  # prepacked weights are a second copy, so a larger model goes without
COLUMNS = 1536  # logits a product; a whole vocabulary at once runs slower
# Without AVX-512, torch's own kernel overtakes oneDNN's on tall inputs.
TALL = 256 if torch.backends.cpu.get_cpu_capability() == "AVX2" else 0

# oneDNN and torch each keep the kernels of 1,024 shapes, and our passes differ in shape, so memory
# would grow with the prompts. Both read the limit at their first product.
for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
    os.environ.setdefault(variable, "32")


@contextmanager
def tuned(network: Any, rows: int | None = None, copy: bool = False) -> Iterator[bool]:
    """Runs linear layers through oneDNN, which beats the default MKL on narrow matrices.

    `rows` prepares for many passes of up to so many tokens: **each pass overwrites the logits of
    the one before**, and the weights are prepacked if they fit. It yields whether they are.
    `copy` says that there is work enough to repay a copy of transposed weights, such as GPT-2's.
    """
    weights = _linear_weights(network)
    fits = sum(weight.nbytes for weight in weights.values()) <= PREPACK_BYTES
    prepack = rows if fits and _has("_reorder_linear_weight") else None
    # Unless it is prepacked, oneDNN would copy a transposed weight at every call.
    if copy and fits and not prepack:
        weights = {module: weight.detach().contiguous() for module, weight in weights.items()}
    weights = {module: w for module, w in weights.items() if prepack or w.is_contiguous()}
    # GPT-2 spells its GELU out in eight operations.
    gelus = [m for m in network.modules() if type(m) is NewGELUActivation] if weights else []
    try:
        for module in gelus:
            vars(module)["forward"] = partial(F.gelu, approximate="tanh")
        for module, weight in weights.items():
            if rows and module is network.get_output_embeddings():
                module.forward = _Head(weight, module.bias, prepack, rows)
            else:
                module.forward = Linear(weight, module.bias, prepack)
        yield bool(prepack and weights)
    finally:
        for module in (*weights, *gelus):
            vars(module).pop("forward", None)


def _has(operator: str) -> bool:
    """oneDNN's operators are private to torch, so any build or version may lack them."""
    return platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, operator)


def _linear_weights(network: Any) -> dict[Any, Tensor]:
    """The weight, (out, in), of each layer that oneDNN can run."""
    if not _has("_linear_pointwise"):
        return {}
    return {
        module: module.weight.T if type(module) is Conv1D else module.weight
        for module in network.modules()
        if type(module) in (torch.nn.Linear, Conv1D)
        and "forward" not in vars(module)  # `accelerate` has replaced it
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
    }


class Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None, prepack: int | None) -> None:
        self.weight, self.bias, self.plain = weight, bias, weight if TALL else None
        if prepack:
            whole = weight.detach().contiguous()
            self.weight = torch.ops.mkldnn._reorder_linear_weight(whole, prepack)

    def __call__(self, inputs: Tensor, out: Tensor | None = None) -> Tensor:
        """From (..., in) to (..., out). With `out`, both have two dimensions."""
        if self.plain is not None and inputs.shape[:-1].numel() >= TALL:
            return F.linear(inputs, self.plain, self.bias, out=out)  # type: ignore[call-arg]
        result = torch.ops.mkldnn._linear_pointwise(inputs, self.weight, self.bias, "none", [], "")
        return result if out is None else out.copy_(result)


class _Head:
    """Writes slices of the vocabulary into one buffer, as fresh memory of that size is slow."""

    def __init__(self, weight: Tensor, bias: Tensor | None, prepack: int | None, rows: int) -> None:
        self.buffer = weight.new_empty(rows, len(weight))
        slices = (slice(first, first + COLUMNS) for first in range(0, len(weight), COLUMNS))
        self.parts = [
            (columns, Linear(weight[columns], None if bias is None else bias[columns], prepack))
            for columns in slices
        ]

    def __call__(self, inputs: Tensor) -> Tensor:
        """From (..., width) to (..., vocabulary)."""
        rows = inputs.shape[:-1].numel()
        if rows > len(self.buffer):
            self.buffer = self.buffer.new_empty(rows, self.buffer.shape[1])
        for columns, linear in self.parts:
            linear(inputs.reshape(rows, -1), self.buffer[:rows, columns])
        return self.buffer[:rows].view(*inputs.shape[:-1], -1)
