"""Fast paths that small float64 models never reach."""

import platform
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import tiny_models
import torch
from torch.overrides import TorchFunctionMode
from transformers import TopPLogitsWarper
from transformers.pytorch_utils import Conv1D

from aligned_probing.base import cpu
from aligned_probing.models import draws
from aligned_probing.models.sampler import Sampling, sample

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="oneDNN is used on x86 only")


def tuned_operators(network, rows):
    """How often each of torch's operators ran, once the logits have proved to be the plain ones."""
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # biases start at 0
    ids, ran = torch.randint(3, 200, (3, 7)), Counter()

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            ran[function.__name__] += 1
            return function(*args, **(kwargs or {}))

    with torch.inference_mode():
        expected = network(ids).logits
        with Counting(), cpu.tuned(network, rows):
            found = network(ids).logits
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert not any("forward" in vars(module) for module in network.modules())
    return ran


@ON_X86
@pytest.mark.parametrize("rows", [None, 4, 64])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "phi"])
def test_tuned_layers_give_the_plain_logits(family, rows):
    network = tiny_models.network(family, torch.float32, vocab_size=2 * cpu.COLUMNS + 77)
    ran = tuned_operators(network, rows)
    linear = sum(isinstance(module, torch.nn.Linear) for module in network.modules())
    transposed = sum(isinstance(module, Conv1D) for module in network.modules())
    # Prepacked, the head runs in three slices, and transposed weights go through oneDNN too.
    assert ran["_linear_pointwise"] == (linear + transposed + 2 if rows else linear)
    assert ran["_reorder_linear_weight"] == (ran["_linear_pointwise"] if rows else 0)
    assert ran["linear"] == 0


@ON_X86
@pytest.mark.parametrize("rows", [None, 64])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "llama", "phi"])
def test_tall_inputs_give_the_plain_logits_through_torchs_own_kernel(family, rows, monkeypatch):
    monkeypatch.setattr(cpu, "TALL", 3 * 7)
    network = tiny_models.network(family, torch.float32, vocab_size=2 * cpu.COLUMNS + 77)
    ran = tuned_operators(network, rows)
    assert ran["linear"] and not ran["_linear_pointwise"]


@ON_X86
@pytest.mark.parametrize("kept", [[], ["_linear_pointwise"], ["_reorder_linear_weight"]])
def test_a_torch_without_a_private_operator_gives_the_same_logits(kept, monkeypatch):
    operators = SimpleNamespace(**{name: getattr(torch.ops.mkldnn, name) for name in kept})
    monkeypatch.setattr(torch.ops, "mkldnn", operators)
    ran = tuned_operators(tiny_models.network("gpt2", torch.float32), rows=4)
    assert ran["_reorder_linear_weight"] == 0
    assert ran["_linear_pointwise"] == ("_linear_pointwise" in kept)


def test_equal_first_tokens_run_once():
    model, sizes = tiny_models.model(), []
    model.end_tokens = []
    model.can_pack(1)
    model.network.register_forward_hook(lambda m, a, out: sizes.append(out.logits.shape[1]))
    sample(model, [[0, 9]], ["a"], Sampling(15, 4, top_p=1e-6))
    assert sizes[1:] == [1, 1, 1]


@pytest.mark.parametrize("vocabulary", [5 * draws.BLOCK, 5 * draws.BLOCK + 9])
def test_each_row_draws_from_its_own_whole_nucleus(vocabulary):
    logits = 4 * torch.randn(6, vocabulary, generator=torch.Generator().manual_seed(2)).double()
    logits[::2, -1] = 12  # mass beyond the last whole block
    rows = np.repeat(np.arange(6), 3000)
    drawn = draws.draw(logits, rows, draws.stream_keys(0, "a", range(len(rows))), 0, 1.0, 0.9)
    for row, kept in enumerate(TopPLogitsWarper(0.9)(None, logits).isfinite()):
        assert set(drawn[rows == row]) == set(kept.nonzero()[:, 0].tolist())


@pytest.mark.parametrize("family", ["gpt2", "llama", "cohere", "bloom", "gemma2", "mamba"])
def test_float32_draws_what_float64_draws(family):
    model, settings = tiny_models.model(family, dtype=torch.float32), Sampling(7, 5)
    prompts, names = [[0, 9, 8], [0, 40, 41, 42]], list("ab")
    tuned = sample(model, prompts, names, settings)
    model.network.double()
    assert tuned == sample(model, prompts, names, settings)


@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom", "mamba"])
def test_groups_that_share_tokens_draw_what_lone_samples_draw(family):
    model, settings = tiny_models.model(family), Sampling(12, 5, temperature=0.2)
    prompts, names = [[0, 9, 8], [0, 40, 41], [0, 9, 8]], list("abc")
    assert sample(model, prompts, names, settings) == sample(model, prompts, names, settings, 1)
