"""Pooled hidden states and likelihoods of spans of tokens."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.base import cpu
from aligned_probing.base.names import ONE_TOKEN
from aligned_probing.base.progress import Progress
from aligned_probing.models import attention
from aligned_probing.models.batches import run_in_batches
from aligned_probing.models.language_model import LanguageModel

CPU_TOKENS, GPU_TOKENS = 1536, 16384
FLOAT16_MAX = float(np.finfo(np.float16).max)
Around = Callable[[list[int]], AbstractContextManager[object]]  # the pass of a batch


class Span(NamedTuple):
    """The tokens of `ids` from `start` on, with those before them as their context."""

    ids: Sequence[int]
    start: int
    generated: int = 0  # how many of the last tokens an edit takes as generated

    @property
    def prompt_length(self) -> int:
        return len(self.ids) - self.generated


@torch.inference_mode()
def pooled_states(
    model: LanguageModel,
    spans: Sequence[Span],
    dtype: type[np.floating] = np.float16,
    pooling: str = "mean",
    only: Sequence[int] | None = None,
    around: Around = nullcontext,
) -> list[np.ndarray]:
    """For layers 0 to L, each span's mean state, or that of its last token: (spans, width).

    Layer 0 is the embeddings, layer l is block l's output, and layer L comes after the final norm.
    A layer with a value too large for float16 is returned in float32. `only` chooses among the
    layers, in rising order, and spares the blocks above them.
    """
    pooled = [s._replace(start=len(s.ids) - 1) for s in spans] if pooling in ONE_TOKEN else spans
    layers: list[np.ndarray] = []

    def work(batch: list[int]) -> None:
        with around(batch):
            found = _pool(model, [pooled[index] for index in batch], only)
        for layer, means in enumerate(found):
            largest = np.abs(means).max()
            if not np.isfinite(largest):
                raise model.overflow(f"states at layer {only[layer] if only else layer}")
            if layer == len(layers):
                layers.append(np.zeros((len(spans), means.shape[1]), dtype))
            if largest > FLOAT16_MAX and layers[layer].dtype == np.float16:
                layers[layer] = layers[layer].astype(np.float32)
            layers[layer][batch] = means

    in_batches(model, spans, work, token_budget(model))
    return layers


@torch.inference_mode()
def token_states(
    model: LanguageModel,
    spans: Sequence[Span],
    layers: Sequence[int],
    reduce: Callable[[list[int], int, Tensor], Tensor],
    deliver: Callable[[list[int], list[Tensor]], None],
) -> None:
    """Delivers each batch's indices with what `reduce` makes of each layer, and keeps nothing.

    `reduce` gets those indices, the place in `layers`, which rise, and the states of the spans'
    tokens, (spans, tokens, width). A short span is padded with copies of its last.
    """

    def work(batch: list[int]) -> None:
        run, slots = one_pass(model, [spans[index] for index in batch])
        starts, ends = np.array([(spans[i].start, len(spans[i].ids)) for i in batch]).T[..., None]
        places = starts + np.arange((ends - starts).max())
        members = torch.as_tensor(np.take_along_axis(slots, np.minimum(places, ends - 1), 1))
        numbers = iter(range(len(layers)))

        def of_layer(states: Tensor) -> Tensor:
            own = F.embedding(members.to(states.device), states.flatten(0, 1))
            return reduce(batch, next(numbers), own)

        found = model.layers.read(run, of_layer, layers)
        for layer, values in zip(layers, found, strict=True):
            if not values.isfinite().all():
                raise model.overflow(f"states at layer {layer}")
        deliver(batch, found)

    in_batches(model, spans, work, token_budget(model))


def in_batches(
    model: LanguageModel, spans: Sequence[Span], work: Callable[[list[int]], None], budget: int
) -> None:
    """Call `work` with the indices of spans that may share `one_pass`."""
    packs = [model.can_pack(len(span.ids)) for span in spans]
    # A chat template's common start is computed once a batch, so it needs no room in the budget.
    shared = min(span.start for span in spans) if any(packs) and _same_start(spans) else 0
    sizes = [
        len(span.ids) - fast * shared * 3 // 4 for span, fast in zip(spans, packs, strict=True)
    ]
    kinds = [0 if fast else 1 + _side(model, span) for span, fast in zip(spans, packs, strict=True)]
    with cpu.tuned(model.network, copy=sum(sizes) > CPU_TOKENS):
        run_in_batches(work, sizes, budget, Progress(len(spans), "texts"), kinds=kinds)


def _same_start(spans: Sequence[Span]) -> bool:
    length = min(span.start for span in spans)
    return all(span.ids[:length] == spans[0].ids[:length] for span in spans)


def _side(model: LanguageModel, span: Span) -> int:
    """Only spans on the same side of each of the model's `switches` may share a pass."""
    return sum(len(span.ids) > length for length in model.switches)


def one_pass(model: LanguageModel, spans: Sequence[Span]) -> tuple[Callable[..., Any], np.ndarray]:
    """What runs the model, and each token's place, (spans, tokens), in its flattened output."""
    if model.can_pack(len(spans[0].ids)):
        apart = any(edit.positions != "all" for edit in model.edits)
        lengths = [span.prompt_length for span in spans] if apart else None
        packed = attention.pack([span.ids for span in spans], lengths)
        return partial(attention.forward, model.network, packed), packed.slots
    ids = right_padded(spans, model.device)
    return partial(padded_pass, model, spans, ids), np.arange(ids.numel()).reshape(ids.shape)


def _pool(
    model: LanguageModel, spans: Sequence[Span], only: Sequence[int] | None
) -> list[np.ndarray]:
    run, slots = one_pass(model, spans)
    bags = [slots[row, span.start : len(span.ids)] for row, span in enumerate(spans)]
    members = torch.as_tensor(np.concatenate(bags), device=model.device)
    offsets = torch.as_tensor(np.cumsum([0, *map(len, bags[:-1])]), device=model.device)

    def mean(states: Tensor) -> Tensor:
        device = states.device
        return F.embedding_bag(members.to(device), states.flatten(0, 1), offsets.to(device))

    return [means.cpu().numpy() for means in model.layers.read(run, mean, only)]


def log_likelihoods(model: LanguageModel, spans: Sequence[Span]) -> Tensor:
    """The summed log-probability of each span's tokens, (spans,); differentiable."""
    sides = np.array([_side(model, span) for span in spans])
    passes = [np.flatnonzero(sides == side).tolist() for side in np.unique(sides)]
    found = [_log_likelihoods(model, [spans[index] for index in rows]) for rows in passes]
    return torch.cat(found)[np.concatenate(passes).argsort().tolist()]


def _log_likelihoods(model: LanguageModel, spans: Sequence[Span]) -> Tensor:
    ids = right_padded(spans, model.device)
    logits = padded_pass(model, spans, ids).logits
    ids = ids.to(logits.device)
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
    run_in_batches(work, sizes, token_budget(model) // 2, Progress(len(spans), "texts"))
    if np.isnan(losses).any():
        raise model.overflow("logits")
    return losses


def padded_pass(model: LanguageModel, spans: Sequence[Span], ids: Tensor) -> Any:
    places = np.arange(ids.shape[1])
    with attention.running(places, places >= np.array([[span.prompt_length] for span in spans])):
        return model.network(input_ids=ids, use_cache=False)


def right_padded(spans: Sequence[Span], device: torch.device) -> Tensor:
    """Padding on the right shifts no position, and no real token can attend to it.

    So it needs no mask, which some models would read as padding on the left.
    """
    rows = [torch.tensor(span.ids) for span in spans]
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)


def token_budget(model: LanguageModel, share: float = 0.7) -> int:
    """The tokens of a pass. On a card, those that fit in this share of its free memory."""
    if model.device.type != "cuda":
        return CPU_TOKENS
    values = 48 * model.config.hidden_size  # for the block at work; each layer is pooled at once
    fitting = share * model.free_memory() / (values * model.network.dtype.itemsize)
    return min(GPU_TOKENS, int(fitting))
