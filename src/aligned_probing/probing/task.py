"""What every kind of probe is given, and what it gives back.

Shapes: R rows, L layers, D features, A attributes.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from aligned_probing.base.errors import UserError
from aligned_probing.probing import kinds, metrics
from aligned_probing.probing.splits import Split


@dataclass(frozen=True)
class Hyperparameters:
    """Of the paper's probe."""

    epochs: int = 20
    batch_size: int = 16
    learning_rate: float = 1e-3
    dropout: float = 0.2
    warmup: float = 0.1


@dataclass(frozen=True)
class Task:
    read_layer: Callable[[int], np.ndarray]  # (R, D)
    layers: Sequence[int]
    labels: np.ndarray  # (R, A), NaN where the label or the row's state is missing
    splits: Sequence[Split]
    seeds: Sequence[int]
    device: str = "cpu"
    training: Hyperparameters = Hyperparameters()
    kind: str = kinds.DEFAULT

    @property
    def trained_seeds(self) -> Sequence[int | None]:
        return self.seeds if kinds.named(self.kind).seeded else [None]

    def testable(self) -> "Task":
        """Without the splits that have nothing to test on."""
        return replace(self, splits=[split for split in self.splits if len(split.test)])

    def check_labels(self, attributes: Sequence[str]) -> None:
        if not kinds.named(self.kind).binary:
            return
        for name, values in zip(attributes, self.labels.T, strict=True):
            if len(others := metrics.neither_0_nor_1(values)):
                raise UserError(
                    f"A {self.kind} probe needs labels of 0 and 1, but '{name}' holds "
                    f"{others[0]:.4g}. Use the kind ridge, or probe only labels of 0 and 1."
                )


@dataclass(frozen=True)
class Trained:
    """One seed's probes on one split, for a block of layers; NaN where labels allow no probe."""

    seed: int  # an index into `Task.trained_seeds`
    block: slice  # of `Task.layers`
    split: Split
    weights: np.ndarray  # (L, A, D + 1) on the states as they are, with the bias last
    outputs: np.ndarray  # (L, A, test rows): those weights applied to the test part


Trainer = Callable[[Task], Iterator[Trained]]
