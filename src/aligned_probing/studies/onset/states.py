"""The states so far, at chosen positions of each sample.

Shapes: R samples, B of them in a batch, T tokens, P positions, D values a state.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.models import encoder
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel


def so_far(
    model: LanguageModel, spans: Sequence[Span], positions: Sequence[int], layers: Sequence[int]
) -> list[np.ndarray]:
    """For each layer, (R, 1 + 2P, D): the prompt's mean, then each position's mean and newest.

    A span starts in its prompt. A sample that has ended keeps its last states. Each state is scaled
    to length 1, or a few very large ones would decide the means.
    """
    shape = (len(spans), 1 + 2 * len(positions))
    found = [np.empty((*shape, model.widths[layer]), np.float16) for layer in layers]

    def pooled(batch: list[int], _: int, states: Tensor) -> Tensor:
        own = [spans[index] for index in batch]
        asked = np.array([[span.prompt_length - span.start] for span in own])
        ends = asked + np.minimum([positions], [[span.generated] for span in own])  # (B, P)
        starts = np.hstack([0 * asked, asked + 0 * ends, ends - 1])[..., None]
        places = np.arange(states.shape[1])
        members = (starts <= places) & (places < np.hstack([asked, ends, ends])[..., None])
        shares = members / members.sum(2, keepdims=True).clip(1)  # (B, 1 + 2P, T)
        return torch.as_tensor(shares).to(states) @ F.normalize(states, dim=-1)

    def keep(batch: list[int], by_layer: list[Tensor]) -> None:
        for stored, values in zip(found, by_layer, strict=True):
            stored[batch] = values.cpu().numpy()

    encoder.token_states(model, spans, layers, pooled, keep)
    return found


def at(states: np.ndarray, place: int) -> np.ndarray:
    """One layer of `so_far` as the features of one position, (R, 3D)."""
    positions = states.shape[1] // 2
    return states[:, [0, 1 + place, 1 + positions + place]].reshape(len(states), -1)
