"""Runs a kind of probe over all layers, folds and seeds, a block of layers at a time.

Shapes: R rows, L layers, D features, A attributes, S seeds, F folds.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from aligned_probing.probing import solver
from aligned_probing.probing.splits import Split
from aligned_probing.progress import Progress

# A block's features in float32 stay under this, so memory does not grow with the model's depth.
BLOCK_BYTES = 2**30
# Weights of a block, so that they, their gradient and Adam's moments stay in the cache.
BLOCK_WEIGHTS = 2**17
MIN_LABELS = 3

# (features, labels scaled to the train part, split, seed) -> (L, A, any length)
Method = Callable[[Tensor, Tensor, Split, int], np.ndarray]


@dataclass(frozen=True)
class Task:
    """What is probed."""

    read_layer: Callable[[int], np.ndarray]  # (R, D)
    layers: Sequence[int]
    labels: np.ndarray  # (R, A), NaN where the label or the row's state is missing
    splits: Sequence[Split]
    seeds: Sequence[int]
    device: str = "cpu"
    training: solver.Hyperparameters = solver.Hyperparameters()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True)
class Outcome:
    """NaN stands for a probe with too few labels, or with labels that don't vary."""

    predicted: np.ndarray  # (S, L, A, R), out of fold, in the labels' own units
    pearson: np.ndarray  # (S, L, A, F)


def probe(task: Task, method: Method | None = None) -> Outcome:
    """Cross-validate the paper's probe, or another `method` that predicts the test part."""

    def paper(features: Tensor, labels: Tensor, split: Split, seed: int) -> np.ndarray:
        width = features.shape[2] - 1
        schedule = solver.Schedule(seed, split.fold, len(split.train), width, task.training)
        weights = solver.fit(features, labels, split.train, split.dev, schedule)
        return solver.predict(features, weights, split.test)

    rows, attributes = task.labels.shape
    shape = (len(task.seeds), len(task.layers), attributes)
    predicted = np.full((*shape, rows), np.nan, np.float32)
    pearson = np.full((*shape, len(task.splits)), np.nan)
    for seed, block, split, scaled in run(task, method or paper):
        low, span = label_range(task.labels, split)
        predicted[seed, block][:, :, split.test] = scaled * span[:, None] + low[:, None]
        pearson[seed, block, :, split.fold] = correlation(scaled, task.labels[split.test].T)
        pearson[seed, block, np.isnan(span), split.fold] = np.nan
    return Outcome(predicted, pearson)


def run(task: Task, method: Method) -> Iterator[tuple[int, slice, Split, np.ndarray]]:
    """Yield (index of the seed, block of layers, split, the method's result)."""
    usable = [split for split in task.splits if len(split.train) and len(split.test)]
    runs = list(itertools.product(range(len(task.seeds)), usable))
    progress = Progress(len(task.layers) * len(runs), "layers, folds and seeds")
    with _workers(task.device, len(runs)) as pool:
        for block, features in _blocks(task):

            def one(seed: int, split: Split, features: Tensor = features) -> np.ndarray:
                low, span = label_range(task.labels, split)
                scaled = torch.as_tensor((task.labels - low) / span).to(features)
                return method(features, scaled, split, task.seeds[seed])

            results = pool.map(one, *zip(*runs, strict=True))
            for (seed, split), result in zip(runs, results, strict=True):
                yield seed, block, split, result
                progress.advance(features.shape[1])
            del features, one  # or two blocks would be in memory at once


def label_range(labels: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The lowest label of the train part and its distance to the highest, both (A,)."""
    seen = labels[split.train]
    low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
    enough = (np.isfinite(seen).sum(0) >= MIN_LABELS) & (high > low)
    return low, np.where(enough, high - low, np.nan)


def correlation(predicted: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pearson's r, (L, A), of (L, A, rows) with (A, rows), over the rows that have a label."""
    result = np.full(predicted.shape[:2], np.nan)
    for attribute, values in enumerate(labels):
        known = np.isfinite(values)
        if known.sum() < MIN_LABELS or np.ptp(values[known]) == 0:
            continue
        x, y = predicted[:, attribute, known].astype(np.float64), values[known]
        x, y = x - x.mean(1, keepdims=True), y - y.mean()
        with np.errstate(invalid="ignore"):
            result[:, attribute] = (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum())
    return result


def _blocks(task: Task) -> Iterator[tuple[slice, Tensor]]:
    """Runs of neighbouring layers of one width, as `solver.fit` takes them."""
    start = 0
    while start < len(task.layers):
        first = task.read_layer(task.layers[start])
        rows, width = first.shape
        if task.device == "cpu":
            weights = width * task.labels.shape[1]
            room = min(BLOCK_BYTES // (4 * first.size), BLOCK_WEIGHTS // weights)
        else:
            torch.cuda.empty_cache()
            room = torch.cuda.mem_get_info(task.device)[0] // (2 * 4 * first.size)
        left = len(task.layers) - start
        count = -(-left // -(-left // max(1, room)))  # blocks of like size
        features = torch.ones(rows, count, width + 1, device=task.device)
        for index in range(count):
            layer = task.read_layer(task.layers[start + index]) if index else first
            if layer.shape[1] != width:
                features, count = features[:, :index].contiguous(), index
                break
            features[:, index, :width] = torch.as_tensor(layer, device=task.device)
        yield slice(start, start + count), features
        del features
        start += count


@contextmanager
def _workers(device: str, runs: int) -> Iterator[ThreadPoolExecutor]:
    """A step is too small to share between cores, so each core trains its own fold and seed."""
    cores = torch.get_num_threads()
    # Beyond a few threads, they mostly wait for Python's lock.
    workers = max(1, min(cores, runs, 4)) if device == "cpu" else 1
    pool = ThreadPoolExecutor(workers, initializer=_start_worker, initargs=(cores // workers,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)


def _start_worker(threads: int) -> None:
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)  # an idle weight's moments decay into them, which is slow
