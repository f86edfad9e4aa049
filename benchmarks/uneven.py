"""Answers of natural length, against even ones, and against the same under ten times the limit."""

import argparse
from collections.abc import Callable

import numpy as np
from generation import RANDOM_8B, SMALL, prepared
from harness import GPU, Measured, apart, heading, show, timed

from aligned_probing.models import sampler

EVEN, LIMIT = 64, 512  # tokens
MEAN = 128  # tokens that a random model's answers have, with no limit


def run(source: str, wanted: np.ndarray, limit: int, natural: bool) -> Measured:
    """One answer to each prompt that `wanted` marks. The result is their lengths."""
    model, prompts = prepared(source, len(wanted))
    if not natural or model.tokenizer is None:
        model.end_tokens = list(range(natural * model.config.vocab_size // MEAN))
    starts, names = [prompt.ids for prompt in prompts], list(map(str, range(len(wanted))))
    sampler.sample(model, starts[:2], names[:2], sampler.Sampling(1, 2))  # warm up
    lengths = np.zeros(len(wanted), int)

    def keep(batch: list[sampler.Drawn]) -> None:
        for drawn in batch:
            lengths[drawn.prompt] = len(drawn.token_ids)

    def work() -> np.ndarray:
        settings = sampler.Sampling(1, limit)
        sampler.sample_batches(model, starts, names, settings, wanted[:, None], keep)
        return lengths[wanted]

    return timed(work)


def compare(source: str, count: int, limit: int = LIMIT, contend: Callable = apart) -> None:
    heading(f"Uneven answers: {source}, {count} prompts x 1 sample")

    def measure(name: str, wanted: np.ndarray, limit: int, base: Measured | None) -> Measured:
        (found,) = contend(run, source, wanted, limit, base is not None)
        note = f"{wanted.sum()} x {found.result.mean():.0f} tokens, {rate(found):,.0f} a second"
        if base is not None:
            note += f", or {rate(found) / rate(base):.2f} of the even rate"
        show(f"{name}, limit {limit}", found.seconds, found.peak_gb, note)
        return found

    every = np.ones(count, bool)
    even = measure("even", every, min(EVEN, limit), None)
    uneven = measure("uneven", every, limit, even)
    # Those that ended by themselves are the same under a higher limit, up to rounding.
    ended = (uneven.result < limit) & (np.arange(count) % 2 == 0)
    for most in (limit, 10 * limit):
        measure("ended", ended, most, even)


def rate(measured: Measured) -> float:
    return measured.result.sum() / measured.seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=RANDOM_8B if GPU else SMALL[1])
    parser.add_argument("--prompts", type=int, default=8192 if GPU else 512)
    given = parser.parse_args()
    compare(given.model, given.prompts)
