"""Two ways to get next-token logits for many samples.

Samples that have the same tokens so far form one *node*, which runs once.
N nodes, V tokens in the vocabulary.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from aligned_probing.models import attention
from aligned_probing.models.gathering import Gathering
from aligned_probing.models.tree import Tree

NONE = np.zeros(0, np.int64)


class Step(NamedTuple):
    """The nodes of a pass: first those that go on with a token, then those that join as a text."""

    tokens: np.ndarray = NONE
    parents: np.ndarray = NONE  # for each of the tokens, its node in the pass before
    texts: Sequence[Sequence[int]] = ()
    prompt_lengths: Sequence[int] = ()  # of the texts, whose other tokens are generated


class PackedDecoder:
    """Runs each distinct token once. A text may join at any step."""

    def __init__(self, network: Any, page: int, most: int) -> None:
        self.network, self.device = network, network.get_input_embeddings().weight.device
        self.tree = Tree(self.device, page, most)
        self.last: list[int] = []  # each node's newest token in the packed row

    def held(self, parents: np.ndarray) -> int:
        """The tokens in the cache after a step with these parents."""
        return self.tree.held(parents)

    def step(self, step: Step) -> Tensor:
        """Logits after each node, (N, V)."""
        tree, old = self.tree, len(step.tokens)
        lengths = np.array([len(text) for text in step.texts], np.int64)
        texts = attention.pack(step.texts, step.prompt_lengths) if step.texts else None
        tree.grow(step.parents, texts, lengths)
        row = attention.Row(step.tokens, tree.lengths[:old] - 1, np.ones(old, bool))
        gathering, self.last = Gathering(tree.paths[:old], tree.lengths[:old]), list(range(old))
        if texts:
            causal = attention.causal(texts, self.device)
            self.last += (old + texts.slots[np.arange(len(lengths)), lengths - 1]).tolist()
            row = row.followed_by(texts)

        def attend(layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
            keys, values = tree.write(layer, "key", key), tree.write(layer, "value", value)
            mixed = []
            if old:
                mixed.append(gathering(query[:, :, :old], keys, values, scale))
            if texts:
                parts = query[:, :, old:], key[:, :, old:], value[:, :, old:]
                mixed.append(causal(layer, *parts, scale))
            return torch.cat(mixed, 1) if len(mixed) > 1 else mixed[0]

        # A list, as a tensor would lie on the first card and the head may be on the last.
        kept = self.last if texts else 0
        return attention.forward(self.network, row, attend, logits_to_keep=kept).logits[0]

    def newest(self, states: Tensor) -> Tensor:
        """Those of the nodes, (N, width), from a layer's states during a step."""
        return states[0, self.last]


class GeneralDecoder:
    """A row a node in the model's own cache. Texts start together and have one length.

    The cache is dropped when the texts outgrow one of the lengths in `switches`. A row counts as
    `state` tokens more than it has.
    """

    def __init__(
        self, network: Any, use_cache: bool = True, switches: Sequence[int] = (), state: int = 0
    ) -> None:
        self.network, self.switches, self.state = network, switches, state
        self.device = network.get_input_embeddings().weight.device
        self.ids = torch.zeros((0, 0))
        self.cache: Any = None
        accepted = inspect.signature(network.forward).parameters
        names = ("cache", "past_key_values", "cache_params") if use_cache else ()
        self.cache_name = next((name for name in names if name in accepted), None)
        self.takes_positions = "position_ids" in accepted
        self.last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}

    def held(self, parents: np.ndarray) -> int:
        return len(parents) * (self.ids.shape[1] + 1 + self.state)

    def step(self, step: Step) -> Tensor:
        if step.texts or self.ids.shape[1] in self.switches:
            self.cache = None
        if step.texts:
            self.ids = torch.tensor(step.texts, device=self.device)
            self.prompt_lengths = np.array(step.prompt_lengths)[:, None]
            return self._forward()
        parents = torch.as_tensor(step.parents, device=self.device)
        tokens = torch.as_tensor(step.tokens, device=self.device)
        self.ids = torch.cat([self.ids[parents], tokens[:, None]], 1)
        self.prompt_lengths = self.prompt_lengths[step.parents]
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
        with attention.running(places, places >= self.prompt_lengths):
            output = self.network(**inputs, **self.last_only)
        # A model with no cache that can be reordered reads the whole sequence again.
        cache = getattr(output, self.cache_name or "", None)
        self.cache = cache if hasattr(cache, "reorder_cache") else None
        return output.logits[:, -1]


Decoder = PackedDecoder | GeneralDecoder
