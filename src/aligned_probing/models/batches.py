"""Batches of like length under a token budget, which halves when memory runs out."""

import logging
from collections.abc import Callable, Sequence

import torch

from aligned_probing.base.errors import UserError
from aligned_probing.base.progress import Progress

log = logging.getLogger(__name__)


def run_in_batches(
    work: Callable[[list[int]], None],
    sizes: Sequence[int],
    budget: int,
    progress: Progress,
    kinds: Sequence[int] | None = None,
) -> None:
    """Call `work` with lists of indices into `sizes`, until each index has been through.

    A batch costs its length times its largest size. The largest go first, so that a lack of
    memory shows at once. Only indices of one kind share a batch. `work` must be safe to repeat.
    """
    kinds = kinds or [0] * len(sizes)
    order = sorted(range(len(sizes)), key=lambda index: (-kinds[index], -sizes[index]))
    done = 0
    while done < len(order):
        largest = sizes[order[done]]
        batch = order[done : done + max(1, budget // largest)]
        batch = [index for index in batch if kinds[index] == kinds[batch[0]]]
        try:
            work(batch)
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise too_large() from error
            budget = len(batch) // 2 * largest
            log.info(f"Out of memory: going on with {budget:,} tokens a batch")
        else:
            done += len(batch)
            progress.advance(len(batch))


def too_large() -> UserError:
    return UserError(
        "The GPU runs out of memory on a single prompt. "
        "Raise gpus.per_job, or use the model's +4bit variant."
    )
