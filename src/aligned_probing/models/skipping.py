"""Makes a block pass its input on unchanged, in any model family."""

from typing import Any

from torch.utils.hooks import RemovableHandle

from aligned_probing.base.errors import UserError
from aligned_probing.models import layers


def skip_block(network: Any, number: int) -> RemovableHandle:
    """Skip block `number`, counted from 1, until the handle is removed or its `with` ends.

    The block still runs, so the cache and the layer numbers stay as the model expects them.
    """
    blocks = layers.find(network).blocks
    if not 1 <= number <= len(blocks):
        raise UserError(f"There is no block {number} to skip: they run from 1 to {len(blocks)}.")

    def pass_on(module: Any, args: tuple, kwargs: dict, output: Any) -> Any:
        return layers.with_states(output, layers.block_input(args, kwargs))

    # Before any hook that reads the block's output.
    return blocks[number - 1].register_forward_hook(pass_on, with_kwargs=True, prepend=True)
