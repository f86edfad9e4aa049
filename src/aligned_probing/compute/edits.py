"""The states that an edit is fitted on, and the erasure of every layer."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from aligned_probing.base.progress import Progress
from aligned_probing.models import encoder, in_turn, texts
from aligned_probing.models.edits import Edit
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.prompting import TextOrMessages
from aligned_probing.probing import erasure


class FittingStates(NamedTuple):
    rows: list[int]  # of the texts that have states
    lengths: np.ndarray  # (rows,): in tokens, without any that is spared
    layers: list[np.ndarray]  # each (rows, width)


def fitting_spans(
    model: LanguageModel, prompts: Sequence[TextOrMessages], pooling: str, spare_first: bool
) -> dict[int, Span]:
    """By the prompt's index.

    An erasure that spares a sequence's first token is fitted without it, unless no prompt has a
    second. That token's state is often far larger than the rest, and would decide the mean and
    the covariance of a map that never meets it.
    """
    spans = texts.spans(model, prompts, part=pooling)
    if spare_first:
        longer = {row: span for row, span in spans.items() if len(span.ids) > 1}
        spans = {row: s._replace(start=max(s.start, 1)) for row, s in longer.items()} or spans
    return spans


def fitting_states(model: LanguageModel, spans: dict[int, Span], pooling: str) -> FittingStates:
    """Under any edit that is in effect."""
    layers = encoder.pooled_states(model, list(spans.values()), np.float32, pooling)
    lengths = np.array([len(span.ids) - span.start for span in spans.values()])
    return FittingStates(list(spans), lengths, layers)


def erasers_in_turn(
    model: LanguageModel,
    spans: Sequence[Span],
    labels: np.ndarray,
    pooling: str,
    spare_first: bool = False,
) -> list[np.ndarray]:
    """For layers 0 to L, as `Edit.of` takes them. Each is fitted with those below it in effect.

    A model rebuilds what one layer has lost from what the others still hold. `labels` is
    (spans, attributes).
    """
    labels = _beside_length(labels, np.array([len(span.ids) - span.start for span in spans]))
    found, progress = list[np.ndarray](), Progress(len(model.widths), "layers")
    with ExitStack() as below:
        for layer, states in enumerate(in_turn.states(model, spans, pooling)):
            found.append(erasure.fit(states, labels).rows())
            below.enter_context(model.edited(Edit.of(layer, found[-1], "all", spare_first)))
            progress.advance()
    return found


def _beside_length(labels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The labels, (texts, attributes), less what the texts' lengths tell of them.

    An eraser of what goes with the length would move every token along the directions that encode
    its position. That harms the model, and whoever knows the position can read the label from it.
    """
    known, found = np.column_stack([np.ones(len(lengths)), lengths, 1 / lengths]), labels.copy()
    for column in found.T:
        rows = np.isfinite(column)
        rest = column - known @ np.linalg.lstsq(known[rows], column[rows])[0]
        # A label that is all length leaves only rounding error.
        column[:] = rest if rest[rows].std() > 1e-6 * column[rows].std() else column
    return found
