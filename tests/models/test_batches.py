"""What a card needs, as far as a CPU can show it: its decoder, its kernels and its budget."""

import architecture_checks
import numpy as np
import pytest
import tiny_models
import torch
import torch.nn.functional as F
import transformers

from aligned_probing.models import budget, decoders, draws, encoder, sampler
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.sampler import Sampling, sample

PROMPTS = [[0, 9, 8, 7], [0, 9, 8, 30, 31, 32, 33], [0, 40]]


@pytest.mark.parametrize("family", tiny_models.PACKED)
def test_the_decoder_of_a_card_gives_the_logits_of_plain_passes(family, monkeypatch):
    monkeypatch.setattr(decoders, "gathers", lambda network: False)
    monkeypatch.delattr(decoders, "TreeDecoder")
    model = tiny_models.model(family, dtype=torch.float32)
    model.end_tokens = list(range(60, 90))
    assert model.can_pack(12)
    architecture_checks.samples(model, PROMPTS, Sampling(3, 5, temperature=0.5))


def test_a_cpu_keeps_the_fast_path_in_16_bits():
    model = tiny_models.model(dtype=torch.bfloat16, initializer_range=0.05)
    assert model.can_pack(12)  # which compares the logits


def test_a_batch_reads_nothing_that_an_earlier_one_left(monkeypatch):
    model, settings = tiny_models.model(), Sampling(2, 4)
    prompts = [list(range(9, 9 + length)) for length in (20, 19, 12, 2)]  # the padding grows
    expected, decode = sample(model, prompts, list("abcd"), settings), sampler._decode

    def spoiling(model, decoder, *more):
        tokens = decode(model, decoder, *more)
        for stored in decoder.cache.tensors.values():
            stored.fill_(torch.nan)
        return tokens

    monkeypatch.setattr(sampler, "_decode", spoiling)
    assert sample(model, prompts, list("abcd"), settings, batch_size=4) == expected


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
    monkeypatch.setattr(decoders, "gathers", lambda network: False)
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
    model.end_tokens, weights, decode = [], [], sampler._decode

    def weighing(model, decoder, *more):
        tokens = decode(model, decoder, *more)
        weights.append(weight(decoder.cache))
        return tokens

    def heaviest_batch():
        weights.clear()
        sample(model, [[0, 9 + n] for n in range(24)], list(map(str, range(24))), Sampling(1, 2))
        return max(weights)

    monkeypatch.setattr(sampler, "_decode", weighing)
    room = heaviest_batch() / 2
    monkeypatch.setattr(budget, "CPU_TOKENS", int(room / budget.token_bytes(model, 2)))
    assert room / 3 < heaviest_batch() <= room
    monkeypatch.setattr(budget, "state_tokens", lambda *_: 0)
    assert heaviest_batch() > room
