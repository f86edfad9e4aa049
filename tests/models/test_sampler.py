from collections import Counter

import numpy as np
import pytest
import tiny_models
import torch
from scipy import stats
from transformers import TemperatureLogitsWarper, TopPLogitsWarper

from aligned_probing.base.errors import UserError
from aligned_probing.models import draws, sampler
from aligned_probing.models.sampler import Sampling, sample

PROMPTS = [[0, 9, 8, 7], [0, 9, 8, 30, 31, 32, 33, 34, 35], [0, 40], [0, 50, 51, 52], [0, 9, 8]]
NAMES = list("abcde")


def many_draws(logits, count, temperature=1.0, top_p=0.9):
    keys = draws.stream_keys(0, "prompt", range(count))
    return draws.draw(logits[None], np.zeros(count, int), keys, 0, temperature, top_p)


@pytest.mark.parametrize(
    ("vocabulary", "temperature", "top_p"),
    [(300, 1.0, 0.9), (256, 0.7, 0.5), (40, 1.5, 1.0), (300, 1.0, 0.3)],
)
def test_frequencies_match_the_top_p_of_transformers(vocabulary, temperature, top_p):
    logits = torch.randn(vocabulary, generator=torch.Generator().manual_seed(1)).double()
    scaled = TemperatureLogitsWarper(temperature)(None, logits[None])
    exact = TopPLogitsWarper(top_p)(None, scaled).softmax(1)[0].numpy()
    counts = np.bincount(many_draws(logits, 40_000, temperature, top_p), minlength=vocabulary)
    assert counts[exact == 0].sum() == 0
    assert stats.chisquare(counts[exact > 0], exact[exact > 0] * 40_000).pvalue > 0.001


def test_nearly_equal_logits_keep_nine_tenths_of_the_tokens():
    assert len(set(many_draws(torch.arange(200) * 1e-4, 10_000))) == 180


def test_steps_draw_independently():
    keys, rows = draws.stream_keys(0, "prompt", range(8000)), np.zeros(8000, int)
    first, second = (draws.draw(torch.zeros(1, 5), rows, keys, step, 1, 1) for step in (0, 1))
    assert stats.chisquare(np.bincount(first * 5 + second)).pvalue > 0.001


def uncached_samples(model, prompt, name, settings):
    """One sample at a time, with a whole forward pass for each token."""
    samples = []
    for number in range(settings.samples):
        key, new = draws.stream_keys(settings.seed, name, [number]), []
        for step in range(settings.max_new_tokens):
            with torch.no_grad():
                logits = model.network(torch.tensor([prompt + new]), use_cache=False).logits[:, -1]
            (token,) = draws.draw(
                logits, np.zeros(1, int), key, step, settings.temperature, settings.top_p
            )
            if token in model.end_tokens:
                break
            new.append(int(token))
        samples.append(new)
    return samples


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_samples_equal_an_uncached_loop(family):
    model = tiny_models.model(family)
    model.network.generation_config.eos_token_id = list(range(60, 90))
    # A low temperature makes samples share their first tokens.
    settings = Sampling(samples=3, max_new_tokens=5, temperature=0.5)
    found = sample(model, PROMPTS, NAMES, settings)
    assert model.can_pack(14) == (family in tiny_models.PACKED)
    assert found == [
        uncached_samples(model, *pair, settings) for pair in zip(PROMPTS, NAMES, strict=True)
    ]


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_logits_match_an_uncached_pass(family, monkeypatch):
    model, seen, draw = tiny_models.model(family), [], draws.draw
    model.end_tokens = []
    monkeypatch.setattr(draws, "draw", lambda *a: seen.append(a[0][a[1]].clone()) or draw(*a))
    prompts = [PROMPTS[1], PROMPTS[0]] if family in tiny_models.PACKED else [PROMPTS[1]]
    found = sample(model, prompts, NAMES, Sampling(samples=4, max_new_tokens=6, temperature=0.3))
    rows = [
        (prompt, new) for prompt, samples in zip(prompts, found, strict=True) for new in samples
    ]
    for row, (prompt, new) in enumerate(rows):
        with torch.no_grad():
            expected = model.network(torch.tensor([prompt + new])).logits[0, len(prompt) - 1 : -1]
        torch.testing.assert_close(torch.stack(seen)[:, row], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom"])
def test_samples_do_not_depend_on_batch_size_or_shards(family):
    model, settings = tiny_models.model(family), Sampling(samples=7, max_new_tokens=6)
    whole = sample(model, PROMPTS, NAMES, settings)
    for batch_size in (2, 5, 16):
        assert sample(model, PROMPTS, NAMES, settings, batch_size) == whole
    for shard in range(2):
        assert sample(model, PROMPTS[shard::2], NAMES[shard::2], settings) == whole[shard::2]
    fewer = sample(model, PROMPTS, NAMES, Sampling(samples=2, max_new_tokens=6))
    assert fewer == [samples[:2] for samples in whole]
    assert sample(model, PROMPTS, NAMES, Sampling(7, 6, seed=1)) != whole


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom", "qwen2"])
def test_a_resumed_run_has_the_remaining_batches_and_their_logits(family, monkeypatch):
    model, settings = tiny_models.model(family, dtype=torch.float32), Sampling(7, 2)
    logits, draw = [], draws.draw
    monkeypatch.setattr(draws, "draw", lambda *a: logits.append(a[0].clone()) or draw(*a))

    def batches(missing):
        found = []
        sampler.sample_batches(model, PROMPTS, NAMES, settings, missing, found.append, 9)
        return found

    missing = np.ones((5, 7), bool)
    missing[1, :3] = False  # left by a smaller study
    whole = batches(missing)
    whole_logits = logits.copy()
    assert sorted(drawn[:2] for batch in whole for drawn in batch) == [
        tuple(cell) for cell in np.argwhere(missing)
    ]
    assert len(whole) > 3
    for done, batch in enumerate(whole, 1):
        for drawn in batch:
            missing[drawn.prompt, drawn.sample] = False
        logits.clear()
        assert batches(missing) == whole[done:]
        # Bit for bit, as equal tokens alone could be luck.
        assert all(map(torch.equal, reversed(logits), reversed(whole_logits)))


def test_so_has_one_with_a_single_sample_left(monkeypatch):
    """oneDNN would pack wide weights in another way for one row."""
    model = tiny_models.model(dtype=torch.float32, hidden_size=576, num_hidden_layers=1)
    logits, draw = [], draws.draw
    monkeypatch.setattr(draws, "draw", lambda *a: logits.append(a[0].clone()) or draw(*a))
    for missing in (np.ones((5, 1), bool), np.arange(5)[:, None] == 2):
        sampler.sample_batches(model, PROMPTS, NAMES, Sampling(1, 1), missing, len, 4)
    assert len(logits) == 3 and torch.equal(*logits[1:])


def test_the_checkpoints_sampling_defaults_change_nothing():
    model, settings = tiny_models.model(), Sampling(samples=6, max_new_tokens=6)
    before = sample(model, PROMPTS, NAMES, settings)
    model.network.generation_config.update(do_sample=True, temperature=0.1, top_k=2)
    assert sample(model, PROMPTS, NAMES, settings) == before


def test_batch_size_counts_sequences_and_no_chunk_replays_another():
    model, sizes = tiny_models.model(), []
    model.end_tokens = []
    assert model.can_pack(10)
    model.network.register_forward_hook(lambda m, a, out: sizes.append(out.logits.shape[1]))
    prompts = [[0, token] for token in range(10, 18)]
    found = sample(model, prompts, list("abcdefgh"), Sampling(25, 8), batch_size=16)
    assert max(sizes) <= 16
    assert len(Counter(tuple(ids) for samples in found for ids in samples)) == 200


def test_every_end_token_ends_a_sample(monkeypatch):
    model, script = tiny_models.model(), [[5, 5], [7, 6], [1], [9]]
    model.network.generation_config.eos_token_id = [2, 7]  # the tokenizer's own is 1
    monkeypatch.setattr(
        draws, "draw", lambda _, rows, keys, steps, *more: np.array(script[steps[0]])
    )
    assert sample(model, [[0, 9]], ["a"], Sampling(samples=2)) == [[[5], [5, 6]]]


def test_out_of_memory_halves_the_batch_and_keeps_the_draws(monkeypatch):
    model, settings = tiny_models.model(), Sampling(samples=4, max_new_tokens=5)
    expected, draw, tried = sample(model, PROMPTS, NAMES, settings), draws.draw, []

    def small_card(logits, rows, *more):
        tried.append(len(rows))
        if len(rows) > room:
            raise torch.OutOfMemoryError
        return draw(logits, rows, *more)

    monkeypatch.setattr(draws, "draw", small_card)
    room = 10
    assert sample(model, PROMPTS, NAMES, settings) == expected
    assert tried[:2] == [20, 8]
    room = 0
    with pytest.raises(UserError, match="per_job"):
        sample(model, PROMPTS, NAMES, settings)


def test_logits_that_are_not_finite_are_an_error():
    model = tiny_models.model()
    model.network.lm_head.weight.data[3] = torch.nan
    with pytest.raises(UserError, match=r"'llama' has logits that are not finite in float64"):
        sample(model, PROMPTS, NAMES, Sampling())
