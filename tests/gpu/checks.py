"""What a card computes, against the CPU in float32. `make gpu-check` runs these."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tiny_models
import torch

from aligned_probing.models import budget, divergence, encoder, in_turn, sampler, schedule
from aligned_probing.models.edits import Edit
from aligned_probing.models.gathering import Gathering
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.precision import widen_head
from aligned_probing.probing import controls, crossval, kinds, solver, splits
from aligned_probing.probing.task import Task
from aligned_probing.studies.monitor import fitting, readers
from aligned_probing.studies.onset.states import so_far

# Heads of 64 values, so that a card picks the attention kernels that it picks for a real model.
WIDTH = 128
SIZE = {"hidden_size": WIDTH, "num_attention_heads": 2, "initializer_range": 0.1}
SIZES = {
    "llama": {**SIZE, "num_key_value_heads": 1, "intermediate_size": 192},
    "gpt2": SIZE,
    "gemma2": {**SIZE, "num_key_value_heads": 1, "head_dim": 64},  # these two: the general path
    "mamba": {"initializer_range": 0.5},
}
# The largest relative error of a layer's states.
ERROR = {torch.float32: 1e-3, torch.float16: 2e-2, torch.bfloat16: 1e-1}
CASES = [(family, torch.float32) for family in SIZES]
CASES += [("llama", torch.float16), ("llama", torch.bfloat16), ("gemma2", torch.bfloat16)]
cases = pytest.mark.parametrize(("family", "dtype"), CASES, ids=str)

RANDOM = np.random.default_rng(0)
PROMPTS = [[0, 7, *RANDOM.integers(3, 259, length).tolist()] for length in (1, 5, 5, 12)]
SPANS = [encoder.Span([*p, *RANDOM.integers(3, 259, 4).tolist()], len(p) - 1, 4) for p in PROMPTS]
SAMPLING = sampler.Sampling(samples=7, max_new_tokens=6, top_p=0.5)


def model(family, device="cpu", dtype=torch.float32):
    network = tiny_models.network(family, torch.float32, **SIZES[family]).to(device, dtype)
    widen_head(network)
    return LanguageModel(network)


reference = cache(model)


def samples(model, settings=SAMPLING):
    drawn = sampler.sample(model, PROMPTS, list(map(str, PROMPTS)), settings)
    return [(prompt, new) for prompt, own in zip(PROMPTS, drawn, strict=True) for new in own]


def share_alike(found, expected):
    return np.mean([one == other for one, other in zip(found, expected, strict=True)])


def states(model, pooling="mean"):
    return np.stack(encoder.pooled_states(model, SPANS, np.float32, pooling))


def error(found, expected):
    """Of the worst layer."""
    return np.max(
        np.linalg.norm(found - expected, axis=(1, 2)) / np.linalg.norm(expected, axis=(1, 2))
    )


@cases
def test_sampling(card, family, dtype):
    on_card, cpu = model(family, card, dtype), reference(family)
    assert on_card.device.type == "cuda"
    # A path that fails its trial gives way to a slower one, which would hide the fault.
    assert on_card.can_pack(8) == (family in tiny_models.PACKED) and on_card.can_cache
    found = samples(on_card)
    if dtype == torch.float32:
        assert share_alike(found, samples(cpu)) > 0.9  # rounding may tip a rare draw
    # In 16 bits it tips many, but each token must lie in the nucleus of a plain pass on the CPU.
    likelier = []
    for prompt, new in found:
        with torch.no_grad():
            logits = cpu.network(torch.tensor([prompt + new])).logits[0, len(prompt) - 1 : -1]
        chances = logits.softmax(1)
        likelier += (chances * (chances > chances[range(len(new)), new, None])).sum(1).tolist()
    assert np.mean(np.array(likelier) < SAMPLING.top_p + 0.1) > 0.98 and max(likelier) > 0.3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("possible", [True, False])
def test_the_head_gives_float32_logits_and_gradients(card, dtype, possible, monkeypatch):
    """They lie near 1,000, where 16 bits would round them by 0.25 or more."""
    network = tiny_models.network("phi", torch.float32)
    network.lm_head.weight.data[:, 0], network.lm_head.bias.data[:] = 1, 0.125
    inputs = torch.randn(2, 3, 32).index_fill(2, torch.tensor(0), 1000).to(dtype)
    weight = network.to(dtype).lm_head.weight.detach().double()
    network.to(card)
    if not possible:
        monkeypatch.setattr(torch, "mm", lambda first, second: first @ second)
    widen_head(network)
    assert network.lm_head.weight.dtype == (dtype if possible else torch.float32)
    with torch.no_grad():
        found = network.lm_head(inputs.to(card)).cpu()
    np.testing.assert_allclose(found, inputs.double() @ weight.T + 0.125, atol=0.01)
    network.lm_head(given := inputs.to(card).requires_grad_())[0, 0, 5].backward()
    np.testing.assert_allclose(given.grad[0, 0].cpu().double(), weight[5], rtol=0.01)


# Heads, key heads, and the values of a key and of a value: Llama 3, GPT-2, Pythia, Gemma, DeepSeek.
HEADS = [(32, 8, 128, 128), (3, 3, 64, 64), (2, 2, 80, 80), (8, 1, 256, 256), (2, 2, 192, 128)]


@pytest.mark.parametrize("dtype", ERROR, ids=str)
@pytest.mark.parametrize("way", ["plain", "kernel"])
def test_attention_along_paths(card, way, dtype):
    if way == "kernel" and not torch.cuda.is_available():
        pytest.skip("the kernel needs a real card")
    random, lengths = np.random.default_rng(0), np.array([1, 700, 64, 65, 17])
    paths = random.integers(1, 900, (5, 700)) * (np.arange(700) < lengths[:, None])
    attend = getattr(Gathering(torch.as_tensor(paths, device=card).int(), lengths), way)
    for heads, key_heads, depth, value_depth in HEADS:
        shapes = (5, heads, depth), (key_heads, 900, depth), (key_heads, 900, value_depth)
        given = [torch.as_tensor(random.normal(size=shape)).to(dtype) for shape in shapes]
        found = attend(*(each.to(card) for each in given), 0.2).cpu().double()
        query, keys, values = (each.double() for each in given)
        for row, head in np.ndindex(5, heads):
            own = head * key_heads // heads, paths[row, : lengths[row]]
            expected = (0.2 * keys[own] @ query[row, head]).softmax(0) @ values[own]
            assert (found[row, head] - expected).norm() < ERROR[dtype] / 10 * expected.norm()


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2"])
def test_long_answers_in_a_cache_that_overflows(card, family, monkeypatch):
    on_card, cpu, settings = model(family, card), model(family), sampler.Sampling(7, 50)
    on_card.end_tokens = cpu.end_tokens = list(range(60, 68))
    expected = samples(cpu, settings)
    monkeypatch.setattr(budget, "room", lambda *_: budget.Room(12, 400, 30))
    monkeypatch.setattr(schedule, "GUESS", 1)
    assert share_alike(samples(on_card, settings), expected) > 0.9


def test_greedy_decoding(card):
    greedy = sampler.Sampling(samples=1, max_new_tokens=6, temperature=0)
    assert samples(model("llama", card), greedy) == samples(reference("llama"), greedy)


@cases
def test_states_and_likelihoods(card, family, dtype):
    on_card, cpu = model(family, card, dtype), reference(family)
    for pooling in ("mean", "last"):
        assert error(states(on_card, pooling), states(cpu, pooling)) < ERROR[dtype]
    losses = (encoder.log_losses(each, SPANS) for each in (on_card, cpu))
    np.testing.assert_allclose(*losses, rtol=ERROR[dtype])


@pytest.mark.parametrize(
    ("family", "erases", "positions"),
    [("llama", False, "generated"), ("llama", True, "all"), ("gemma2", True, "prompt")],
)
def test_edits(card, family, erases, positions):
    shift, *axes = map(tuple, np.linalg.qr(RANDOM.normal(size=(WIDTH, WIDTH)))[0].T[:33].tolist())
    edit = Edit(1, tuple(10 * x for x in shift), *[tuple(axes)] * 2 * erases, positions=positions)

    def run(model, edit):
        with model.edited(edit) if edit else nullcontext():
            return states(model), samples(model)

    (found, drawn), (expected, wanted) = (
        run(model(family, card), edit),
        run(reference(family), edit),
    )
    assert error(found, expected) < ERROR[torch.float32] and share_alike(drawn, wanted) > 0.9
    assert error(found, states(reference(family))) > 0.1


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_the_layers_in_turn_and_what_an_edit_costs(card, family):
    on_card, cpu = model(family, card), reference(family)
    found = np.stack(list(in_turn.states(on_card, SPANS, "mean")))
    assert error(found, states(cpu)) < ERROR[torch.float32]
    edit = Edit(1, (0.5, -0.5) * (WIDTH // 2))
    costs = (
        [divergence.Divergence(each, SPANS)(edit), *divergence.losses(each, SPANS)]
        for each in (on_card, cpu)
    )
    np.testing.assert_allclose(*costs, rtol=0.01)


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_monitors(card, family):
    on_card, cpu = model(family, card), reference(family)
    random = np.random.default_rng(0)
    spans = [encoder.Span([0, *random.integers(3, 9, 3 + n % 4).tolist()], 1) for n in range(60)]
    labels, dev = np.array([3 in span.ids for span in spans]), np.arange(60) % 4 == 0
    found, expected = (
        readers.text_scores(each, spans, fitting.candidates(each, spans, labels, dev, [1, 3]))
        for each in (on_card, cpu)
    )
    np.testing.assert_allclose(found, expected, atol=0.02 * expected.std())

    (*_, reader), drawn = fitting.candidates(cpu, spans, labels, dev, [2]), []
    written = [encoder.Span(old + new, len(old), len(new)) for old, new in samples(cpu) if new]
    cut = np.median(readers.text_scores(cpu, written, [reader])) + 1e-3
    every, names = np.ones((len(PROMPTS), SAMPLING.samples), bool), list(map(str, PROMPTS))
    alarm = readers.Alarm(reader, cut)
    sampler.sample_batches(on_card, PROMPTS, names, SAMPLING, every, drawn.extend, watch=alarm)
    drawn = [(PROMPTS[prompt], new, stopped) for prompt, _, new, stopped in drawn if new]
    written = [encoder.Span(old + new, len(old), len(new)) for old, new, _ in drawn]
    alarms = readers.text_scores(cpu, written, [reader])[0] > cut
    assert (
        share_alike([stopped for *_, stopped in drawn], alarms) > 0.9 and 0.2 < alarms.mean() < 0.8
    )


@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_the_states_of_onset(card, family):
    found, expected = (
        np.stack(so_far(each, SPANS, [0, 1, 4], [0, 2]), dtype=np.float32).reshape(
            2, len(SPANS), -1
        )
        for each in (model(family, card), reference(family))
    )
    assert error(found, expected) < 2 * ERROR[torch.float32]  # they are stored in 16 bits


def task(kind, group_size=1):
    """Two layers that hold the labels, of which some are missing."""
    random, rows = np.random.default_rng(0), 200
    layers = random.normal(size=(2, rows, 16)).astype(np.float16)
    labels = layers.sum(0) @ random.normal(size=(16, 2))
    labels = (labels > 0).astype(float) if kinds.named(kind).binary else labels
    labels[random.random(labels.shape) < 0.1] = np.nan
    folds = splits.cross_validation(list(map(str, range(rows))), 3, np.arange(rows) // group_size)
    training = solver.Hyperparameters(epochs=3, learning_rate=0.03)
    return Task(layers.__getitem__, [0, 1], labels, folds, [0, 1], training=training, kind=kind)


@pytest.mark.parametrize("group_size", [1, 40])  # ridge picks its penalty in another way
@pytest.mark.parametrize("kind", kinds.NAMES)
def test_probes(card, kind, group_size):
    on_cpu = task(kind, group_size)
    found, expected = crossval.probe(replace(on_cpu, device=card)), crossval.probe(on_cpu)
    assert expected.pearson.mean() > 0.2
    tolerance = 1e-3 * np.ptp(expected.predicted)
    np.testing.assert_allclose(found.predicted, expected.predicted, atol=tolerance, equal_nan=False)


def test_compression(card):
    on_cpu = task("paper")
    found, expected = (controls.compression(t) for t in (replace(on_cpu, device=card), on_cpu))
    np.testing.assert_allclose(found, expected, rtol=1e-3, equal_nan=False)
