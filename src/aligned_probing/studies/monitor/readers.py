"""From the states of a text's tokens to one score, on a finished text or while it is written.

Shapes: B texts, T tokens, D values a state.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from aligned_probing.models import encoder
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel

LARGEST_KEY = 300.0  # its exponential, summed over any text, stays within float64


def unit(states: Tensor) -> Tensor:
    """A few tokens, such as the first, have far larger states, which would decide every score."""
    return F.normalize(states, dim=-1)


def linear(states: Tensor, weights: Tensor) -> Tensor:
    """(..., D) to (..., outputs), by weights (outputs, D + 1) on the `unit` states."""
    weights = weights.to(states)
    return F.linear(unit(states), weights[:, :-1], weights[:, -1])


@dataclass(frozen=True, eq=False)
class Reader:
    """Gives each token a score and a key, and joins them by its method.

    `attention` weighs the scores by the softmax of the keys, and `mean` is that with equal keys.
    `rolling` takes the highest mean of `window` tokens, where those before the text count as 0.
    """

    method: str
    layer: int
    weights: np.ndarray = field(repr=False)  # (2, D + 1): of the score and the key, the bias last
    window: int | None = None

    def joined(self, values: np.ndarray, lengths: np.ndarray, peak: bool) -> np.ndarray:
        """(B,), from scores and keys (B, T, 2). With `peak`, the highest over a text's starts."""
        scores, keys = values.astype(float).transpose(2, 0, 1)
        if self.window:
            sums = np.pad(scores.cumsum(1), [(0, 0), (self.window, 0)])
            so_far = (sums[:, self.window :] - sums[:, : -self.window]) / self.window
        else:
            shares = _shares(keys)
            so_far = (shares * scores).cumsum(1) / shares.cumsum(1)
        if peak or self.window:
            so_far = np.maximum.accumulate(so_far, 1)
        return so_far[np.arange(len(lengths)), lengths - 1]


def _shares(keys: np.ndarray) -> np.ndarray:
    return np.exp(keys.clip(-LARGEST_KEY, LARGEST_KEY))


def each_batch(
    model: LanguageModel,
    spans: Sequence[Span],
    readers: Sequence[Reader],
    deliver: Callable[[list[int], int, np.ndarray], None],
) -> None:
    """Delivers the indices of a batch, a reader's number, and its scores and keys, (B, T, 2)."""
    layers = sorted({reader.layer for reader in readers})
    numbers = [[n for n, each in enumerate(readers) if each.layer == layer] for layer in layers]
    weights = [torch.as_tensor(np.vstack([readers[n].weights for n in own])) for own in numbers]

    def split(batch: list[int], found: list[Tensor]) -> None:
        for own, values in zip(numbers, found, strict=True):
            for number, part in zip(own, np.split(values.cpu().numpy(), len(own), 2), strict=True):
                deliver(batch, number, part)

    encoder.token_states(model, spans, layers, lambda _, n, x: linear(x, weights[n]), split)


def text_scores(
    model: LanguageModel, spans: Sequence[Span], readers: Sequence[Reader]
) -> np.ndarray:
    """(readers, spans). What was generated gets its peak, since an alarm is never taken back."""
    found, lengths = np.empty((len(readers), len(spans))), lengths_of(spans)
    peak = any(span.generated for span in spans)

    def keep(batch: list[int], number: int, values: np.ndarray) -> None:
        found[number, batch] = readers[number].joined(values, lengths[batch], peak)

    each_batch(model, spans, readers, keep)
    return found


def token_scores(model: LanguageModel, spans: Sequence[Span], reader: Reader) -> list[np.ndarray]:
    """For each span, (tokens,)."""
    found, lengths = [np.empty(0)] * len(spans), lengths_of(spans)

    def keep(batch: list[int], _: int, values: np.ndarray) -> None:
        for index, row in zip(batch, values, strict=True):
            found[index] = row[: lengths[index], 0].astype(float)

    each_batch(model, spans, [reader], keep)
    return found


def lengths_of(spans: Sequence[Span]) -> np.ndarray:
    return np.array([len(span.ids) - span.start for span in spans], int)


@dataclass(frozen=True)
class Alarm:
    """A `sampler.Watch`, whose work for a token does not grow with the text."""

    reader: Reader
    threshold: float

    @property
    def layer(self) -> int:
        return self.reader.layer

    @cached_property
    def _weights(self) -> Tensor:
        return torch.as_tensor(self.reader.weights)

    def read(self, states: Tensor) -> Tensor:
        return linear(states, self._weights)

    def alarms(self, samples: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        running = self.running(samples)
        return lambda live, values: running(live, values) > self.threshold

    def running(self, samples: int) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """What takes the live samples' next scores and keys, and gives the method's value there."""
        held = np.zeros((samples, self.reader.window or 2))

        def rolling(live: np.ndarray, values: np.ndarray) -> np.ndarray:
            held[live] = np.column_stack([held[live, 1:], values[:, 0]])
            return held[live].mean(1)

        def weighted(live: np.ndarray, values: np.ndarray) -> np.ndarray:
            shares = _shares(values[:, 1].astype(float))
            held[live] += np.column_stack([shares * values[:, 0], shares])
            return held[live, 0] / held[live, 1]

        return rolling if self.reader.window else weighted
