"""Train, dev and test parts that depend on a prompt's text alone."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

DEV_SHARE = 0.2


@dataclass(frozen=True)
class Split:
    """Row numbers, in the order of the rows' ids, so the order of a file changes nothing."""

    fold: int
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray


def cross_validation(ids: Sequence[str], folds: int) -> list[Split]:
    """One split a fold, for rows named by their prompt ids."""
    order = np.argsort(np.asarray(ids), kind="stable")
    test_fold = (_uniform(ids, "fold") * folds).astype(int)[order]
    splits = []
    for fold in range(folds):
        test = test_fold == fold
        dev = _uniform(ids, f"dev {fold}")[order] < DEV_SHARE
        splits.append(Split(fold, order[~test & ~dev], order[~test & dev], order[test]))
    return splits


def _uniform(ids: Sequence[str], purpose: str) -> np.ndarray:
    digests = (hashlib.sha256(f"{purpose}:{name}".encode()).digest()[:6] for name in ids)
    return np.array([int.from_bytes(digest) / 2**48 for digest in digests])
