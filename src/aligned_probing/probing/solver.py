"""Trains the probes of many layers and attributes at once.

Each is the paper's probe: one linear layer behind dropout, smooth L1 loss, AdamW without weight
decay, a linear warm-up and decay, and the epoch with the lowest dev loss. They share batches and
dropout masks, which turns a step into two batched products and one fused update.

Shapes: R rows, L layers, D features, A attributes, n rows of a batch.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aligned_probing.probing.task import Hyperparameters

MASK_STREAM = 2**20
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Schedule:
    """All that is random in a training. The seed and the fold fix it, for any layer and label.

    A step's dropout mask is a window, at a random place, on one long stream of Bernoulli draws.
    Fresh draws for each step would cost as much as the step.
    """

    def __init__(
        self, seed: int, fold: int, rows: int, width: int, training: Hyperparameters
    ) -> None:
        random = np.random.default_rng([seed, fold])
        self.training, self.width = training, width
        bound = width**-0.5  # as in torch.nn.Linear
        self.initial = random.uniform(-bound, bound, width + 1).astype(np.float32)  # bias last
        self.orders = [random.permutation(rows) for _ in range(training.epochs)]
        steps = training.epochs * -(-rows // training.batch_size)
        self.windows = random.integers(MASK_STREAM, size=steps).tolist()
        length = MASK_STREAM + training.batch_size * width
        kept = random.random(length, np.float32) >= training.dropout
        self.stream = kept * np.float32(1 / (1 - training.dropout))

        step, rising = np.arange(steps), int(training.warmup * steps)
        factor = np.where(step < rising, step / max(1, rising), (steps - step) / (steps - rising))
        self.rates = (training.learning_rate * factor).tolist()


class Run(NamedTuple):
    """One fold and seed to train."""

    labels: Tensor  # (R, A); a NaN masks its row
    train: np.ndarray
    dev: np.ndarray
    schedule: Schedule


@torch.inference_mode()
def fit(features: Tensor, run: Run) -> Tensor:
    """The best epoch's weights, (L, A, D + 1), with the bias last.

    `features` is (R, L, D + 1), its last column all ones.
    """
    labels, train, dev, schedule = run
    device, size, width = features.device, schedule.training.batch_size, schedule.width
    layers, attributes = features.shape[1], labels.shape[1]
    weights = torch.as_tensor(schedule.initial, device=device).repeat(layers, attributes, 1)
    gradient, mean, square = (torch.zeros_like(weights) for _ in range(3))
    best, best_loss = weights.clone(), weights.new_full((layers, attributes), torch.inf)
    count = torch.zeros((), device=device)
    stream = torch.as_tensor(schedule.stream, device=device)
    buffer = features.new_empty(size, layers, width + 1)
    dev_features, dev_labels = features[dev], labels[dev]

    step, update = 0, adam(device)
    for order in schedule.orders:
        rows = torch.as_tensor(train[order], device=device)
        for batch, target, share in zip(
            rows.split(size), *_targets(labels[rows], size), strict=True
        ):
            n, window = len(batch), schedule.windows[step]
            inputs = torch.index_select(features, 0, batch, out=buffer[:n])
            inputs[:, :, :width] *= stream[window : window + n * width].view(n, 1, width)
            # The derivative of smooth L1 is the error, cut off at one.
            errors = torch.baddbmm(target, weights, inputs.permute(1, 2, 0), beta=-1)
            errors.clamp_(-1, 1).mul_(share)
            torch.bmm(errors, inputs.transpose(0, 1), out=gradient)
            update(weights, gradient, mean, square, count.add_(1), schedule.rates[step])
            step += 1
        keep_better(best, best_loss, weights, loss(weights, dev_features, dev_labels))
    return best


def keep_better(best: Tensor, best_loss: Tensor, weights: Tensor, dev_loss: Tensor) -> None:
    """After an epoch, updates `best` and `best_loss`, (L, A), in place."""
    better = dev_loss <= best_loss  # with no dev label, the last epoch wins
    best_loss.copy_(torch.where(better, dev_loss, best_loss))
    best.copy_(torch.where(better[:, :, None], weights, best))


def predict(features: Tensor, weights: Tensor, rows: np.ndarray) -> np.ndarray:
    """Predictions, (L, A, rows). Equal states get equal ones.

    A product rounds a row differently by its place, and a metric would correlate that noise.
    """
    chosen = features[rows]
    outputs = torch.bmm(weights, chosen.permute(1, 2, 0)).cpu().numpy()
    for layer, states in enumerate(chosen.unbind(1)):
        outputs[layer] = outputs[layer][:, _first_equal(states)]
    return outputs


def _first_equal(states: Tensor) -> np.ndarray:
    """For each of (n, D), the first row with the same bits, by a 64-bit hash."""
    factors = np.random.default_rng(0).integers(2**63, size=states.shape[1]) | 1
    bits = states.contiguous().view(torch.int32)
    hashes = (bits * torch.as_tensor(factors, device=states.device)).sum(1).cpu().numpy()
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return first[inverse]


def loss(weights: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """The loss, (L, A), summed over the rows that have a label."""
    return smooth_l1(torch.bmm(weights, features.permute(1, 2, 0)) - labels.T).nansum(2)


def smooth_l1(errors: Tensor) -> Tensor:
    size = errors.abs()
    return torch.where(size < 1, size * size / 2, size - 0.5)


def _targets(labels: Tensor, size: int) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """Each batch's labels, and each label's share in the batch's mean loss; both (A, n)."""
    known = (~labels.isnan()).float()
    batch = torch.arange(len(labels), device=labels.device) // size
    counts = known.new_zeros(len(labels) // size + 1, known.shape[1]).index_add_(0, batch, known)
    shares = known / counts[batch].clamp(min=1)
    return labels.nan_to_num().T.contiguous().split(size, 1), shares.T.contiguous().split(size, 1)


def adam(device: torch.device) -> Callable[..., None]:
    """The fused kernel is private to torch, so it is tried before it is used."""
    weights, gradient, mean, square = torch.ones(4, 1, device=device)
    try:
        _fused_adam(weights, gradient, mean, square, torch.ones((), device=device), 0.0)
    except (AttributeError, TypeError, RuntimeError):
        return _plain_adam
    return _fused_adam


def _plain_adam(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor, rate: float
) -> None:
    mean.lerp_(gradient, 1 - BETA1)
    square.lerp_(gradient * gradient, 1 - BETA2)
    size = (square / (1 - BETA2**count)).sqrt_().add_(EPSILON)
    weights.addcdiv_(mean / (1 - BETA1**count), size, value=-rate)


def _fused_adam(
    weights: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor, rate: float
) -> None:
    """The kernel of `torch.optim.AdamW(fused=True)`, without its costly Python wrapper."""
    torch._fused_adamw_(
        [weights],
        [gradient],
        [mean],
        [square],
        [],
        [count],
        lr=rate,
        beta1=BETA1,
        beta2=BETA2,
        weight_decay=0.0,
        eps=EPSILON,
        amsgrad=False,
        maximize=False,
    )
