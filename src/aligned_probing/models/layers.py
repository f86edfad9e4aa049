"""Finds a network's blocks by watching it run, and reads or changes the states between them.

`transformers`' own `hidden_states` won't do: what it holds at an index differs between families.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Module, ModuleList
from torch.utils.hooks import RemovableHandle
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

TOKENS = 7


class Unsupported(Exception):
    """Why a network would give wrong results; it completes "cannot be studied: ..."."""


class _Finished(Exception):
    """Ends a forward pass before it computes logits."""


def block_input(args: tuple, kwargs: dict[str, Any]) -> Tensor:
    return args[0] if args else kwargs["hidden_states"]


def block_output(output: Any) -> Tensor:
    return output if torch.is_tensor(output) else output[0]


def with_states(output: Any, states: Tensor) -> Any:
    """The output of a block or of the body, with these states in place of its own."""
    if isinstance(output, ModelOutput):
        output[next(iter(output))] = states
        return output
    return states if torch.is_tensor(output) else type(output)((states, *output[1:]))


@dataclass(frozen=True)
class Layers:
    """Layer 0 enters the first block, layer l leaves block l, and layer L leaves the body."""

    blocks: list[Module]
    body: Module  # holds the blocks and the final norm
    stream_axis: int | None  # where a token has several residual streams side by side

    def read(
        self,
        run: Callable[[], object],
        reduce: Callable[[Tensor], Tensor],
        only: Sequence[int] | None = None,
        whole: bool = False,
    ) -> list[Tensor]:
        """For layers 0 to L, `reduce` of the states, (rows, tokens, width), while `run` runs.

        Of several residual streams, the state is their mean. With `only`, it reads just those
        layers. The pass ends after the highest, unless it is to be `whole`.
        """
        found, wanted = [], only or range(len(self.blocks) + 1)

        def keep(states: Tensor) -> None:
            states = states.to(torch.promote_types(states.dtype, torch.float32))
            found.append(reduce(states.mean(self.stream_axis) if states.ndim == 4 else states))
            if len(found) == len(wanted) and not whole:
                raise _Finished

        def first(module: Module, args: tuple, kwargs: dict[str, Any]) -> None:
            keep(block_input(args, kwargs))

        def after(module: Module, args: tuple, output: Any) -> None:
            keep(block_output(output))

        with ExitStack() as hooks, suppress(_Finished):
            for layer in wanted:
                hooks.enter_context(self._hook(layer, first, after))
            run()
        return found

    def write(self, layer: int, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Put `change` of a layer's states in their place, until the handle is removed.

        Hooks run in the order in which they were added, so a later `read` sees the change.
        """

        def first(module: Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict]:
            states = change(block_input(args, kwargs))
            if args:
                return (states, *args[1:]), kwargs
            return args, kwargs | {"hidden_states": states}

        def after(module: Module, args: tuple, output: Any) -> Any:
            return with_states(output, change(block_output(output)))

        return self._hook(layer, first, after)

    def _hook(self, layer: int, first: Callable, after: Callable) -> RemovableHandle:
        if layer == 0:
            return self.blocks[0].register_forward_pre_hook(first, with_kwargs=True)
        return (*self.blocks[:-1], self.body)[layer - 1].register_forward_hook(after)


class _Call(NamedTuple):
    module: Module
    args: tuple
    kwargs: dict[str, Any]
    output: Any


@torch.no_grad()
def find(network: Any) -> Layers:
    """The blocks are those members of a list of modules that run on a text and weigh the most."""
    lists = {name: m for name, m in network.named_modules() if isinstance(m, ModuleList)}
    calls: list[_Call] = []
    with ExitStack() as hooks:
        for member in {member for members in lists.values() for member in members if member}:
            hook = member.register_forward_hook(
                lambda *call: calls.append(_Call(*call)), with_kwargs=True
            )
            hooks.enter_context(hook)
        table = network.get_input_embeddings().weight
        ids = torch.arange(10, 10 + TOKENS, device=table.device) % len(table)
        network(input_ids=ids[None], use_cache=False)
    ran = {call.module for call in calls}
    weights = {
        name: sum(w.numel() for member in members if member in ran for w in member.parameters())
        for name, members in lists.items()
    }
    if not any(weights.values()):
        raise Unsupported("it keeps no list of its blocks")
    name = max(weights, key=weights.__getitem__)
    inside = set(lists[name].modules())
    if any(module not in inside and _has_attention(module) for module in ran):
        raise Unsupported("it has several stacks of blocks")
    calls = [call for call in calls if call.module in lists[name]]
    _require_one_stream(calls)
    parts = name.split(".")
    parents = (network.get_submodule(".".join(parts[:end])) for end in range(len(parts) - 1, 0, -1))
    body = next((parent for parent in parents if isinstance(parent, PreTrainedModel)), None)
    if body is None:
        raise Unsupported("its last state cannot be told from its logits")
    return Layers([call.module for call in calls], body, _stream_axis(calls[0].output))


def _has_attention(module: Module) -> bool:
    return any("Attention" in type(part).__name__ for part in module.modules())


def _require_one_stream(calls: list[_Call]) -> None:
    """Each block must run once, on what the one before gave it, and hand on nothing like it."""
    if len({call.module for call in calls}) < len(calls):
        raise Unsupported("its blocks run more than once, so a layer's number names no block")
    for call, following in itertools.pairwise(calls):
        given, taken = block_output(call.output), block_input(following.args, following.kwargs)
        # RWKV halves the states between some blocks.
        first, second = (states.flatten().double().cpu() for states in (given, taken))
        if given.shape != taken.shape or F.cosine_similarity(first, second, 0) < 0.9999:
            raise Unsupported("its blocks do not hand their states on to each other")
        others = [] if torch.is_tensor(call.output) else call.output[1:]
        if any(torch.is_tensor(other) and other.shape == given.shape for other in others):
            raise Unsupported("its blocks hand on more than one state")


def _stream_axis(output: Any) -> int | None:
    shape = tuple(block_output(output).shape[:-1])
    if shape[:2] == (1, TOKENS) and len(shape) <= 3:
        return 2 if len(shape) == 3 else None
    if shape[1:] == (1, TOKENS):
        return 0
    raise Unsupported("its blocks do not hold one state for each token")
