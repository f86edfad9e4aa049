"""How much an edit disturbs a model's predictions, and the length at which a vector does so."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from aligned_probing.base.progress import Progress
from aligned_probing.models import cpu
from aligned_probing.models.batches import run_in_batches
from aligned_probing.models.edits import Edit
from aligned_probing.models.encoder import Span, padded_pass, right_padded
from aligned_probing.models.language_model import LanguageModel

BATCH_TOKENS = 1024
TOLERANCE, TRIES = 0.1, 8  # of a matched divergence


class Divergence:
    """KL(intact ‖ edited) in nats: the mean over each span's tokens, and the token after it."""

    def __init__(self, model: LanguageModel, spans: Sequence[Span]) -> None:
        self.model, self.spans = model, spans
        self.intact = self._predictions()

    def __call__(self, edit: Edit) -> float:
        with self.model.edited(edit):
            edited = self._predictions()
        # A token that the model rules out has a logit of minus infinity on both sides.
        terms = torch.where(self.intact.isinf(), 0, self.intact.exp() * (self.intact - edited))
        return terms.sum(1).mean().clamp(min=0).item()

    @torch.inference_mode()
    def _predictions(self) -> Tensor:
        """Log-probabilities, (tokens, vocabulary)."""
        model, found = self.model, {}

        def work(batch: list[int]) -> None:
            spans = [self.spans[index] for index in batch]
            logits = padded_pass(model, spans, right_padded(spans, model.device)).logits
            for index, span, row in zip(batch, spans, logits, strict=True):
                found[index] = row[span.start - 1 : len(span.ids)].float().log_softmax(1)

        sizes = [len(span.ids) for span in self.spans]
        with cpu.tuned(model.network):
            run_in_batches(work, sizes, BATCH_TOKENS, Progress(len(sizes), "texts"))
        return torch.cat([found[index] for index in sorted(found)])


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
