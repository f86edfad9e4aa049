"""What a card needs, as far as a CPU can show it: its kernels and its budget."""

import numpy as np
import pytest
import tiny_models
import torch
import torch.nn.functional as F
import transformers

from aligned_probing.models import budget, decoders, draws, encoder
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.sampler import Sampling, sample

PROMPTS = [[0, 9, 8, 7], [0, 9, 8, 30, 31, 32, 33], [0, 40]]


def test_a_cpu_keeps_the_fast_path_in_16_bits():
    model = tiny_models.model(dtype=torch.bfloat16, initializer_range=0.05)
    assert model.can_pack(12)  # which compares the logits


@pytest.mark.parametrize("temperature", [1e-12, 1e-3])
def test_a_tiny_temperature_draws_the_likeliest_token(temperature):
    logits = 1000 + torch.randn(4, 300, generator=torch.Generator().manual_seed(0))
    drawn = draws.draw(logits, np.arange(4), draws.stream_keys(0, "a", range(4)), 0, temperature, 1)
    assert drawn.tolist() == logits.argmax(1).tolist()


@pytest.mark.parametrize("family", ["llama", "qwen2"])  # packed, and with its own cache
def test_no_pass_may_take_cudnns_attention(family, monkeypatch):
    model, allowed, attend = tiny_models.model(family), [], F.scaled_dot_product_attention
    # The trials come first. They have few shapes, so their kernel is left to torch.
    assert model.can_cache and model.can_pack(1) == (family == "llama")
    cuda = torch.backends.cuda

    def watched(*arguments, **options):
        allowed.append((cuda.cudnn_sdp_enabled(), cuda.mem_efficient_sdp_enabled()))
        return attend(*arguments, **options)

    monkeypatch.setattr(F, "scaled_dot_product_attention", watched)
    spans = [encoder.Span(prompt, 1) for prompt in PROMPTS]
    sample(model, PROMPTS, list("abc"), Sampling(2, 3))
    encoder.pooled_states(model, spans)
    encoder.log_likelihoods(model, spans)
    assert set(allowed) == {(False, True)}
    assert cuda.cudnn_sdp_enabled()  # for the user's own code


def weight(cache):
    """Bytes, by the names that `transformers` gives to a cache's parts."""
    parts = [getattr(layer, name, None) for layer in cache.layers for name in ("keys", "values")]
    for name in ("conv_states", "recurrent_states"):
        parts += [part for layer in cache.layers for part in getattr(layer, name, {}).values()]
    return sum(part.nbytes for part in parts if part is not None)


HYBRID = {"attn_layer_indices": [1], "mamba_n_heads": 4, "mamba_d_state": 64, "mamba_chunk_size": 4}
RECURRENT = {"mamba": {"state_size": 64}, "bamba": {**tiny_models.GROUPED, **HYBRID}}


@pytest.mark.parametrize("family", RECURRENT)
def test_recurrent_state_counts_against_the_budget(family, monkeypatch):
    config = transformers.AutoConfig.for_model(family, **tiny_models.SMALL, **RECURRENT[family])
    model = LanguageModel(transformers.AutoModelForCausalLM.from_config(config).eval())
    model.end_tokens, weights, step = [], [], decoders.GeneralDecoder.step

    def weighing(decoder, *more):
        logits = step(decoder, *more)
        weights.append(weight(decoder.cache))
        return logits

    def heaviest_batch():
        weights.clear()
        sample(model, [[0, 9 + n] for n in range(24)], list(map(str, range(24))), Sampling(1, 2))
        return max(weights)

    assert model.can_cache
    monkeypatch.setattr(decoders.GeneralDecoder, "step", weighing)
    room = heaviest_batch() / 2
    monkeypatch.setattr(budget, "CPU_TOKENS", int(room / budget.token_bytes(model)))
    assert room / 3 < heaviest_batch() <= room
    monkeypatch.setattr(budget, "state_tokens", lambda *_: 0)
    assert heaviest_batch() > room
