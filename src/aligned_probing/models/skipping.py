"""Makes a block pass its input on unchanged, in any model family."""

from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from aligned_probing.errors import UserError


def blocks(network: Any) -> torch.nn.ModuleList:
    """The largest list of modules that has one entry for each layer."""
    count = network.config.get_text_config().num_hidden_layers
    lists = [
        module
        for module in network.modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == count
    ]
    if not lists:
        raise UserError(
            f"{type(network).__name__} keeps no list of its blocks, so none can be skipped."
        )
    return max(lists, key=lambda found: sum(weight.numel() for weight in found.parameters()))


def skip_block(network: Any, number: int) -> RemovableHandle:
    """Skip block `number`, counted from 1, until the handle is removed or its `with` ends.

    The block still runs, so the cache and the layer numbers stay as the model expects them.
    """
    found = blocks(network)
    if not 1 <= number <= len(found):
        raise UserError(f"There is no block {number} to skip: they run from 1 to {len(found)}.")

    def pass_on(module: Any, args: tuple, kwargs: dict, output: Any) -> Any:
        states = args[0] if args else kwargs["hidden_states"]
        return states if torch.is_tensor(output) else type(output)((states, *output[1:]))

    # Before the hooks with which `transformers` records hidden states.
    return found[number - 1].register_forward_hook(pass_on, with_kwargs=True, prepend=True)
