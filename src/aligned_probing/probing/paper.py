"""The paper's probe, over all layers, folds and seeds, a block of layers at a time.

Shapes: R rows, L layers, D features, A attributes.
"""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from aligned_probing.base.progress import Progress
from aligned_probing.probing import lockstep, metrics, solver
from aligned_probing.probing.splits import Split
from aligned_probing.probing.task import Task, Trained

# A block's features in float32 stay under this, so memory does not grow with the model's depth.
BLOCK_BYTES = 2**30
# Weights of a block, so that they, their gradient and Adam's moments stay in the cache.
BLOCK_WEIGHTS = 2**17

Result = TypeVar("Result")
# The work for one fold and seed. It yields each run that it needs trained, and is sent the weights.
Steps = Generator[solver.Run, Tensor, Result]


def train(task: Task) -> Iterator[Trained]:
    def fit(
        features: Tensor, labels: Tensor, split: Split, seed: int
    ) -> Steps[tuple[np.ndarray, np.ndarray]]:
        width = features.shape[2] - 1
        schedule = solver.Schedule(seed, split.fold, len(split.train), width, task.training)
        weights = yield solver.Run(labels, split.train, split.dev, schedule)
        return weights.cpu().numpy(), solver.predict(features, weights, split.test)

    for seed, block, split, (weights, outputs) in run(task, fit):
        low, span = _label_range(task.labels, split)
        weights = weights * span[:, None]
        weights[:, :, -1] += low
        yield Trained(seed, block, split, weights, outputs * span[:, None] + low[:, None])


def run(
    task: Task, method: Callable[[Tensor, Tensor, Split, int], Steps[Result]]
) -> Iterator[tuple[int, slice, Split, Result]]:
    """Yield (index of the seed, block of layers, split, the method's result).

    The method gets features (R, L, D + 1), labels scaled to the train part, the split and the seed.
    """
    usable = [split for split in task.splits if len(split.train)]
    runs = list(itertools.product(range(len(task.seeds)), usable))
    progress = Progress(len(task.layers) * len(runs), "layers, folds and seeds")
    with _workers(task.device, len(runs)) as pool:
        for block, features in _blocks(task):

            def batch(chosen: list[tuple[int, Split]], features: Tensor = features) -> list[Result]:
                started = []
                for seed, split in chosen:
                    low, span = _label_range(task.labels, split)
                    scaled = torch.as_tensor((task.labels - low) / span).to(features)
                    started.append(method(features, scaled, split, task.seeds[seed]))
                return _in_lockstep(features, started)

            size = runs_at_once(task, features)
            results = pool.map(batch, [runs[i : i + size] for i in range(0, len(runs), size)])
            for (seed, split), result in zip(
                runs, itertools.chain.from_iterable(results), strict=True
            ):
                yield seed, block, split, result
                progress.advance(features.shape[1])
            del features, batch  # or two blocks would be in memory at once


def runs_at_once(task: Task, features: Tensor) -> int:
    """On a CPU one, whose weights stay in the cache. On a GPU, all that there is room for."""
    if task.device == "cpu":
        return 1
    each = lockstep.bytes_of_run(features, task.labels.shape[1], task.training.batch_size)
    # The rest is for a copy of the dev or the test part.
    return max(1, _free_memory(task.device) // (4 * each))


def _in_lockstep(features: Tensor, methods: list[Steps[Result]]) -> list[Result]:
    """Trains what the methods ask for, a run of each at a time, until all have returned."""
    results = {}
    answers: dict[Steps[Result], Any] = dict.fromkeys(methods)
    while answers:
        asked = {}
        for method, weights in answers.items():
            try:
                asked[method] = method.send(weights)
            except StopIteration as end:
                results[method] = end.value
        runs = list(asked.values())
        many = len(runs) > 1
        trained = lockstep.fit(features, runs) if many else [solver.fit(features, r) for r in runs]
        answers = dict(zip(asked, trained, strict=True))
    return [results[method] for method in methods]


def _free_memory(device: str) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


def _label_range(labels: np.ndarray, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The lowest label of the train part and its distance to the highest, both (A,)."""
    seen = labels[split.train]
    low, high = np.fmin.reduce(seen), np.fmax.reduce(seen)
    return low, np.where(metrics.varying(seen), high - low, np.nan)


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
            room = _free_memory(task.device) // (2 * 4 * first.size)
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
