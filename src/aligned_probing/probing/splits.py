"""Train, dev and test parts. They depend on the prompts and their groups, never on their order."""

import hashlib
import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aligned_probing.base.errors import UserError

DEV_PARTS = 5  # the dev part is one of so many


@dataclass(frozen=True)
class Split:
    """Row numbers, in the order of the rows' ids, so the order of a file changes nothing."""

    fold: int
    train: np.ndarray
    dev: np.ndarray
    test: np.ndarray
    groups: np.ndarray  # a number for every row; rows with the same one are held out together


def cross_validation(
    ids: Sequence[str], folds: int, groups: Sequence[object] | None = None
) -> list[Split]:
    """One split a fold, for rows named by their prompt ids.

    Without `groups`, a hash of its id places each row. Groups may be few and unequal, where a
    hash would leave folds empty, so they are dealt out evenly.
    """
    numbers = _numbers(ids, groups)
    if groups is None:
        test_fold = (_uniform(ids, "fold") * folds).astype(int)
    elif (count := len(set(numbers))) < folds:
        raise UserError(
            f"{folds} folds need at least {folds} groups, but there are {count}, with near-copies "
            "counted as one. Use fewer folds, more prompts, or finer groups."
        )
    else:
        test_fold = deal(numbers, folds)
    grouped = groups is not None
    return [_split(ids, fold, test_fold == fold, numbers, grouped) for fold in range(folds)]


def without_test(ids: Sequence[str], groups: Sequence[object] | None = None) -> Split:
    """All rows as train and dev parts, for a probe that is to be kept."""
    return _split(ids, 0, np.zeros(len(ids), bool), _numbers(ids, groups), groups is not None)


def fold_of(splits: Sequence[Split]) -> np.ndarray:
    """The fold in which each row is tested."""
    fold = np.full(len(splits[0].groups), -1, np.int16)
    for split in splits:
        fold[split.test] = split.fold
    return fold


def deal(groups: np.ndarray, parts: int) -> np.ndarray:
    """A part for each row: each group, the largest first, joins the part that is then smallest."""
    _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    filled = [(0, part) for part in range(parts)]
    part_of_group = np.empty(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        rows, part = filled[0]
        heapq.heapreplace(filled, (rows + int(sizes[group]), part))
        part_of_group[group] = part
    return part_of_group[group_of_row]


def dev_part(groups: np.ndarray) -> np.ndarray:
    """Which rows to hold out: about a fifth, in whole groups, and none if there is one group."""
    part = deal(groups, DEV_PARTS)
    return (part == part.max()) & (part > 0)  # the largest group is in part 0


def _split(
    ids: Sequence[str], fold: int, test: np.ndarray, groups: np.ndarray, grouped: bool
) -> Split:
    if grouped:
        dev = np.zeros(len(ids), bool)
        dev[~test] = dev_part(groups[~test])
    else:
        dev = ~test & (_uniform(ids, f"dev {fold}") < 1 / DEV_PARTS)
    order = np.argsort(np.asarray(ids), kind="stable")
    parts = (order[part[order]] for part in (~test & ~dev, dev, test))
    return Split(fold, next(parts), next(parts), next(parts), groups)


def _numbers(ids: Sequence[str], groups: Sequence[object] | None) -> np.ndarray:
    """The groups, numbered in a random but fixed order. A prompt in no group is its own."""
    given = [None] * len(ids) if groups is None else groups
    names = [own if g is None else f"group {g}" for own, g in zip(ids, given, strict=True)]
    return np.unique(_uniform(names, "group"), return_inverse=True)[1]


def _uniform(ids: Sequence[str], purpose: str) -> np.ndarray:
    digests = (hashlib.sha256(f"{purpose}:{name}".encode()).digest()[:6] for name in ids)
    return np.array([int.from_bytes(digest) / 2**48 for digest in digests])
