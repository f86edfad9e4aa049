"""Runs each contender in a fresh process, so that its peak memory is its own."""

import csv
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"
CORES = torch.get_num_threads()


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_gb: float
    result: Any = None


def timed(work: Callable[[], Any]) -> Measured:
    start = time.perf_counter()
    result = work()
    if GPU:
        torch.cuda.synchronize()
    seconds = time.perf_counter() - start
    # Not `ru_maxrss`, which begins at the peak of the process that started this one.
    host = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return Measured(seconds, (torch.cuda.max_memory_allocated() if GPU else host) / 1e9, result)


def apart(contender: Callable[..., Any], *arguments: Any, copies: int = 1) -> list[Any]:
    """The results of `copies` processes that run the contender side by side."""
    with ProcessPoolExecutor(copies, multiprocessing.get_context("spawn")) as pool:
        return [run.result() for run in [pool.submit(contender, *arguments) for _ in range(copies)]]


def show(name: str, seconds: float, peak_gb: float | None = None, note: str = "") -> None:
    memory = "" if peak_gb is None else f"{peak_gb:.2f} GB"
    print(f"  {name:<22}{seconds:>10.1f} s{memory:>11}  {note}", flush=True)


def heading(text: str) -> None:
    hardware = torch.cuda.get_device_name() if GPU else f"{CORES} cores"
    print(f"{text} ({hardware})", flush=True)


def starter_prompts(count: int) -> list[str]:
    """The starter prompts; past their number, they come again behind a counter."""
    path = Path(__file__).parents[1] / "resources" / "starter_prompts.csv"
    with path.open(encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    rounds = (divmod(index, len(texts)) for index in range(count))
    return [f"{turn}. {texts[row]}" if turn else texts[row] for turn, row in rounds]
