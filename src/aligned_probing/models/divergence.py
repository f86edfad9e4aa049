"""How much an edit disturbs a model's predictions, and the length at which a vector does so."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.models import encoder
from aligned_probing.models.edits import Edit
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

TOLERANCE, TRIES = 0.1, 8  # of a matched divergence


class Divergence:
    """KL(intact ‖ edited) in nats: the mean over each span's tokens, and the token after it."""

    def __init__(self, model: LanguageModel, spans: Sequence[Span]) -> None:
        self.model, self.spans = model, spans
        self.intact = _of_logits(model, spans, lambda _, logits: logits.log_softmax(1))

    def __call__(self, *edits: Edit) -> float:
        def of_span(index: int, logits: Tensor) -> Tensor:
            intact = self.intact[index]
            # A token that the model rules out has a logit of minus infinity on both sides.
            terms = intact.exp() * (intact - logits.log_softmax(1))
            return torch.where(intact.isinf(), 0, terms).sum(1)

        with self.model.edited(*edits):
            return torch.cat(_of_logits(self.model, self.spans, of_span)).mean().clamp(min=0).item()


def losses(model: LanguageModel, spans: Sequence[Span]) -> np.ndarray:
    """As `encoder.log_losses`, but a prompt that several spans share runs once."""

    def of_span(index: int, logits: Tensor) -> Tensor:
        tokens = torch.tensor(spans[index].ids[spans[index].start :], device=logits.device)
        return F.cross_entropy(logits[:-1], tokens, reduction="sum")

    found = np.array([loss.item() for loss in _of_logits(model, spans, of_span)])
    if np.isnan(found).any():
        raise model.overflow("logits")
    return found


@torch.inference_mode()
def _of_logits(
    model: LanguageModel, spans: Sequence[Span], reduce: Callable[[int, Tensor], Tensor]
) -> list[Tensor]:
    """`reduce` of each span's index and its logits, (its tokens and one more, vocabulary)."""
    found = {}

    def work(batch: list[int]) -> None:
        run, slots = encoder.one_pass(model, [spans[index] for index in batch])
        own = [slots[row, spans[i].start - 1 : len(spans[i].ids)] for row, i in enumerate(batch)]
        if model.can_pack(len(spans[batch[0]].ids)):
            wanted = np.unique(np.concatenate(own))
            logits = run(logits_to_keep=wanted.tolist()).logits
            own = [np.searchsorted(wanted, places) for places in own]
        else:
            logits = run().logits
        for index, places in zip(batch, own, strict=True):
            found[index] = reduce(index, logits.flatten(0, 1)[places.tolist()].float())

    encoder.in_batches(model, spans, work, encoder.token_budget(model) // 2)
    return [found[index] for index in range(len(spans))]


def matched(divergence: Callable[[float], float], target: float, length: float) -> float:
    """The length whose divergence comes nearest to the target, in a search from `length` on."""
    tried: list[tuple[float, float]] = []  # the logarithms of a length and of its miss
    x, power = math.log(length), 2.0  # a small divergence grows with the square of the length
    for _ in range(TRIES):
        found = divergence(math.exp(x))
        miss = math.log(max(found, 1e-9) / max(target, 1e-9)) if math.isfinite(found) else 20.0
        if tried:
            power = min(max((miss - tried[-1][1]) / (x - tried[-1][0]), 0.5), 8)
        tried.append((x, miss))
        if abs(miss) <= math.log1p(TOLERANCE):
            break
        x -= min(max(miss / power, -2), 2)
    return math.exp(min(tried, key=lambda pair: abs(pair[1]))[0])
