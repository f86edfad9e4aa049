"""Single layers that compute in float32, inside a network of 16 bits."""

from typing import Any

import torch


def widen(layer: Any) -> None:
    """Gives the layer float32 copies of its weights, which may be tied to another's."""
    for name, weight in list(layer.named_parameters(recurse=False)):
        setattr(layer, name, torch.nn.Parameter(weight.detach().float(), requires_grad=False))
    layer.register_forward_pre_hook(lambda module, inputs: inputs[0].to(module.weight.dtype))


def widen_head(network: Any) -> None:
    """Logits are computed in float32. Pythia's lie near 1,000, where bfloat16 steps by 8."""
    head = network.get_output_embeddings()
    for part in head.modules() if head is not None else ():  # an adapter may have wrapped it
        if isinstance(part, torch.nn.Linear) and part.weight.dtype.itemsize == 2:
            widen(part)
