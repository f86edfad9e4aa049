"""Our shorter block stands in exactly where it computes what the model's own does."""

import platform
from contextlib import contextmanager

import architecture_checks
import pytest
import tiny_models
import torch
import transformers

from aligned_probing.base import cpu
from aligned_probing.models import fused, loading
from aligned_probing.models.edits import Edit
from aligned_probing.models.language_model import LanguageModel
from aligned_probing.models.sampler import Sampling, sample
from aligned_probing.models.spec import ModelSpec

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs oneDNN")

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
# The family, what differs from the usual tiny model, and how many of the 3 blocks are like Llama's.
CASES = {
    "llama": ("llama", {}, 3),
    "biases": ("llama", {"attention_bias": True, "mlp_bias": True}, 3),
    "a large epsilon": ("llama", {"rms_norm_eps": 0.1}, 3),
    "stretched rotations": ("llama", {"rope_parameters": {"rope_theta": 1e4, **YARN}}, 3),
    "wide heads": ("mistral", {"head_dim": 16}, 3),
    "some biases": ("qwen2", {}, 3),
    "a block without positions": ("smollm3", {"no_rope_layers": [1, 0, 1]}, 2),
    "another activation": ("llama", {"hidden_act": "gelu"}, 0),
    "a scaled residual": ("granite", {"residual_multiplier": 0.99}, 0),
    "rotated neighbours": ("helium", {"head_dim": 8}, 0),
    "normed queries": ("qwen3", {"head_dim": 8}, 0),
    "a scale for far positions": ("ministral3", {"head_dim": 8}, 0),
    "other parts": ("olmo2", {}, 0),
}


def built(family="llama", **changes):
    sizes = {**tiny_models.SMALL, **tiny_models.GROUPED, **changes}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # biases start at 0, and norms at 1
    return LanguageModel(network, tiny_models.tokenizer())


@contextmanager
def standing_in(model):
    blocks = model.layers.blocks
    with (
        torch.inference_mode(),
        cpu.tuned(model.network, 8),
        fused.standing_in(model.network, blocks, 8) as found,
    ):
        yield len(found)
    assert not any("forward" in vars(module) for module in model.network.modules())


@pytest.mark.parametrize("case", CASES)
def test_only_blocks_like_llamas_are_replaced_and_the_logits_stay(case):
    family, changes, expected = CASES[case]
    model = built(family, **changes)
    with standing_in(model) as count:
        assert count == expected
    architecture_checks.samples(model)


@pytest.mark.parametrize("options", [{"four_bit": True}, {"precision": "bfloat16"}])
def test_blocks_that_are_not_in_float32_are_not_even_copied(options, tmp_path, monkeypatch):
    model = built("qwen2", hidden_size=64, intermediate_size=64)
    model.network.save_pretrained(tmp_path)
    model.tokenizer.save_pretrained(tmp_path)
    model = loading.load(ModelSpec("tiny", str(tmp_path), **options), "cpu")
    model.end_tokens = []
    (found,) = sample(model, [[0, 9]], ["a"], Sampling(1, 3, temperature=0))[0]
    with torch.no_grad():  # the 4-bit kernel for AVX-512 has no gradient
        assert found[0] == model.network(torch.tensor([[0, 9]])).logits[0, -1].argmax()
    monkeypatch.setattr(fused, "Block", lambda *_: pytest.fail("a block was copied"))
    with standing_in(model) as count:
        assert count == 0


def test_sampling_runs_no_replaced_module(monkeypatch):
    model, calls = built(), []
    model.end_tokens = []
    assert model.can_pack(9)
    mlp = type(model.layers.blocks[0].mlp)
    monkeypatch.setattr(mlp, "forward", lambda *a, own=mlp.forward: calls.append(1) or own(*a))
    sample(model, [[0, 9]], ["a"], Sampling(2, 7))
    assert len(calls) == 3  # in the trial


def test_a_clamp_that_the_trial_never_reaches_keeps_its_block():
    model = built()
    mlp = model.layers.blocks[1].mlp
    mlp.forward = lambda states, own=mlp.forward: own(states).clamp(max=1e9)
    with standing_in(model) as count:
        del mlp.forward
        assert count == 2


def test_a_hook_inside_a_block_sees_every_step():
    model, seen = built(), []
    model.end_tokens = []
    assert model.can_pack(9)
    model.layers.blocks[1].mlp.register_forward_hook(lambda *call: seen.append(call))
    sample(model, [[0, 9]], ["a"], Sampling(2, 7))
    assert len(seen) >= 7


def test_prompts_beyond_the_window_take_the_models_own_blocks():
    model = built("mistral", sliding_window=12)
    prompts = [[0, 9, 8], list(range(20, 32))]
    assert [model.can_pack(len(prompt) + 4) for prompt in prompts] == [True, False]
    architecture_checks.samples(model, prompts, Sampling(2, 4))


@pytest.mark.parametrize("layer", [0, 1, 3])
@pytest.mark.parametrize("positions", ["prompt", "generated"])
def test_an_edit_acts_as_it_does_on_the_models_own_blocks(layer, positions):
    model, task = built(), ([[0, 9, 8], [0, 40, 41, 42]], list("ab"), Sampling(4, 5))
    plain = sample(model, *task)
    with model.edited(Edit(layer, tuple(torch.randn(32).tolist()), positions=positions)):
        with standing_in(model) as count:
            assert count == 3
        edited = sample(model, *task)
        model.network.double()  # which has no shortcut
        assert plain != edited == sample(model, *task)
