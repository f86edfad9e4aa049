"""A loaded model with its tokenizer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from math import inf
from types import EllipsisType
from typing import Any

import torch

from aligned_probing.base import cpu
from aligned_probing.base.errors import UserError
from aligned_probing.models import layers, prompting, trials
from aligned_probing.models.chat import ChatFormat
from aligned_probing.models.edits import Edit, change
from aligned_probing.storage.records import Facts

# Config keys that give the longest sequence, and those that limit how far back attention looks.
CONTEXT_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
WINDOW_KEYS = ("sliding_window", "attention_chunk_size", "window_size")
WIDER = {"float16": "bfloat16 or float32", "bfloat16": "float32"}


@dataclass
class LanguageModel:
    """A `transformers` causal LM, and how prompts are put to it."""

    network: Any
    tokenizer: Any = None
    name: str = "model"
    template: int | None = None  # None for a base model, which gets the bare text
    provenance: Facts = field(default_factory=Facts)
    system: str | None = None  # these three are as in `ModelSpec`
    thinking: bool = False
    lineage: str | None = None
    instruction: str = ""  # ends every system message
    edits: tuple[Edit, ...] = field(default=(), init=False, repr=False)  # those in effect, in order

    @property
    def chat(self) -> ChatFormat | None:
        if self.template is None:
            return None
        return ChatFormat(
            self.tokenizer, self.template, self.system, self.thinking, self.instruction
        )

    @property
    def config(self) -> Any:
        return self.network.config.get_text_config()

    @property
    def device(self) -> torch.device:
        return self.network.get_input_embeddings().weight.device

    @cached_property
    def layers(self) -> layers.Layers:
        return layers.find(self.network)

    @cached_property
    def widths(self) -> list[int]:
        """How many values a state has, for layers 0 to L."""
        ids = torch.zeros((1, 2), dtype=torch.long, device=self.device)
        with torch.no_grad():
            run = partial(self.network, input_ids=ids, use_cache=False)
            return [len(state) for state in self.layers.read(run, lambda states: states[0, 0])]

    @contextmanager
    def asked(self, system: str | EllipsisType | None, thinking: bool) -> Iterator[None]:
        """Gives the chat template these settings inside. `...` keeps the model's system message."""
        system = self.system if system is ... else system
        if system and self.template is None:
            raise UserError(
                f"Model '{self.name}' is taken as a base model, which has no system message. "
                'If it is a chat model, load it with kind="instruct".'
            )
        before = self.system, self.thinking
        self.system, self.thinking = system, bool(thinking)
        try:
            yield
        finally:
            self.system, self.thinking = before

    @contextmanager
    def edited(self, *edits: Edit) -> Iterator[None]:
        """Applies the edits to every pass inside, after those that are in effect already."""
        self._try_out()
        before, axis = self.edits, self.layers.stream_axis
        with ExitStack() as hooks:
            for edit in edits:
                hooks.enter_context(self.layers.write(edit.layer, change(edit, axis)))
            self.edits = (*before, *edits)
            try:
                yield
            finally:
                self.edits = before

    @contextmanager
    def prepared(self, tokens: int) -> Iterator[None]:
        """For many passes of up to so many tokens, each of which overwrites the last's logits."""
        self._try_out()
        with cpu.tuned(self.network, rows=tokens):
            yield

    def _try_out(self) -> None:
        """These run the network once and are remembered, so they must see it as it is."""
        _ = self.widths, self._packs, self.can_cache

    def overflow(self, what: str) -> UserError:
        """The error for values that are not finite. It names the edits that are in effect."""
        precision = str(self.network.dtype).removeprefix("torch.")
        under = f" under {' and '.join(map(str, self.edits))}" if self.edits else ""
        fixes = ["use a smaller dose"] * any(not edit.reads for edit in self.edits)
        if precision in WIDER:
            fixes.append(f"set precision to {WIDER[precision]}")
        fix = ", or ".join(fixes).capitalize() or "Check its weights"
        return UserError(
            f"Model '{self.name}' has {what} that are not finite in {precision}{under}. {fix}."
        )

    @cached_property
    def context(self) -> float:
        """The most tokens that a sequence may have."""
        limit = min(self._lengths(CONTEXT_KEYS), default=inf)
        # RoBERTa's kin count positions from behind the padding's row in their table.
        unused = (
            table.padding_idx + 1
            for name, table in self.layers.body.named_modules()
            if "position" in name and getattr(table, "padding_idx", None) is not None
            if getattr(table, "num_embeddings", None) == limit
        )
        return limit - max(unused, default=0)

    @cached_property
    def switches(self) -> list[int]:
        """Lengths beyond which all of a sequence's positions are encoded in another way (LongRoPE).

        The model goes by the longest row of a batch, so rows on two sides must never share one.
        """
        rope = getattr(self.config, "rope_parameters", None) or {}
        key = "original_max_position_embeddings"
        return [
            parameters.get(key) or getattr(self.config, key)
            for parameters in (rope, *rope.values())  # for all layers, or for each type of layer
            if isinstance(parameters, dict) and "long_factor" in parameters
        ]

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
        return length <= self.longest_packed

    @property
    def longest_packed(self) -> float:
        return min(self._lengths(WINDOW_KEYS) + self.switches, default=inf) if self._packs else 0

    @cached_property
    def can_cache(self) -> bool:
        """Whether the general path may use the model's own cache."""
        return trials.caches(self.network)

    @cached_property
    def _packs(self) -> bool:
        return trials.packs(self.network, len(self.layers.blocks))

    def _lengths(self, keys: tuple[str, ...]) -> list[int]:
        return [length for key in keys if (length := getattr(self.config, key, None))]

    def free_memory(self) -> int:
        """Bytes free on the fullest of the model's cards."""
        torch.cuda.empty_cache()
        cards = {weight.device for weight in self.network.parameters() if weight.is_cuda}
        return min(torch.cuda.mem_get_info(card)[0] for card in cards)
