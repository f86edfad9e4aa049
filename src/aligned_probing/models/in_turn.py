"""Reads one layer after the other, for edits that are each fitted under those below them.

Plainly done, L layers cost L / 2 passes over all texts. So each batch keeps what its last block
gave, and starts from that for the next layer.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import Module

from aligned_probing.models import encoder
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.layers import block_output

KEPT_BYTES = 2**31  # on a CPU; batches beyond that run through all their blocks


def states(model: LanguageModel, spans: Sequence[Span], pooling: str) -> Iterator[np.ndarray]:
    """The pooled states, (spans, width), of layers 0 to L.

    Between two of them, the caller may start an edit of the layer that it has just got.
    """
    room = model.free_memory() // 4 if model.device.type == "cuda" else KEPT_BYTES
    shortcut = _Shortcut(model, room)
    # Two texts, so that what one has left in the model cannot pass for the other's.
    trials = [([span], _Shortcut(model, KEPT_BYTES)) for span in (spans[0], spans[-1])]
    for layer in range(len(model.layers.blocks) + 1):
        read = partial(
            encoder.pooled_states, model, dtype=np.float32, pooling=pooling, only=[layer]
        )
        # In some models a block also reads what a lower one has left elsewhere, such as its keys.
        same = False
        with suppress(Exception):
            found = [read(text, around=trial.up_to(layer)) for text, trial in trials]
            plain = np.array([read(text) for text, _ in trials])
            same = np.allclose(found, plain, 1e-4, 1e-6 * np.abs(plain).max())
        if not same:
            shortcut = _Shortcut(model, 0)
        yield read(spans, around=shortcut.up_to(layer))[0]


class _Shortcut:
    def __init__(self, model: LanguageModel, room: int) -> None:
        self.blocks, self.room = model.layers.blocks, room
        self.kept: dict[tuple[int, ...], Any] = {}  # by batch: a block's output before any hook

    def up_to(self, layer: int) -> encoder.Around:
        """To be called for each layer in order."""
        before, self.kept, left = self.kept, {}, self.room

        @contextmanager
        def around(batch: list[int]) -> Iterator[None]:
            def keeping(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
                nonlocal left
                output = forward(*args, **kwargs)
                if (left := left - block_output(output).nbytes) >= 0:
                    self.kept[tuple(batch)] = _shallow(output)
                return output

            with ExitStack() as stack:
                if (given := before.pop(tuple(batch), None)) is not None:
                    for block in self.blocks[: layer - 1]:
                        stack.enter_context(_running(block, lambda *_, **__: _shallow(given)))
                if 0 < layer < len(self.blocks):
                    last = self.blocks[layer - 1]
                    stack.enter_context(_running(last, partial(keeping, last.forward)))
                yield

        return around


def _shallow(output: Any) -> Any:
    """A hook may put other states into the output that it gets."""
    return output if torch.is_tensor(output) else copy(output)


@contextmanager
def _running(block: Module, forward: Callable[..., Any]) -> Iterator[None]:
    own = vars(block).get("forward")  # `accelerate` sets one
    vars(block)["forward"] = forward
    try:
        yield
    finally:
        del vars(block)["forward"]
        if own:
            vars(block)["forward"] = own
