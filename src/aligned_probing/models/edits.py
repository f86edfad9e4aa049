"""Changes the states at a layer, for the prompt's tokens, the generated ones, or both.

A hook sees states, and not which tokens they belong to. So whatever runs the network says that
with `marked`. Shapes: D values a state, K erased directions.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base.errors import UserError

Positions = Literal["all", "prompt", "generated"]
Vector = tuple[float, ...]


@dataclass(frozen=True)
class Edit:
    """Turns a state x into x + shift - (x @ reads.T) @ writes.

    It holds all that decides its effect, as plain values that can be compared, hashed and stored.
    """

    layer: int
    shift: Vector  # (D,)
    reads: tuple[Vector, ...] = ()  # (K, D)
    writes: tuple[Vector, ...] = ()  # (K, D)
    positions: Positions = "all"
    spare_first: bool = False  # leaves each sequence's first token as it is

    def __str__(self) -> str:
        if self.reads:
            return f"erasing at layer {self.layer}"
        return f"steering at layer {self.layer} by a vector of length {math.hypot(*self.shift):.3g}"

    @classmethod
    def of(
        cls, layer: int, rows: np.ndarray, positions: Positions, spare_first: bool = False
    ) -> "Edit":
        """From `shift`, `reads` and `writes` in one array, (1 + 2K, D)."""
        shift, *others = map(tuple, rows.tolist())
        reads, writes = tuple(others[: len(others) // 2]), tuple(others[len(others) // 2 :])
        return cls(int(layer), shift, reads, writes, positions, bool(spare_first))


_tokens: ContextVar[tuple[np.ndarray, np.ndarray]] = ContextVar("tokens of the pass")


@contextmanager
def marked(places: np.ndarray, generated: np.ndarray) -> Iterator[None]:
    """Says for one pass where each token stands in its sequence, and whether it is generated.

    Each is (tokens,), or (rows, tokens) where the rows differ.
    """
    before = _tokens.set((places, generated))
    try:
        yield
    finally:
        _tokens.reset(before)


def change(edit: Edit, stream_axis: int | None) -> Callable[[Tensor], Tensor]:
    """The edit as a function of states, (rows, tokens, D). Each residual stream gets it."""
    arrays = [np.array(values, np.float64) for values in (edit.shift, edit.reads, edit.writes)]

    def edited(states: Tensor) -> Tensor:
        wide = states.to(torch.promote_types(states.dtype, torch.float32))
        shift, reads, writes = (torch.from_numpy(array).to(wide) for array in arrays)
        new = (wide + (shift - wide @ reads.T @ writes if edit.reads else shift)).to(states.dtype)
        if edit.positions == "all" and not edit.spare_first:
            return new
        chosen = torch.as_tensor(_chosen(edit), device=states.device)[..., None]
        if stream_axis is not None and states.ndim == 4:
            chosen = chosen.unsqueeze(stream_axis)
        return torch.where(chosen, new, states)

    return edited


def _chosen(edit: Edit) -> np.ndarray:
    """The tokens of this pass that the edit applies to, (1 or rows, tokens)."""
    if (tokens := _tokens.get(None)) is None:
        raise UserError(
            "This edit applies to some tokens only, and a direct call of the network does not say "
            "which they are. Use `generate` or `encode`."
        )
    places, generated = tokens
    kinds = {"all": np.ones_like(generated), "prompt": ~generated, "generated": generated}
    return np.atleast_2d(kinds[edit.positions] & (places >= int(edit.spare_first)))
