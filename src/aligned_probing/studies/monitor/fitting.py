"""Fits the readers in two passes over the texts, of which only sums are kept.

The first pass fits ridge to each text's mean state. The second weighs a text's tokens by the
softmax of the scores that this gives them, and fits ridge again, which makes the attention probe.

Shapes: B texts, T tokens, D values a state, P penalties.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from aligned_probing.models import encoder
from aligned_probing.models.encoder import Span
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.probing.penalised import PENALTIES
from aligned_probing.studies.monitor import readers
from aligned_probing.studies.monitor.readers import Reader

WINDOWS = (1, 4, 8, 16)
SHARPNESS = (1, 1.5, 2, 3)  # sharper attention is diluted less in a long text
PILOT = 200  # texts on which the spread of the tokens' scores is measured


class Ridge:
    """On standardised features. It holds on to the dev rows alone, which choose its penalty."""

    def __init__(self, width: int, dev_rows: int, device: torch.device) -> None:
        # Of the features, a constant and the label with each other.
        self.products = torch.zeros((width + 2, width + 2), dtype=torch.float64, device=device)
        # In one piece, as small ones that outlive their batches keep the heap from shrinking.
        self.dev, self.filled = self.products.new_empty(dev_rows, width + 2), 0

    def add(self, features: Tensor, labels: np.ndarray, dev: np.ndarray) -> None:
        """`features` is (B, D)."""
        rest = torch.as_tensor(np.column_stack([np.ones(len(labels)), labels]))
        rows = torch.cat([features.to(self.products), rest.to(self.products)], 1)
        train = rows[np.flatnonzero(~dev).tolist()]
        self.dev[self.filled :][: dev.sum()] = rows[np.flatnonzero(dev).tolist()]
        self.filled += int(dev.sum())
        self.products.addmm_(train.T, train)

    def weights(self) -> Tensor:
        """(D + 1,), scaled so that the texts labelled 0 and 1 score just that on average."""
        dev = self.dev
        errors = (dev[:, :-1] @ _solved(self.products) - dev[:, -1:]).square().sum(0)
        products = self.products.addmm(dev.T, dev)
        weights = _solved(products)[:, errors.argmin()]
        of_all, of_ones = products[-2:, :-1]
        low, high = (sums @ weights / sums[-1] for sums in (of_all - of_ones, of_ones))
        weights[-1] -= low
        return weights / (high - low) if high > low else weights


def _solved(products: Tensor) -> Tensor:
    """Weights on the features as they are, with the bias last, (D + 1, P)."""
    sums, count = products[-2], products[-2, -2]
    centred = products - torch.outer(sums, sums) / count
    squares = centred.diagonal()[:-2]
    factor = torch.where(squares > 1e-12 * products.diagonal()[:-2], (count / squares).sqrt(), 0)
    spread, axes = torch.linalg.eigh(centred[:-2, :-2] * factor * factor[:, None])
    along = axes.T @ (centred[:-2, -1] * factor)
    shrunk = along[:, None] / (spread[:, None] + spread.new_tensor(PENALTIES))
    slopes = factor[:, None] * (axes @ shrunk)
    return torch.cat([slopes, ((sums[-1] - sums[:-2] @ slopes) / count)[None]])


@torch.inference_mode()
def candidates(
    model: LanguageModel,
    spans: Sequence[Span],
    labels: np.ndarray,
    dev: np.ndarray,
    layers: Sequence[int],
) -> list[Reader]:
    """Each method in each of its forms, at each layer. `labels` and `dev` are (spans,)."""
    lengths = readers.lengths_of(spans)

    def fitted(keys: Sequence[Tensor]) -> list[Tensor]:
        ridges = [Ridge(model.widths[layer], int(dev.sum()), model.device) for layer in layers]

        def pooled(batch: list[int], place: int, states: Tensor) -> Tensor:
            padding = torch.as_tensor(np.arange(states.shape[1]) >= lengths[batch, None])
            own = readers.linear(states, keys[place][None])[..., 0]
            own = own.masked_fill(padding.to(own.device), -torch.inf)
            return (own.softmax(1)[:, None] @ readers.unit(states))[:, 0]

        def add(batch: list[int], found: list[Tensor]) -> None:
            for ridge, features in zip(ridges, found, strict=True):
                ridge.add(features, labels[batch], dev[batch])

        encoder.token_states(model, spans, layers, pooled, add)
        return [ridge.weights().float().cpu() for ridge in ridges]

    def reader(method: str, place: int, *weights: Tensor, window: int | None = None) -> Reader:
        return Reader(method, layers[place], torch.stack(weights).numpy(), window)

    flat = [torch.zeros(model.widths[layer] + 1) for layer in layers]
    plain = fitted(flat)
    found = [reader("mean", n, *pair) for n, pair in enumerate(zip(plain, flat, strict=True))]
    spreads = _spreads(model, spans[:: -(-len(spans) // PILOT)], found)
    keys = [weights / (spread or 1) for weights, spread in zip(plain, spreads, strict=True)]
    for place, scores in enumerate(fitted(keys)):
        found += (reader("rolling", place, plain[place], flat[place], window=n) for n in WINDOWS)
        found += (reader("attention", place, scores, n * keys[place]) for n in SHARPNESS)
    return found


def _spreads(model: LanguageModel, spans: Sequence[Span], means: Sequence[Reader]) -> list[float]:
    """The standard deviation of the tokens' scores by each reader."""
    scores: list[list[np.ndarray]] = [[] for _ in means]

    def keep(batch: list[int], number: int, values: np.ndarray) -> None:
        rows = zip(values[..., 0], (spans[index] for index in batch), strict=True)
        scores[number] += (row[: len(span.ids) - span.start] for row, span in rows)

    readers.each_batch(model, spans, means, keep)
    return [float(np.concatenate(own).std()) for own in scores]
