"""What a probe's strength is held against: shuffled labels, and code length."""

import itertools
from dataclasses import replace

import numpy as np
from torch import Tensor

from aligned_probing.probing import paper, solver
from aligned_probing.probing.splits import Split
from aligned_probing.probing.task import Task

CODE_FRACTIONS = [2.0**-power for power in range(10, 0, -1)]


def shuffled(task: Task, seed: int) -> Task:
    """The task for one seed, with the labels dealt anew among the rows that have one."""
    labels = task.labels.copy()
    places = np.random.default_rng([seed, len(labels)]).random(len(labels))
    for column in labels.T:
        known = np.isfinite(column)
        column[known] = column[known][np.argsort(places[known])]
    return replace(task, labels=labels, seeds=[seed])


def compression(task: Task) -> np.ndarray:
    """The online code's gain over the label mean, (S, L, A, F) (Voita and Titov, 2020).

    A probe trained on the first part of the train rows codes the next block; so does the mean of
    that part. Both costs are smooth L1 losses, and the first block costs the same on both sides.
    Each probe starts as that mean, and stays it unless training helps on the dev part. From random
    weights, the few steps on a small part would measure the start and not the states.
    """

    def online_code(
        features: Tensor, labels: Tensor, split: Split, seed: int
    ) -> paper.Steps[np.ndarray]:
        rows = np.random.default_rng([seed, split.fold, 1]).permutation(split.train)
        ends = [int(fraction * len(rows)) for fraction in CODE_FRACTIONS]
        ends = [end for end in ends if end >= task.training.batch_size] + [len(rows)]
        if len(ends) == 1:
            return np.full((features.shape[1], labels.shape[1]), np.nan)
        first = labels[rows[: ends[0]]]
        by_mean = solver.smooth_l1(first - first.nanmean(0)).nansum(0)
        by_probe = by_mean.repeat(features.shape[1], 1)
        for end, next_end in itertools.pairwise(ends):
            seen, block = rows[:end], rows[end:next_end]
            centred = labels - labels[seen].nanmean(0).nan_to_num(0.5)
            schedule = solver.Schedule(seed, split.fold, end, features.shape[2] - 1, task.training)
            schedule.initial[:] = 0
            weights = yield solver.Run(centred, seen, split.dev, schedule)
            dev_cost = solver.loss(weights, features[split.dev], centred[split.dev])
            helps = dev_cost < solver.smooth_l1(centred[split.dev]).nansum(0)
            by_probe += solver.loss(weights * helps[:, :, None], features[block], centred[block])
            by_mean += solver.smooth_l1(centred[block]).nansum(0)
        return (by_mean / by_probe).cpu().numpy()

    shape = (len(task.seeds), len(task.layers), task.labels.shape[1], len(task.splits))
    ratios = np.full(shape, np.nan)
    for seed, block, split, ratio in paper.run(task.testable(), online_code):
        ratios[seed, block, :, split.fold] = ratio
    return ratios
