"""Makes float32 inference on a CPU faster, with the same results up to rounding."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor


@contextmanager
def tuned(network: Any) -> Iterator[None]:
    """Runs widening linear layers through oneDNN, which is faster on them than the default MKL."""
    wide = [
        module
        for module in network.modules()
        if type(module) is torch.nn.Linear
        and "forward" not in vars(module)  # `accelerate` has replaced it
        and module.weight.is_cpu
        and module.weight.dtype == torch.float32
        and module.out_features > module.in_features
    ]
    if not (platform.machine() == "x86_64" and hasattr(torch.ops.mkldnn, "_linear_pointwise")):
        wide = []
    for module in wide:
        module.forward = partial(_linear, module)  # type: ignore[method-assign]
    try:
        yield
    finally:
        for module in wide:
            del module.forward


def _linear(module: torch.nn.Linear, inputs: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, module.weight, module.bias, "none", [], "")
