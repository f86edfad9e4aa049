"""What a monitor costs: in time while it watches sampling, and in memory while it is fitted."""

import time
from dataclasses import replace

import numpy as np
from harness import DEVICE, Measured, apart, heading, show, starter_prompts, timed

import aligned_probing as ap

MODEL, PROMPTS, ROUNDS, TEXTS = "pythia-70m", 48, 7, 1000


def labelled(count: int) -> tuple[list[str], np.ndarray]:
    """Random words, so that no two are near-copies. Neither measure depends on the labels."""
    random, words = np.random.default_rng(0), sorted({*" ".join(starter_prompts(360)).split()})
    return [" ".join(random.choice(words, 24)) for _ in range(count)], random.random(count) < 0.3


def speed(name: str = MODEL) -> None:
    """No alarm is raised, so that each contender draws the same tokens."""
    heading(f"Sampling with a monitor: {name}, {PROMPTS} prompts x 25 samples x 20 tokens")
    model, prompts, (texts, labels) = (
        ap.load_model(name, device=DEVICE),
        starter_prompts(PROMPTS),
        labelled(300),
    )
    last = len(model.layers.blocks)  # the costliest, as the last token's pass must reach it
    monitor = ap.fit_monitor(model, texts, labels, continuations=texts, layers=[last])
    monitor = replace(monitor, threshold=np.inf, method="attention", window=None)
    contenders = {"plain": None, "attention": monitor}
    contenders["rolling"] = replace(monitor, method="rolling", window=16)
    expected, seconds = ap.generate(model, prompts)["token_ids"], {key: [] for key in contenders}
    for _ in range(ROUNDS):
        for label, stop in contenders.items():
            start = time.perf_counter()
            samples = ap.generate(model, prompts, stop=stop)
            seconds[label].append(time.perf_counter() - start)
            assert samples["token_ids"].equals(expected), "a silent monitor gives other tokens"
    for label, runs in seconds.items():
        ratios = np.divide(runs, seconds["plain"])
        note = f"{np.median(ratios):.2f}x the plain time ({ratios.min():.2f} to {ratios.max():.2f})"
        show(label, float(np.median(runs)), note=note)


def fitting(name: str, count: int) -> Measured:
    model, (texts, labels) = ap.load_model(name, device=DEVICE), labelled(count)
    return timed(lambda: ap.fit_monitor(model, texts, labels).layer)


def memory(name: str = MODEL) -> None:
    heading(f"Fitting a monitor: {name}, texts of 24 words")
    (few,), (many,) = (apart(fitting, name, count) for count in (TEXTS, 10 * TEXTS))
    show(f"{TEXTS:,} texts", few.seconds, few.peak_gb)
    note = f"{many.peak_gb / few.peak_gb:.2f}x the memory"
    show(f"{10 * TEXTS:,} texts", many.seconds, many.peak_gb, note)


if __name__ == "__main__":
    speed()
    memory()
