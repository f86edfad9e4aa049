"""Single layers that compute in float32, inside a network of 16 bits."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def widen(layer: Any) -> None:
    """Gives the layer float32 copies of its weights, which may be tied to another's."""
    for name, weight in list(layer.named_parameters(recurse=False)):
        setattr(layer, name, torch.nn.Parameter(weight.detach().float(), requires_grad=False))
    layer.register_forward_pre_hook(lambda module, inputs: inputs[0].to(module.weight.dtype))


def widen_head(network: Any) -> None:
    """Logits are computed in float32. Pythia's lie near 1,000, where bfloat16 steps by 8."""
    head = network.get_output_embeddings()
    if type(head) is torch.nn.Linear and _sums_in_float32(head.weight):
        vars(head)["forward"] = _WideOutput(head)
        return
    for part in head.modules() if head is not None else ():  # an adapter may have wrapped it
        if isinstance(part, torch.nn.Linear) and part.weight.dtype.itemsize == 2:
            widen(part)


@dataclass(frozen=True, eq=False)
class _WideOutput:
    """A linear layer's pass that keeps the float32 sums of its 16-bit products.

    A card multiplies 16 bits far faster than 32, and the products are the same.
    """

    layer: Any

    def __call__(self, inputs: Tensor) -> Tensor:
        weight, bias = self.layer.weight, self.layer.bias
        inputs = inputs.to(weight.device)
        # torch gives that product no gradient, and a later adapter may have widened the weights.
        if inputs.requires_grad or weight.dtype.itemsize > 2:
            outputs = F.linear(inputs.float(), weight.float())
        else:
            rows = inputs.reshape(-1, inputs.shape[-1]).to(weight.dtype)
            outputs = torch.mm(rows, weight.T, out_dtype=torch.float32)
            outputs = outputs.view(*inputs.shape[:-1], len(weight))
        return outputs if bias is None else outputs + bias.float()


def _sums_in_float32(weight: Tensor) -> bool:
    """Whether torch can do that for such weights. It cannot on a CPU, nor in every build."""
    if not weight.is_cuda or weight.dtype.itemsize != 2:
        return False
    rows = weight.detach()[:8]
    try:
        return torch.mm(rows, rows.T, out_dtype=torch.float32).dtype == torch.float32
    except (TypeError, RuntimeError):
        return False
