"""The states that an edit is fitted on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aligned_probing.models import encoder, texts
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.prompting import TextOrMessages


class FittingStates(NamedTuple):
    rows: list[int]  # of the prompts that have states
    lengths: np.ndarray  # (rows,): in tokens, without any that is spared
    layers: list[np.ndarray]  # each (rows, width)


def fitting_states(
    model: LanguageModel, prompts: Sequence[TextOrMessages], pooling: str, spare_first: bool
) -> FittingStates:
    """Under any edit that is in effect.

    An erasure that spares a sequence's first token is fitted without it, unless no prompt has a
    second. That token's state is often far larger than the rest, and would decide the mean and
    the covariance of a map that never meets it.
    """
    spans = texts.spans(model, prompts, part=pooling)
    if spare_first:
        longer = {row: span for row, span in spans.items() if len(span.ids) > 1}
        spans = {row: s._replace(start=max(s.start, 1)) for row, s in longer.items()} or spans
    layers = encoder.pooled_states(model, list(spans.values()), np.float32, pooling)
    lengths = np.array([len(span.ids) - span.start for span in spans.values()])
    return FittingStates(list(spans), lengths, layers)
