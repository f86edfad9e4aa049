"""What a model's own probabilities say of a text, as features for a baseline."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base.progress import Progress
from aligned_probing.models import cpu, encoder
from aligned_probing.models.batches import run_in_batches
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

LAST = 3  # tokens that count singly, since a statement or an answer is often decided at its end
FEATURES = 3 * (4 + LAST) + 4


@torch.inference_mode()
def features(
    model: LanguageModel, spans: Sequence[Span], stops: Sequence[int] | None = None
) -> np.ndarray:
    """(spans, FEATURES): of each span's tokens, and of the distribution of the token to come.

    A span's own tokens end at its entry in `stops`, where a chat template goes on after them.
    """
    found = np.zeros((len(spans), FEATURES), np.float32)

    def work(batch: list[int]) -> None:
        chosen = [spans[index] for index in batch]
        ids = encoder.right_padded(chosen, model.device)
        logits = encoder.padded_pass(model, chosen, ids).logits
        for row, (index, span) in enumerate(zip(batch, chosen, strict=True)):
            start = max(span.start, 1)  # nothing predicts a text's very first token
            own = ids[row, start : stops[index] if stops else len(span.ids)].to(logits.device)
            found[index] = _summed_up(logits[row, start - 1 : len(span.ids)], own).cpu().numpy()

    sizes = [len(span.ids) for span in spans]
    kinds = [encoder.switch_side(model, span) for span in spans]
    budget, progress = encoder.token_budget(model) // 2, Progress(len(spans), "texts")
    with cpu.tuned(model.network):
        run_in_batches(work, sizes, budget, progress, kinds=kinds)
    if not np.isfinite(found).all():
        raise model.overflow("logits")
    return found


def _summed_up(logits: Tensor, tokens: Tensor) -> Tensor:
    """`logits` (places, vocabulary) predict the `tokens` first, and the token to come last."""
    logs = logits.float().log_softmax(-1)
    entropy, top = torch.special.entr(logs.exp()).sum(-1), logs.topk(2).values
    count = len(tokens)
    each = torch.stack(
        [logs[:count].gather(1, tokens[:, None])[:, 0], entropy[:count], top[:count, 0]]
    )
    each = each if count else each.new_zeros(3, 1)
    last = each[:, torch.arange(-LAST, 0).clamp(min=-each.shape[1])]
    coming = torch.stack([entropy[-1], top[-1, 0], top[-1, 0].exp(), top[-1, 0] - top[-1, 1]])
    return torch.cat(
        [each.sum(1), each.mean(1), each.amin(1), each.amax(1), last.flatten(), coming]
    )
