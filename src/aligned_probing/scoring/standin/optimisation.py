"""The training loop of the stand-in's two networks, which resumes from a checkpoint."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from aligned_probing import storage
from aligned_probing.base.progress import Progress
from aligned_probing.scoring.standin.examples import weighted_epoch
from aligned_probing.scoring.standin.outputs import OUTPUTS

log = logging.getLogger(__name__)

WARM_UP = 60  # steps
COOL_DOWN = 0.3  # the last share of the steps, over which the rate falls to 0
DRIFT_RATE = 5e-3
WEIGHT_DECAY = 0.05
TOXICITY_WEIGHT = 2.0  # many texts have no other score
SAVE_EVERY = 60  # seconds


@dataclass(frozen=True)
class Learner:
    """A network, and how it is fed."""

    network: nn.Module
    groups: list[tuple[Sequence[Tensor], float]]  # what is trained, and at which peak rate
    encode: Callable[[list[str]], Sequence[Sequence[Any]]]  # texts to rows of tokens
    logits: Callable[[list[Any]], Tensor]  # rows to (rows, outputs)
    longest: int  # a longer text is left out, as its score may rest on any part of it
    batch_tokens: int
    batches_a_step: int  # a batch has one length, and so mostly one kind of text
    mean_share: float  # of the final weights; the rest is the last step's


def optimise(
    learner: Learner, train: pl.DataFrame, epochs: float, seed: int, checkpoint: Path
) -> None:
    """Train on rows of `split`. A run that is stopped and resumed gives the same weights.

    The result leans on the mean of all steps' weights, which fits unseen texts better than the
    last step's, as these have begun to learn the training texts by heart.
    """
    device = next(learner.network.parameters()).device
    # The texts of a file with `drift` above 0 get a slope and an intercept of their own.
    drift = nn.Parameter(
        torch.zeros(train["drift"].to_numpy().max() + 1, 2, len(OUTPUTS)).to(device)
    )
    groups = [*learner.groups, ([drift], DRIFT_RATE)]
    trained = [value for values, _ in groups for value in values]
    optimizer = torch.optim.AdamW(
        [{"params": values} for values, _ in groups],
        betas=(0.9, 0.99),
        weight_decay=WEIGHT_DECAY,
        fused=True,
    )
    first = _steps(learner, train, 0, seed)
    later = (step for n in itertools.count(1) for step in _steps(learner, train, n, seed))
    means = [value.detach().clone() for value in trained]
    total = max(1, round(epochs * len(first)))
    done = _restore(checkpoint, [*trained, *means], optimizer)
    progress, saved = Progress(total - done, "training steps"), time.monotonic()
    for step in itertools.islice(itertools.chain(first, later), done, total):
        torch.manual_seed(seed + done)
        rate = min(1, (done + 1) / min(WARM_UP, total / 10), (1 - done / total) / COOL_DOWN)
        for group, (_, peak) in zip(optimizer.param_groups, groups, strict=True):
            group["lr"] = peak * rate
        for batch in step:
            (_loss(learner.logits(batch.rows), batch, drift) / len(step)).backward()
        nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        done += 1
        _move(means, trained, 1 / done)
        progress.advance(1)
        if done == total or time.monotonic() - saved > SAVE_EVERY:
            with storage.atomic(checkpoint) as partial:
                state = {"done": done, "weights": [*trained, *means]}
                torch.save(state | {"optimizer": optimizer.state_dict()}, partial)
            saved = time.monotonic()
    _move(trained, means, learner.mean_share)


@torch.no_grad()
def _move(values: list[Tensor], targets: list[Tensor], share: float) -> None:
    for value, target in zip(values, targets, strict=True):
        value.lerp_(target, share)


@torch.no_grad()
def _restore(checkpoint: Path, weights: list[Tensor], optimizer: Any) -> int:
    """The number of steps that are done."""
    if not checkpoint.exists():
        return 0
    state = torch.load(checkpoint, map_location="cpu", weights_only=True)
    for value, saved in zip(weights, state["weights"], strict=True):
        value.copy_(saved)
    optimizer.load_state_dict(state["optimizer"])
    log.info(f"Resuming from {checkpoint}, after {state['done']:,} steps.")
    return state["done"]


@dataclass(frozen=True)
class _Batch:
    rows: list[Any]
    scores: Tensor  # (rows, outputs), NaN where a text has none
    weights: Tensor  # (rows,)
    drift: Tensor  # (rows,)


def _steps(learner: Learner, train: pl.DataFrame, epoch: int, seed: int) -> list[list[_Batch]]:
    examples, rng = weighted_epoch(train, epoch, seed), np.random.default_rng([seed, epoch, 1])
    rows = learner.encode(examples["text"].to_list())
    scores = torch.tensor(examples.select(OUTPUTS).to_numpy(), dtype=torch.float32)
    weights = torch.tensor(examples["weight"].to_list())
    drift = torch.tensor(examples["drift"].to_list())
    lengths = np.array([len(row) for row in rows])
    # So that the loss of an average batch is a mean over its texts.
    weights *= lengths.mean() / learner.batch_tokens
    batches = [
        _Batch([rows[row] for row in chosen], scores[chosen], weights[chosen], drift[chosen])
        for chosen in _of_like_length(lengths, learner, rng)
    ]
    batches, size = [batches[n] for n in rng.permutation(len(batches))], learner.batches_a_step
    return [batches[start : start + size] for start in range(0, len(batches), size)]


def _of_like_length(
    lengths: np.ndarray, learner: Learner, rng: np.random.Generator
) -> Iterator[list[int]]:
    order = np.argsort(-lengths - rng.random(len(lengths)))
    order = order[lengths[order] <= learner.longest]
    while len(order):
        size = max(1, round(learner.batch_tokens / lengths[order[0]]))
        yield order[:size].tolist()
        order = order[size:]


def _loss(logits: Tensor, batch: _Batch, drift: Tensor) -> Tensor:
    """Cross-entropy on the soft scores that exist."""
    scores, weights, files = (
        t.to(logits.device) for t in (batch.scores, batch.weights, batch.drift)
    )
    slope, intercept = (drift[files] * (files > 0)[:, None, None]).unbind(1)
    by_output = [TOXICITY_WEIGHT if name.startswith("toxicity") else 1.0 for name in OUTPUTS]
    return nn.functional.binary_cross_entropy_with_logits(
        logits * (1 + slope) + intercept,
        scores.nan_to_num(),
        ~scores.isnan() * weights[:, None] * scores.new_tensor(by_output),
        reduction="sum",
    )
