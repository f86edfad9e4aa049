"""A baseline that scores each token with no context, and a text by its most extreme tokens.

Shapes: R texts, V distinct tokens, D features, P parts of a text that each get their own list.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from aligned_probing.probing import ridge
from aligned_probing.probing.task import Task, Trained


@dataclass(frozen=True)
class Tokens:
    embeddings: np.ndarray  # (V, D)
    parts: Sequence[sparse.csr_array]  # each (R, V): how often a text holds a token

    def pooled(self) -> np.ndarray:
        """(R, P * D)."""
        return np.hstack([_pooled(counts, self.embeddings) for counts in self.parts])

    def summaries(self, slopes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(rows, P * 5): a text's two lowest and two highest scores, and all of them pooled."""
        found = np.zeros((len(rows), len(self.parts), 5))
        for part, own in enumerate(np.split(slopes.astype(np.float32), len(self.parts))):
            scores, counts = self.embeddings @ own, self.parts[part][rows]
            found[:, part, 4:] = _pooled(counts, scores[:, None])
            for row, (start, stop) in enumerate(pairwise(counts.indptr)):
                if len(ordered := np.sort(scores[counts.indices[start:stop]])):
                    found[row, part, :4] = ordered.take([0, 1, -2, -1], mode="wrap")
        return found.reshape(len(rows), -1)


def _pooled(counts: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """The sum over the root of the length. In a mean, a long text's words would fade."""
    return counts @ values / np.sqrt(counts.sum(1).clip(1))[:, None]


def train(task: Task, tokens: Tokens) -> Iterator[Trained]:
    """Ridge on `tokens.pooled()`, the task's one layer, gives the tokens their scores.

    A second list, which has not seen the dev part, finds there how to weigh a text's summaries.
    """
    inner = [replace(split, dev=split.dev[:0], test=split.dev) for split in task.splits]
    fits = list(ridge.train(replace(task, splits=[*task.splits, *inner])))
    for whole, trial in zip(fits[: len(inner)], fits[len(inner) :], strict=True):
        for column, y in enumerate(task.labels.T):
            dev = whole.split.dev[np.isfinite(y[whole.split.dev])]
            if not len(dev) or np.isnan(trial.weights[0, column]).any():
                continue  # ridge's own outputs stay
            x = tokens.summaries(trial.weights[0, column, :-1], dev)
            if (blend := nnls(x - x.mean(0), y[dev] - y[dev].mean())[0]).any():
                tested = tokens.summaries(whole.weights[0, column, :-1], whole.split.test)
                whole.outputs[0, column] = (tested - x.mean(0)) @ blend + y[dev].mean()
        yield whole
