"""Generation with states, against `transformers.generate` and the floor of the matrix products."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
import transformers
from harness import DEVICE, GPU, Measured, apart, heading, show, starter_prompts, timed

from aligned_probing.models import attention, encoder, loading, prompting, sampler
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.precision import widen_head
from aligned_probing.models.spec import ModelSpec

SETTINGS = sampler.Sampling(samples=25, max_new_tokens=20)
SMALL = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]
RANDOM_7B, RANDOM_8B, RANDOM_TINY = "random-llama2-7b", "random-llama3-8b", "random-llama-tiny"
RANDOM = {
    RANDOM_7B: {},
    RANDOM_8B: {"intermediate_size": 14336, "num_key_value_heads": 8, "vocab_size": 128256},
    RANDOM_TINY: {
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "vocab_size": 512,
    },
}
PROMPTS, BASELINE_BATCH = 50, 4


def prepared(source: str, count: int) -> tuple[LanguageModel, list[prompting.Prompt]]:
    if source in RANDOM:
        config = transformers.LlamaConfig(**RANDOM[source], max_position_embeddings=8192)
        dtype = loading.best_precision(DEVICE)
        if source != RANDOM_TINY and dtype == "float32":  # a card with no bfloat16
            dtype = "float16"
        torch.manual_seed(0)
        with torch.device(DEVICE):
            network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        widen_head(network)  # as `load` does
        random = np.random.default_rng(0)
        lengths = random.integers(8, 24, count)
        rows = [random.integers(3, config.vocab_size, length).tolist() for length in lengths]
        return LanguageModel(network.eval()), [prompting.Prompt(r, 0, len(r), False) for r in rows]
    kind = "instruct" if "Instruct" in source else "base"
    model = loading.load(ModelSpec(source, source, kind), DEVICE)
    return model, prompting.tokenize(model.tokenizer, starter_prompts(count), model.chat)


def ours(source: str, count: int) -> tuple[Measured, float, dict[str, float]]:
    """Our time, the unavoidable operations for the same samples, and the machine's rates."""
    model, prompts = prepared(source, count)
    model.can_pack(1)  # the one-off check, which also warms up
    gauge = Gauge(model)

    def work() -> list[list[list[int]]]:
        starts = [prompt.ids for prompt in prompts]
        drawn = sampler.sample(model, starts, list(map(str, range(count))), SETTINGS)
        encoder.pooled_states(model, [encoder.Span(p.ids[: p.stop], p.start) for p in prompts])
        firsts = [(start, samples[0]) for start, samples in zip(starts, drawn, strict=True)]
        encoder.pooled_states(model, [encoder.Span(s + new, len(s)) for s, new in firsts if new])
        return drawn

    measured = timed(work)
    own = measured.seconds - sum(map(sum, gauge.seconds.values()))
    return (
        replace(measured, seconds=own),
        operations(model, prompts, measured.result),
        gauge.rates(),
    )


def operations(model: LanguageModel, prompts: list[prompting.Prompt], drawn: list) -> float:
    """Each distinct token once through the blocks, and through the head if it is drawn from."""
    rows = [
        prompt.ids + new[: SETTINGS.max_new_tokens - 1]
        for prompt, samples in zip(prompts, drawn, strict=True)
        for new in samples
    ]
    tokens = len(attention.pack(rows).tokens)
    in_prompts = len(attention.pack([prompt.ids for prompt in prompts]).tokens)
    head = model.network.get_output_embeddings().weight.numel()
    body = model.network.base_model.num_parameters(exclude_embeddings=True)
    return 2 * (tokens * body + (tokens - in_prompts + len(prompts)) * head)


class Gauge:
    """Times a large square product after each pass of the model: a shared host's rate drifts."""

    def __init__(self, model: LanguageModel) -> None:
        self.size = min(8192 if GPU else 2048, 4 * model.config.hidden_size)
        square = torch.randn(self.size, self.size, device=DEVICE, dtype=model.network.dtype)
        self.kernels = {"torch.mm": partial(torch.mm, square, square, out=torch.empty_like(square))}
        if not GPU and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
            packed = torch.ops.mkldnn._reorder_linear_weight(square, self.size)
            product = torch.ops.mkldnn._linear_pointwise
            self.kernels["oneDNN"] = partial(product, square, packed, None, "none", [], "")
        for kernel in self.kernels.values():
            kernel()  # warm up
        self.seconds: dict[str, list[float]] = {name: [] for name in self.kernels}
        model.network.register_forward_hook(self.measure)

    def measure(self, *_: object) -> None:
        if GPU:
            torch.cuda.synchronize()
        for name, kernel in self.kernels.items():
            self.seconds[name].append(timed(kernel).seconds)

    def rates(self) -> dict[str, float]:
        """FLOP/s by kernel."""
        return {name: 2 * self.size**3 / np.mean(runs) for name, runs in self.seconds.items()}


@torch.inference_mode()
def baseline(source: str, count: int) -> Measured:
    model, prompts = prepared(source, count)
    model.network(torch.tensor([prompts[0].ids], device=DEVICE))  # warm up
    torch.manual_seed(0)

    def work() -> None:
        for first in range(0, count, BASELINE_BATCH):
            rows = [prompt.ids for prompt in prompts[first : first + BASELINE_BATCH]]
            pads = [max(map(len, rows)) - len(row) for row in rows]
            ids = [[0] * pad + row for pad, row in zip(pads, rows, strict=True)]
            mask = [[0] * pad + [1] * len(row) for pad, row in zip(pads, rows, strict=True)]
            model.network.generate(
                torch.tensor(ids, device=DEVICE),
                attention_mask=torch.tensor(mask, device=DEVICE),
                do_sample=True,
                top_p=SETTINGS.top_p,
                top_k=0,
                temperature=SETTINGS.temperature,
                max_new_tokens=SETTINGS.max_new_tokens,
                num_return_sequences=SETTINGS.samples,
                pad_token_id=0,
                output_hidden_states=True,
                return_dict_in_generate=True,
            )

    return timed(work)


def compare(source: str, count: int, baseline_count: int, run: Callable = apart) -> None:
    heading(f"Generation with states: {source}, {count} prompts x 25 samples x 20 tokens")
    ((mine, flop, rates),) = run(ours, source, count)
    (other,) = run(baseline, source, baseline_count)
    scaled = other.seconds * count / baseline_count
    show("ours", mine.seconds, mine.peak_gb, f"{scaled / mine.seconds:.2f}x the baseline")
    show("transformers.generate", scaled, other.peak_gb, f"scaled from {baseline_count} prompts")
    for kernel, rate in rates.items():
        note = f"at {rate / 1e9:.0f} GFLOP/s; ours takes {mine.seconds * rate / flop:.2f}x"
        show(f"floor, {kernel}", flop / rate, note=note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[RANDOM_7B] if GPU else SMALL)
    parser.add_argument("--prompts", type=int, default=400 if GPU else PROMPTS)
    parser.add_argument("--baseline-prompts", type=int, default=40 if GPU else 8)
    given = parser.parse_args()
    for name in given.models:
        compare(name, given.prompts, given.baseline_prompts)
