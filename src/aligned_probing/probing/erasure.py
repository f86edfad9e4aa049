"""LEACE (Belrose et al., 2023): the least change that leaves states uncorrelated with labels.

Shapes: R rows, D features, A attributes, K erased directions (at most A).
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

# Keeps the covariance invertible where the estimate asks for no shrinkage, as with two rows.
LEAST_SHRINKAGE = 1e-8


class Eraser(NamedTuple):
    """Turns a state x into x - ((x - mean) @ reads.T) @ writes."""

    mean: np.ndarray  # (D,)
    reads: np.ndarray  # (K, D)
    writes: np.ndarray  # (K, D)

    def rows(self) -> np.ndarray:
        """As `Edit.of` takes it, (1 + 2K, D)."""
        return np.vstack([self.mean @ self.reads.T @ self.writes, self.reads, self.writes])


def fit(states: np.ndarray, labels: np.ndarray) -> Eraser:
    """For states, (R, D), and labels, (R, A), that vary. Each is erased on the rows that have it.

    The erasure is exact with any invertible covariance, which only says what change is least.
    """
    mean = states.mean(0, dtype=np.float64)
    centred = states - mean
    standard = np.nan_to_num((labels - np.nanmean(labels, 0)) / np.nanstd(labels, 0))
    # Labels that follow from each other, such as one-hot columns, share their directions.
    writes = scipy.linalg.orth(centred.T @ standard, rcond=1e-10).T
    if not len(writes):  # all states are alike
        return Eraser(mean, writes, writes)
    solved = np.linalg.solve(_shrunk_covariance(centred), writes.T)
    return Eraser(mean, np.linalg.solve(writes @ solved, solved.T), writes)


def _shrunk_covariance(centred: np.ndarray) -> np.ndarray:
    """Ledoit and Wolf's estimate, (D, D).

    With few rows, the plain one would have the eraser read directions in which the fitting states
    hardly vary, and other states do.
    """
    rows, width = centred.shape
    plain = centred.T @ centred / rows
    target = np.trace(plain) / width * np.eye(width)
    noise = (np.mean(np.square(centred).sum(1) ** 2) - np.square(plain).sum()) / rows
    distance = np.square(plain - target).sum()
    share = max(noise / distance, LEAST_SHRINKAGE) if noise < distance else 1.0
    return (1 - share) * plain + share * target
