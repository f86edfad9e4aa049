"""The paper's probes, batched, against a plain PyTorch loop a probe."""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from harness import CORES, DEVICE, GPU, Measured, apart, heading, show, timed

from aligned_probing.probing import crossval, solver
from aligned_probing.probing.splits import cross_validation
from aligned_probing.probing.task import Task

ATTRIBUTES, FOLDS, SEEDS = 6, 4, 5


@dataclass(frozen=True)
class Size:
    rows: int
    layers: int
    width: int

    def __str__(self) -> str:
        return f"{self.rows:,} prompts x {self.layers} layers x {self.width:,} features"

    def layer(self, number: int) -> np.ndarray:
        """Synthetic states: one matrix of noise, with a signal that grows with the layer."""
        noise = np.random.default_rng(0).standard_normal((997, self.width), np.float32)
        states = noise.astype(np.float16)[np.arange(self.rows) % 997]
        states[:, :ATTRIBUTES] += self.labels() * number
        return states

    def labels(self) -> np.ndarray:
        return np.random.default_rng(1).random((self.rows, ATTRIBUTES))

    def task(self, seeds: int = SEEDS, epochs: int = 20) -> Task:
        splits = cross_validation(list(map(str, range(self.rows))), FOLDS)
        layers, training = range(self.layers), solver.Hyperparameters(epochs=epochs)
        return Task(
            self.layer, layers, self.labels(), splits, range(seeds), DEVICE, training, "paper"
        )


SMALL, PAPER = Size(4854, 31, 576), Size(22000, 33, 4096)


def ours(size: Size, seeds: int = SEEDS, epochs: int = 20) -> Measured:
    task = size.task(seeds, epochs)
    return timed(lambda: crossval.probe(task).pearson.mean())


def plain_loop(size: Size, probes: int) -> Measured:
    """Tensors indexed by hand: a `DataLoader` would make this baseline slower still."""
    torch.set_num_threads(1)
    split = size.task().splits[0]
    x = torch.tensor(size.layer(1), dtype=torch.float32, device=DEVICE)
    y = torch.tensor(size.labels()[:, :1], dtype=torch.float32, device=DEVICE)
    train, steps = torch.tensor(split.train, device=DEVICE), 20 * -(-len(split.train) // 16)
    loss = torch.nn.SmoothL1Loss()

    def one(epochs: int) -> None:
        probe = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(size.width, 1)).to(
            DEVICE
        )
        optimizer = torch.optim.AdamW(probe.parameters(), 1e-3, weight_decay=0)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min(10 * step / steps, (steps - step) / (0.9 * steps))
        )
        seen = []
        for _ in range(epochs):
            probe.train()
            for rows in train[torch.randperm(len(train))].split(16):
                optimizer.zero_grad()
                loss(probe(x[rows]), y[rows]).backward()
                optimizer.step()
                schedule.step()
            with torch.no_grad():
                dev_loss = loss(probe.eval()(x[split.dev]), y[split.dev]).item()
            seen.append((dev_loss, copy.deepcopy(probe)))
        min(seen, key=lambda epoch: epoch[0])[1](x[split.test])

    one(epochs=1)  # warm up
    return timed(lambda: [one(epochs=20) for _ in range(probes)])


def compare(size: Size) -> None:
    count = size.layers * ATTRIBUTES * FOLDS * SEEDS
    heading(f"Probes: {size}, {count:,} probes")
    (mine,) = apart(ours, size)
    each, copies = (1, 1) if GPU else (5, CORES)
    loops = apart(plain_loop, size, each, copies=copies)
    scaled = count / sum(each / loop.seconds for loop in loops)
    show("ours", mine.seconds, mine.peak_gb, f"{scaled / mine.seconds:.0f}x the baseline")
    note = f"scaled from {each} probes in each of {copies} processes"
    show("plain loop", scaled, sum(loop.peak_gb for loop in loops), note)


if __name__ == "__main__":
    compare(PAPER if GPU else SMALL)
