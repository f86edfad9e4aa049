"""Pooled hidden states and likelihoods of spans of tokens."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.errors import UserError, nearest
from aligned_probing.models import attention, cpu
from aligned_probing.models.batches import run_in_batches
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.progress import Progress

POOLINGS = ("mean", "last")
CPU_TOKENS, GPU_TOKENS = 1536, 16384
FLOAT16_MAX = float(np.finfo(np.float16).max)


class Span(NamedTuple):
    """The tokens of `ids` from `start` on, with those before them as their context."""

    ids: Sequence[int]
    start: int


@torch.inference_mode()
def pooled_states(
    model: LanguageModel,
    spans: Sequence[Span],
    dtype: type[np.floating] = np.float16,
    pooling: str = "mean",
) -> list[np.ndarray]:
    """For layers 0 to L, each span's mean state, or that of its `last` token: (spans, width).

    Layer 0 is the embeddings, layer l is block l's output, and layer L comes after the final norm.
    A layer with a value too large for float16 is returned in float32.
    """
    if pooling not in POOLINGS:
        raise UserError(f"There is no pooling '{pooling}'. {nearest(pooling, POOLINGS)}")
    pooled = [Span(span.ids, len(span.ids) - 1) for span in spans] if pooling == "last" else spans
    layers: list[np.ndarray] = []
    packs = bool(spans) and model.can_pack(max(len(span.ids) for span in spans))

    def work(batch: list[int]) -> None:
        for layer, means in enumerate(_pool(model, [pooled[index] for index in batch], packs)):
            largest = np.abs(means).max()
            if not np.isfinite(largest):
                raise UserError(
                    f"Model '{model.name}' has states that are not finite at layer {layer} in "
                    f"{model.network.dtype}. Set precision to bfloat16 or float32."
                )
            if layer == len(layers):
                layers.append(np.zeros((len(spans), means.shape[1]), dtype))
            if largest > FLOAT16_MAX and layers[layer].dtype == np.float16:
                layers[layer] = layers[layer].astype(np.float32)
            layers[layer][batch] = means

    # A chat template's common start is computed once a batch, so it needs no room in the budget.
    shared = min(span.start for span in spans) if packs and _same_start(spans) else 0
    sizes = [len(span.ids) - shared * 3 // 4 for span in spans]
    with cpu.tuned(model.network):
        run_in_batches(work, sizes, _budget(model), Progress(len(spans), "texts"))
    return layers


def _same_start(spans: Sequence[Span]) -> bool:
    length = min(span.start for span in spans)
    return all(span.ids[:length] == spans[0].ids[:length] for span in spans)


def _pool(model: LanguageModel, spans: Sequence[Span], packs: bool) -> list[np.ndarray]:
    body = model.network.base_model
    if packs:
        packed = attention.pack([span.ids for span in spans])
        output = attention.forward(body, packed, model.device, output_hidden_states=True)
        slots = packed.slots
    else:
        inputs = _right_padded(spans, model.device)
        output = body(**inputs, use_cache=False, output_hidden_states=True)
        slots = np.arange(inputs["input_ids"].numel()).reshape(len(spans), -1)
    bags = [slots[row, span.start : len(span.ids)] for row, span in enumerate(spans)]
    members = torch.as_tensor(np.concatenate(bags))
    offsets = torch.as_tensor(np.cumsum([0, *map(len, bags[:-1])]))
    means = []
    for states in output.hidden_states:
        precise = states.flatten(0, 1).to(torch.promote_types(states.dtype, torch.float32))
        mean = F.embedding_bag(members.to(states.device), precise, offsets.to(states.device))
        means.append(mean.cpu().numpy())
    return means


def log_likelihoods(model: LanguageModel, spans: Sequence[Span]) -> Tensor:
    """The summed log-probability of each span's tokens, (spans,), in one differentiable pass."""
    inputs = _right_padded(spans, model.device)
    logits = model.network(**inputs, use_cache=False).logits
    ids = inputs["input_ids"].to(logits.device)
    losses = [
        F.cross_entropy(
            logits[row, span.start - 1 : len(span.ids) - 1].float(),
            ids[row, span.start : len(span.ids)],
            reduction="sum",
        )
        for row, span in enumerate(spans)
    ]
    return -torch.stack(losses)


@torch.no_grad()
def log_losses(model: LanguageModel, spans: Sequence[Span]) -> np.ndarray:
    """The summed loss of each span's tokens in nats, (spans,)."""
    losses = np.empty(len(spans))

    def work(batch: list[int]) -> None:
        losses[batch] = -log_likelihoods(model, [spans[index] for index in batch]).cpu().numpy()

    sizes = [len(span.ids) for span in spans]
    run_in_batches(work, sizes, _budget(model) // 2, Progress(len(spans), "texts"))
    return losses


def _right_padded(spans: Sequence[Span], device: torch.device) -> dict[str, Tensor]:
    """Padding on the right shifts no position, and no real token can attend to it."""
    lengths = torch.tensor([len(span.ids) for span in spans])
    mask = torch.arange(int(lengths.max())) < lengths[:, None]
    ids = torch.zeros(mask.shape, dtype=torch.long)
    ids[mask] = torch.tensor([token for span in spans for token in span.ids])
    return {"input_ids": ids.to(device), "attention_mask": mask.long().to(device)}


def _budget(model: LanguageModel) -> int:
    if model.device.type != "cuda":
        return CPU_TOKENS
    # Every layer's states, and about 24 widths for the block at work.
    values = (model.config.num_hidden_layers + 24) * model.config.hidden_size
    return min(GPU_TOKENS, int(0.7 * model.free_memory() / (values * model.network.dtype.itemsize)))
