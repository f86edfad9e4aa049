"""Pooled states, with what they are of and how they were made."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class States:
    """Pooled hidden states, (prompts, layers + 1, width); NaN for a prompt that has none."""

    prompts: list[Any]  # each a text, or a list of messages
    values: np.ndarray
    pooling: str = "mean"
    model: str | None = None
    revision: str | None = None
    source: str | None = None  # the model, whatever the catalogue calls it
    template: int | None = None  # None for a base model, which the next two do not reach
    system: str | None = None
    thinking: bool = False
    side: str | None = None  # "input" for the prompts' states, "output" for continuations'

    @property
    def present(self) -> np.ndarray:
        """Which prompts have states, (prompts,)."""
        return ~np.isnan(self.values[:, 0, 0])
