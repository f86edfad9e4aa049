"""What a model's own probabilities say of a text, as features for a baseline."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aligned_probing.models import encoder
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

LAST = 3  # tokens that count singly, since a statement or an answer is often decided at its end
FEATURES = 3 * (4 + LAST) + 4
CHUNK = 64  # tokens whose distributions are copied at once


@torch.inference_mode()
def features(
    model: LanguageModel, spans: Sequence[Span], stops: Sequence[int] | None = None
) -> np.ndarray:
    """(spans, FEATURES): of each span's tokens, and of the distribution of the token to come.

    A span's own tokens end at its entry in `stops`, where a chat template goes on after them.
    """
    found = np.zeros((len(spans), FEATURES), np.float32)

    def work(batch: list[int]) -> None:
        run, slots = encoder.one_pass(model, [spans[index] for index in batch])
        logits = run().logits.flatten(0, 1)
        for row, index in zip(slots, batch, strict=True):
            ids, start = spans[index].ids, max(spans[index].start, 1)  # nothing predicts the first
            stop = stops[index] if stops else len(ids)
            places, tokens = [*row[start - 1 : stop - 1], row[len(ids) - 1]], [*ids[start:stop], 0]
            chunks = torch.tensor([places, tokens], device=logits.device).split(CHUNK, 1)
            each = torch.cat([_measured(logits[at], token) for at, token in chunks], 1)
            found[index] = _summed_up(each.cpu().numpy())

    encoder.in_batches(model, spans, work, encoder.token_budget(model) // 2)
    if not np.isfinite(found).all():
        raise model.overflow("logits")
    return found


def _measured(logits: Tensor, tokens: Tensor) -> Tensor:
    """(4, tokens): each one's log-probability, the entropy, and the two likeliest tokens' logs."""
    logs = logits.float().log_softmax(-1)
    entropy = torch.special.entr(logs.exp()).sum(-1, keepdim=True)
    return torch.cat([logs.gather(1, tokens[:, None]), entropy, logs.topk(2).values], 1).T


def _summed_up(measured: np.ndarray) -> np.ndarray:
    """The last column is that of the token to come."""
    _, entropy, first, second = measured[:, -1]
    own = measured[:3, :-1] if measured.shape[1] > 1 else np.zeros((3, 1))
    last = own[:, np.arange(-LAST, 0).clip(-own.shape[1])]
    sums = (pick(own, 1) for pick in (np.sum, np.mean, np.min, np.max))
    return np.hstack([*sums, last.ravel(), entropy, first, np.exp(first), first - second])
