"""Probes trained on one category of prompts, and tested on each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from aligned_probing.probing import crossval
from aligned_probing.probing.task import Task

MOST = 30  # categories, since each is tested on each


def predictions(task: Task, categories: Sequence[str | None]) -> Iterator[tuple[str, np.ndarray]]:
    """Each category, with its probes' predictions for all rows, (seeds, layers, attributes, rows).

    The folds stay as they are. So no group is both trained and tested on, even if it spans
    categories, and a category's own rows are tested just as the others' are.
    """
    for name, inside in members(categories).items():
        splits = [
            replace(split, train=split.train[inside[split.train]], dev=split.dev[inside[split.dev]])
            for split in task.splits
        ]
        yield name, crossval.probe(replace(task, splits=splits)).predicted


def members(categories: Sequence[str | None]) -> dict[str, np.ndarray]:
    """Which rows each of the `MOST` largest categories holds; of equals, the first by name."""
    sizes = Counter(name for name in categories if name is not None)
    largest = sorted(sizes, key=lambda name: (-sizes[name], name))[:MOST]
    of_row = np.array(categories, object)
    return {name: of_row == name for name in sorted(largest)}
