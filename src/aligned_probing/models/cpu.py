"""Makes inference on a CPU faster, with the same results up to rounding."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

PREPACK_BYTES = 2**31  # prepacked weights are a second copy, so a larger model goes without
COLUMNS = 1536  # outputs a product; a whole vocabulary at once runs a third slower
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h


@contextmanager
def tuned(network: Any, rows: int | None = None) -> Iterator[None]:
    """Runs float32 linear layers through oneDNN, which beats the default MKL on narrow matrices.

    With `rows`, the usual number of tokens a pass, the weights are prepacked for many passes.
    """
    weights = _linear_weights(network)
    if not rows or sum(weight.nbytes for weight in weights.values()) > PREPACK_BYTES:
        # oneDNN would copy a transposed weight at every call.
        weights, rows = {module: w for module, w in weights.items() if w.is_contiguous()}, None
    try:
        for module, weight in weights.items():
            module.forward = _Linear(weight.detach(), module.bias, rows)
        with _keeping_freed_memory(bool(weights)):
            yield
    finally:
        for module in weights:
            vars(module).pop("forward", None)


def _linear_weights(network: Any) -> dict[Any, Tensor]:
    """The weight, (out, in), of each layer that oneDNN can run."""
    if not (platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        return {}
    return {
        module: module.weight.T if type(module) is Conv1D else module.weight
        for module in network.modules()
        if type(module) in (torch.nn.Linear, Conv1D)
        and "forward" not in vars(module)  # `accelerate` has replaced it
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
    }


class _Linear:
    def __init__(self, weight: Tensor, bias: Tensor | None, rows: int | None) -> None:
        self.width = len(weight)
        step = COLUMNS if self.width > 4 * COLUMNS else self.width
        self.parts = []
        for columns in (slice(first, first + step) for first in range(0, self.width, step)):
            part = weight[columns]
            if rows:
                part = torch.ops.mkldnn._reorder_linear_weight(part.contiguous(), rows)
            self.parts.append((columns, part, None if bias is None else bias[columns]))

    def __call__(self, inputs: Tensor) -> Tensor:
        """From (..., in) to (..., out)."""
        product = torch.ops.mkldnn._linear_pointwise
        if len(self.parts) == 1:
            return product(inputs, *self.parts[0][1:], "none", [], "")
        outputs = inputs.new_empty(*inputs.shape[:-1], self.width)
        for columns, weight, bias in self.parts:
            outputs[..., columns] = product(inputs, weight, bias, "none", [], "")
        return outputs


@contextmanager
def _keeping_freed_memory(wanted: bool) -> Iterator[None]:
    """glibc hands each large tensor back to the system, and every step then faults it in again."""
    if not wanted or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The thresholds at which glibc settles by itself once large blocks have been freed.
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.malloc_trim(0)
