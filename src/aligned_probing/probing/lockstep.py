"""Trains many folds and seeds of the paper's probe in one batch.

A step of one run is a few small kernels, and a GPU would mostly wait for the next. Here each run
keeps its own rows, masks, rates and epochs, and all take their n-th step together. A run that has
ended goes on with a rate of 0. Up to rounding, the result is that of `solver.fit`.

Shapes: M runs, T steps, R rows, L layers, D features, A attributes, n rows of a batch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from aligned_probing.probing import solver
from aligned_probing.probing.solver import Run

STEPS_AHEAD = 128  # their rows and labels are gathered at once


def bytes_of_run(features: Tensor, attributes: int, batch_size: int) -> int:
    """The most that one run adds to the memory of `fit`."""
    rows, layers, width = features.shape
    weights = 10 * layers * attributes * width  # with Adam's moments, and what it needs in passing
    batch = batch_size * width * (layers + 6)  # with its mask, and that mask's places
    labels = attributes * (rows + 8 * STEPS_AHEAD * batch_size)
    return 4 * (weights + batch + labels + solver.MASK_STREAM)


@torch.inference_mode()
def fit(features: Tensor, runs: Sequence[Run]) -> list[Tensor]:
    """Each run's best weights, (L, A, D + 1). `features` is as for `solver.fit`."""
    device, size = features.device, runs[0].schedule.training.batch_size
    layers, width, attributes = features.shape[1], features.shape[2] - 1, runs[0].labels.shape[1]
    initial = torch.as_tensor(np.stack([run.schedule.initial for run in runs]), device=device)
    weights = initial[:, None, None].repeat(1, layers, attributes, 1)  # (M, L, A, D + 1)
    gradient, mean, square, update = (torch.zeros_like(weights) for _ in range(4))
    best, best_loss = weights.clone(), weights.new_full(weights.shape[:3], torch.inf)
    count = torch.zeros((), device=device)
    streams = torch.as_tensor(np.stack([run.schedule.stream for run in runs]), device=device)
    in_window = torch.arange(size * width, device=device).view(1, 1, size, width)
    each_layer = torch.arange(layers, device=device)[:, None]
    inputs = features.new_empty(len(runs), layers, size, width + 1)
    states, epoch_ends, adam = features.flatten(0, 1), _epoch_ends(runs), solver.adam(device)

    for step, (rows, targets, shares, windows, rates) in enumerate(_steps(runs, device), 1):
        places = (rows[:, None] * layers + each_layer).flatten()
        torch.index_select(states, 0, places, out=inputs.flatten(0, 2))
        inputs[..., :width] *= streams.take(windows[:, None, None, None] + in_window)
        errors = (weights @ inputs.mT).sub_(targets[:, None]).clamp_(-1, 1).mul_(shares[:, None])
        torch.bmm(errors.flatten(0, 1), inputs.flatten(0, 1), out=gradient.flatten(0, 1))
        # Adam takes one rate. Its step does not depend on the weights, so it is scaled afterwards.
        adam(update.zero_(), gradient, mean, square, count.add_(1), 1.0)
        weights.addcmul_(update, rates[:, None, None, None])
        for index in epoch_ends[step]:
            run = runs[index]
            dev_loss = solver.loss(weights[index], features[run.dev], run.labels[run.dev])
            solver.keep_better(best[index], best_loss[index], weights[index], dev_loss)
    return list(best)


def _epoch_ends(runs: Sequence[Run]) -> dict[int, list[int]]:
    """For each number of steps, the runs that then end an epoch."""
    ends = defaultdict(list)
    for index, run in enumerate(runs):
        steps, epochs = len(run.schedule.rates), len(run.schedule.orders)
        for epoch in range(1, epochs + 1):
            ends[epoch * steps // epochs].append(index)
    return ends


def _steps(runs: Sequence[Run], device: torch.device) -> Iterator[tuple[Tensor, ...]]:
    """Rows (M, n), labels and their shares in the loss (M, A, n), windows (M,) and rates (M,)."""
    labels = torch.stack([run.labels for run in runs])
    each_run = torch.arange(len(runs), device=device)
    longest = max(len(run.schedule.rates) for run in runs)
    tables = [np.stack(part, 1) for part in zip(*(_table(r, longest) for r in runs), strict=True)]
    for first in range(0, longest, STEPS_AHEAD):
        rows, real, windows, rates = (
            torch.as_tensor(table[first : first + STEPS_AHEAD], device=device) for table in tables
        )
        targets = labels[each_run[:, None], rows].mT  # (T, M, A, n)
        known = (real[:, :, None] & ~targets.isnan()).float()
        shares = known / known.sum(3, keepdim=True).clamp(min=1)
        windows = windows + each_run * len(runs[0].schedule.stream)  # the streams lie end to end
        yield from zip(rows, targets.nan_to_num(), shares, windows, rates, strict=True)


def _table(run: Run, steps: int) -> list[np.ndarray]:
    """Rows (T, n), which of them are no padding (T, n), windows (T,) and rates (T,)."""
    schedule, size = run.schedule, run.schedule.training.batch_size
    orders = np.pad(schedule.orders, [(0, 0), (0, -len(run.train) % size)], constant_values=-1)
    orders = orders.reshape(-1, size)
    idle = steps - len(orders)
    orders = np.pad(orders, [(0, idle), (0, 0)], constant_values=-1)
    windows, rates = (np.pad(each, (0, idle)) for each in (schedule.windows, schedule.rates))
    return [run.train[orders], orders >= 0, windows, rates.astype(np.float32)]
