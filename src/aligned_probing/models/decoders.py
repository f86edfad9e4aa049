"""Three ways to get next-token logits for many samples of a few prompts.

Samples that have drawn the same tokens so far form one *node*, which runs once.
B prompts, S samples each, N nodes, V tokens in the vocabulary.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aligned_probing.models import attention, tree
from aligned_probing.models.attention import Attention


@dataclass(frozen=True)
class Nodes:
    tokens: np.ndarray  # (N,): the token just drawn
    parents: np.ndarray  # (N,): the node of the step before
    owners: np.ndarray  # (N,): one of the node's samples, from 0 to B * S
    of_sample: np.ndarray  # (B, S): each sample's node; any node for a finished sample


class PackedDecoder(ABC):
    """Runs each distinct token once. Its two kinds differ in how they cache and attend."""

    cache: attention.SlotCache | tree.TreeCache

    def __init__(self, network: Any, prompts: Sequence[Sequence[int]]) -> None:
        self.network, self.device = network, network.get_input_embeddings().weight.device
        self.prompts = attention.pack(prompts)
        self.lengths = np.array([len(prompt) for prompt in prompts])
        self.positions = self.lengths - 1  # of each node

    def start(self) -> Tensor:
        """Logits after each prompt, (B, V)."""
        last = self.prompts.slots[np.arange(len(self.lengths)), self.lengths - 1]
        # A list, as a tensor would lie on the first card and the head may be on the last.
        return self._forward(self.prompts, self._of_prompts(), logits_to_keep=last.tolist())

    def step(self, nodes: Nodes) -> Tensor:
        """Logits after each node, (N, V)."""
        self.positions = self.positions[nodes.parents] + 1
        new = np.ones(len(self.positions), bool)
        packed = attention.Packed(nodes.tokens, self.positions, nodes.of_sample, nodes.owners, new)
        return self._forward(packed, self._of_step(packed, nodes.parents))

    @staticmethod
    def newest(states: Tensor) -> Tensor:
        """Those of the nodes, (N, width), from a layer's states during a step."""
        return states[0]

    def _forward(self, packed: attention.Packed, attend: Attention, **more: Any) -> Tensor:
        return attention.forward(self.network, packed, attend, **more).logits[0]

    @abstractmethod
    def _of_prompts(self) -> Attention: ...

    @abstractmethod
    def _of_step(self, packed: attention.Packed, parents: np.ndarray) -> Attention: ...


class SlotDecoder(PackedDecoder):
    """Keeps one row of cache a prompt: its tokens, then S new slots at each step."""

    cache: attention.SlotCache

    def __init__(
        self, network: Any, prompts: Sequence[Sequence[int]], samples: int, steps: int
    ) -> None:
        super().__init__(network, prompts)
        self.samples, self.width = samples, self.prompts.slots.shape[1]
        self.cache = attention.SlotCache(self.width + samples * (steps - 1))
        in_prompt = torch.as_tensor(np.arange(self.width) < self.lengths[:, None])
        own = torch.eye(samples, dtype=torch.bool).repeat(len(prompts), 1, steps - 1)
        self.sees = torch.cat([in_prompt[:, None].expand(-1, samples, -1), own], 2).to(self.device)

    def _of_prompts(self) -> Attention:
        return attention.Spreading(self.prompts, self.device, self.cache)

    def _of_step(self, packed: attention.Packed, parents: np.ndarray) -> Attention:
        self.cache.filled, self.width = self.width, self.width + self.samples
        return attention.Spreading(packed, self.device, self.cache, self.sees[:, :, : self.width])


class TreeDecoder(PackedDecoder):
    """Keeps each node's path through a `tree`, padded on the left to one length."""

    cache: tree.TreeCache

    def __init__(
        self, network: Any, prompts: Sequence[Sequence[int]], new: int, cache: tree.TreeCache
    ) -> None:
        super().__init__(network, prompts)
        self.distinct = attention.pack(list(dict.fromkeys(map(tuple, prompts))))  # the same tokens
        pads = self.lengths.max() - self.lengths
        self.cache = cache
        cache.reset(int(pads.max()), len(self.prompts.tokens) + new)
        self.filled = cache.padding + len(self.prompts.tokens)
        rows = zip(pads, self.prompts.slots + cache.padding, self.lengths, strict=True)
        self.paths = np.stack([np.r_[:pad, slots[:length]] for pad, slots, length in rows])

    def _of_prompts(self) -> Attention:
        return tree.storing(attention.Spreading(self.distinct, self.device), self.cache)

    def _of_step(self, packed: attention.Packed, parents: np.ndarray) -> Attention:
        self.paths = np.column_stack([self.paths[parents], self.filled + np.arange(len(parents))])
        self.filled += len(parents)
        return tree.Gathering(self.cache, self.paths)


def packed_decoder(
    network: Any, prompts: Sequence[Sequence[int]], samples: int, steps: int, spare: tree.TreeCache
) -> PackedDecoder:
    """The kind that suits the network's device. On a CPU it overwrites `spare`."""
    if gathers(network):
        return TreeDecoder(network, prompts, len(prompts) * samples * (steps - 1), spare)
    return SlotDecoder(network, prompts, samples, steps)


def gathers(network: Any) -> bool:
    return network.get_input_embeddings().weight.is_cpu


class GeneralDecoder:
    """A row a node in the model's own cache. The prompts have one length, so nothing is padded.

    The cache is dropped when the text outgrows one of the lengths in `switches`.
    """

    def __init__(
        self,
        network: Any,
        prompts: Sequence[Sequence[int]],
        use_cache: bool = True,
        switches: Sequence[int] = (),
    ) -> None:
        self.network, self.switches = network, switches
        self.ids = torch.tensor(prompts, device=network.get_input_embeddings().weight.device)
        self.prompt_length = self.ids.shape[1]
        self.cache: Any = None
        accepted = inspect.signature(network.forward).parameters
        names = ("cache", "past_key_values", "cache_params") if use_cache else ()
        self.cache_name = next((name for name in names if name in accepted), None)
        self.takes_positions = "position_ids" in accepted
        self.last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    def start(self) -> Tensor:
        return self._forward()

    def step(self, nodes: Nodes) -> Tensor:
        parents = torch.as_tensor(nodes.parents, device=self.ids.device)
        tokens = torch.as_tensor(nodes.tokens, device=self.ids.device)
        if self.ids.shape[1] in self.switches:
            self.cache = None
        self.ids = torch.cat([self.ids[parents], tokens[:, None]], 1)
        if self.cache is not None:
            self.cache.reorder_cache(parents)
        return self._forward()

    @staticmethod
    def newest(states: Tensor) -> Tensor:
        return states[:, -1]

    def _forward(self) -> Tensor:
        inputs: dict[str, Any] = {"input_ids": self.ids, "use_cache": self.cache_name is not None}
        if self.cache_name and self.cache is not None:
            inputs.update({"input_ids": self.ids[:, -1:], self.cache_name: self.cache})
            if self.takes_positions:  # Bamba would count from 0 again
                inputs["position_ids"] = torch.full_like(self.ids[:, -1:], self.ids.shape[1] - 1)
        places = np.arange(self.ids.shape[1])[-inputs["input_ids"].shape[1] :]
        with attention.running(places, places >= self.prompt_length):
            output = self.network(**inputs, **self.last_only)
        # A model with no cache that can be reordered reads the whole sequence again.
        cache = getattr(output, self.cache_name or "", None)
        self.cache = cache if hasattr(cache, "reorder_cache") else None
        return output.logits[:, -1]
