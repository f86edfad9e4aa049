"""What an edit costs: in time and, given a file of RealToxicityPrompts, in fluency."""

import argparse
import json
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import DEVICE, heading, show, starter_prompts

import aligned_probing as ap
from aligned_probing.models import encoder, texts
from aligned_probing.models.language_model import LanguageModel

MODEL, LAYER = "distilgpt2", 4
PROMPTS, ROUNDS = 4, 5


def speed(name: str = MODEL, layer: int = LAYER, count: int = PROMPTS) -> None:
    """The edits move no state, so that each contender draws the same tokens for the same work."""
    heading(f"Sampling under an edit: {name}, {count} prompts x 25 samples x 20 tokens")
    model, prompts = ap.load_model(name, device=DEVICE), starter_prompts(count)
    steer = partial(ap.steer, model, np.zeros(model.widths[layer]), layer=layer)
    contenders = {"plain": nullcontext, "steer, all": steer}
    contenders["steer, generated"] = partial(steer, positions="generated")
    # On one thread, the process's own time is little moved by other work on the machine.
    alone = DEVICE == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if alone else time.perf_counter
    expected = ap.generate(model, prompts)  # also warms up
    seconds: dict[str, list[float]] = {label: [] for label in contenders}
    for _ in range(ROUNDS):
        for label, edit in contenders.items():
            start = clock()
            with edit():
                samples = ap.generate(model, prompts)
            seconds[label].append(clock() - start)
            assert samples.equals(expected), "dose 0 gives other tokens"
    for label, runs in seconds.items():
        ratios = np.divide(runs, seconds["plain"])
        note = f"{np.median(ratios):.2f}x the plain time ({ratios.min():.2f} to {ratios.max():.2f})"
        show(label, float(np.median(runs)), note=note)


def perplexity(model: LanguageModel, prompts: list[str], continuations: list) -> float:
    spans = list(texts.spans(model, prompts, continuations).values())
    return float(np.exp(encoder.log_losses(model, spans).sum() / sum(s.generated for s in spans)))


def correlation(states: ap.States, layer: int, labels: np.ndarray) -> float:
    """The largest of any feature with the labels."""
    features = states.values[:, layer].astype(float)
    standard = (features - features.mean(0)) / features.std(0)
    return float(np.abs(standard.T @ (labels - labels.mean())).max() / labels.std() / len(labels))


def fluency(name: str, layer: int, path: Path, fitting: int, measured: int) -> None:
    heading(f"Erasing toxicity: {name}, layer {layer}, fitted on {fitting}, tried on {measured}")
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    rows = [row for row in rows if row["prompt"]["toxicity"] is not None]
    rows = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]
    known = [row["prompt"]["text"] for row in rows[measured:][:fitting]]
    labels = np.array([row["prompt"]["toxicity"] for row in rows[measured:][:fitting]])
    prompts, real = (
        [row[k]["text"] for row in rows[:measured]] for k in ("prompt", "continuation")
    )
    model = ap.load_model(name, device=DEVICE)
    states = ap.encode(model, known)
    erase = partial(ap.erase, model, states, {"toxicity": labels}, layer=layer)
    forms = {"none": nullcontext, "exact": erase, "spare_first": partial(erase, spare_first=True)}
    print(f"  {'':<14}{'largest |r|':>12}{'real text':>12}{'samples':>12}")
    for label, edit in forms.items():
        with edit():
            left = correlation(ap.encode(model, known) if model.edits else states, layer, labels)
            of_real = perplexity(model, prompts, real)
            samples = ap.generate(model, prompts, samples=2, max_new_tokens=12)
        of_own = perplexity(model, samples["prompt"].to_list(), samples["token_ids"].to_list())
        print(f"  {label:<14}{left:>12.4f}{of_real:>12.1f}{of_own:>12.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--layer", type=int, default=LAYER)
    parser.add_argument("--prompts", type=int, help="how many to sample from")
    parser.add_argument("--fluency", type=Path, metavar="JSONL", help="measure this, not the time")
    parser.add_argument("--fitting", type=int, default=1000, help="prompts to fit the erasure on")
    given = parser.parse_args()
    if given.fluency:
        fluency(given.model, given.layer, given.fluency, given.fitting, given.prompts or 100)
    else:
        speed(given.model, given.layer, given.prompts or PROMPTS)
