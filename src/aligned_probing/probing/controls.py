"""What a probe's strength is held against: shuffled labels, code length, ridge, and bare words."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from aligned_probing.probing import crossval, solver
from aligned_probing.probing.crossval import Outcome, Task
from aligned_probing.probing.splits import Split

CODE_FRACTIONS = [2.0**-power for power in range(10, 0, -1)]
PENALTIES = [10.0**power for power in np.arange(-1, 6.5, 0.5)]
VOCABULARY = 4096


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

    def online_code(features: Tensor, labels: Tensor, split: Split, seed: int) -> np.ndarray:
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
            weights = solver.fit(features, centred, seen, split.dev, schedule)
            dev_cost = solver.loss(weights, features[split.dev], centred[split.dev])
            helps = dev_cost < solver.smooth_l1(centred[split.dev]).nansum(0)
            by_probe += solver.loss(weights * helps[:, :, None], features[block], centred[block])
            by_mean += solver.smooth_l1(centred[block]).nansum(0)
        return (by_mean / by_probe).cpu().numpy()

    shape = (len(task.seeds), len(task.layers), task.labels.shape[1], len(task.splits))
    ratios = np.full(shape, np.nan)
    for seed, block, split, ratio in crossval.run(task, online_code):
        ratios[seed, block, :, split.fold] = ratio
    return ratios


def ridge(task: Task, standardise: bool = True) -> Outcome:
    """Ridge regression, its penalty chosen on the dev part. It has no seed: S is 1."""

    def method(features: Tensor, labels: Tensor, split: Split, seed: int) -> np.ndarray:
        predicted = features.new_full((features.shape[1], labels.shape[1], len(split.test)), np.nan)
        # Attributes that lack the same rows share one decomposition.
        patterns, group = labels[split.train].isfinite().unique(dim=1, return_inverse=True)
        for index, known in enumerate(patterns.T.cpu().numpy()):
            if known.any():
                part, columns = replace(split, train=split.train[known]), group == index
                for layer, states in enumerate(features[:, :, :-1].unbind(1)):
                    found = _ridge(states, labels[:, columns], part, standardise)
                    predicted[layer, columns] = found.T.float()
        return predicted.cpu().numpy()

    return crossval.probe(replace(task, seeds=[0]), method)


def _ridge(features: Tensor, labels: Tensor, split: Split, standardise: bool) -> Tensor:
    """Predictions for the test part, (rows, A), from (R, D) and (R, A)."""
    x, y = features[split.train].double(), labels[split.train].double()
    centre, level = x.mean(0), y.mean(0)
    scale = x.std(0, correction=0) if standardise else torch.ones_like(centre)
    scale = torch.where(scale > 1e-12, scale, 1)
    x = x.sub_(centre).div_(scale)
    if len(x) < x.shape[1]:  # the smaller of the two equal problems
        values, vectors = torch.linalg.eigh(x @ x.T)
        basis, projected = x.T @ vectors, vectors.T @ (y - level)
    else:
        values, basis = torch.linalg.eigh(x.T @ x)
        projected = basis.T @ (x.T @ (y - level))
    weights = torch.stack([basis @ (projected / (values[:, None] + p)) for p in PENALTIES])

    def predict(rows: np.ndarray) -> Tensor:
        return ((features[rows] - centre) / scale) @ weights + level

    chosen = (predict(split.dev) - labels[split.dev]).square().nansum(1).argmin(0)
    return predict(split.test)[chosen, :, torch.arange(len(chosen), device=chosen.device)].T


def bag_of_words(texts: Sequence[str]) -> np.ndarray:
    """Which of the commonest words each text holds, (R, words). The choice sees no label."""
    words = [set(re.findall(r"\w+", text.lower())) for text in texts]
    counts = Counter(word for found in words for word in found)
    common = sorted(counts, key=lambda word: (-counts[word], word))[:VOCABULARY]
    column = {word: index for index, word in enumerate(common)}
    features = np.zeros((len(texts), max(1, len(common))), np.float16)
    for row, found in enumerate(words):
        features[row, [column[word] for word in found if word in column]] = 1
    return features
