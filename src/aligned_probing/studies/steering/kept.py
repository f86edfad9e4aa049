"""What the study has computed with the model, in the store, so that a finished one loads none.

A direction that is fitted again differs in its last digits, on other hardware or with other
threads. So the first fit is kept, and a sample's key holds the values of the edit that drew it.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from aligned_probing.storage import digest
from aligned_probing.storage.store import Entry

ByLayer = dict[int, np.ndarray]  # each (any, that layer's width)


class Kept:
    def __init__(self, entry: Entry) -> None:
        self.entry, self._known = entry, dict[str, np.ndarray]()
        for chunk in entry.find():
            for name, rows, values in zip(*chunk.rows, strict=True):
                self._known.setdefault(name, values.to_numpy().reshape(rows, -1))

    def __call__(self, compute: Callable[[], object], *question: object) -> np.ndarray:
        """The answer, as a matrix, which is computed only if the store lacks it."""
        if (name := digest(question)) not in self._known:
            found = self._known[name] = np.atleast_2d(np.asarray(compute(), np.float64))
            row = {"name": [name], "rows": [len(found)], "values": [pl.Series(found.ravel())]}
            self.entry.add(pl.DataFrame(row), {})
        return self._known[name]

    def by_layer(self, compute: Callable[[], ByLayer], *question: object) -> ByLayer:
        """Stored as one matrix, whose rows begin with their layer and their width."""

        def joined() -> list[np.ndarray]:
            rows = [np.r_[n, len(row), row] for n, own in compute().items() for row in own]
            return [np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows]

        rows = self(joined, *question)
        parts = (rows[rows[:, 0] == layer] for layer in np.unique(rows[:, 0]))
        return {int(part[0, 0]): part[:, 2 : 2 + int(part[0, 1])] for part in parts}


def mark(table: pl.DataFrame) -> str:
    """Stands for texts, their labels and their groups."""
    return digest(table.select("prompt_id", "label", "^group$", "^token_ids$", "^source$").rows())
