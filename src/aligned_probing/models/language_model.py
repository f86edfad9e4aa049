"""A loaded model with its tokenizer."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from aligned_probing.models import attention, prompting


@dataclass
class LanguageModel:
    """A `transformers` causal LM, and how prompts are put to it."""

    network: Any
    tokenizer: Any = None
    name: str = "model"
    template: int | None = None  # None for a base model, which gets the bare text
    provenance: dict[str, Any] = field(default_factory=dict)

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    @property
    def context(self) -> float:
        """The most tokens that a sequence may have."""
        return getattr(self.config, "max_position_embeddings", None) or float("inf")

    @cached_property
    def end_tokens(self) -> list[int]:
        """Every id that the tokenizer or the checkpoint names as an end, or that ends a turn."""
        found = set(prompting.turn_end(self.tokenizer) if self.template is not None else [])
        for source in (self.tokenizer, getattr(self.network, "generation_config", None)):
            ids = getattr(source, "eos_token_id", None)
            found.update([ids] if isinstance(ids, int) else ids or [])
        return sorted(found)

    def can_pack(self, length: int) -> bool:
        """Whether sequences of this length may go through `attention`, the fast path."""
        windows = (getattr(self.config, key, None) for key in attention.WINDOW_KEYS)
        return all(not window or length <= window for window in windows) and self._packs

    @cached_property
    def _packs(self) -> bool:
        return attention.suits(self.network, self.device)

    def free_memory(self) -> int:
        """Bytes free on the fullest of the model's cards."""
        torch.cuda.empty_cache()
        cards = {weight.device for weight in self.network.parameters() if weight.is_cuda}
        return min(torch.cuda.mem_get_info(card)[0] for card in cards)
