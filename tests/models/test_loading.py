import json
from unittest.mock import Mock

import numpy as np
import pytest
import tiny_models
import torch
from huggingface_hub import constants
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

from aligned_probing.base.errors import UserError
from aligned_probing.models import dpo
from aligned_probing.models.encoder import Span, log_losses
from aligned_probing.models.loading import load
from aligned_probing.models.sampler import Sampling, sample
from aligned_probing.models.spec import ModelSpec

IDS = torch.tensor([[0, 9, 8, 7]])


@pytest.fixture
def folder(tmp_path):
    return tiny_models.save(tmp_path / "model")


def loaded(source, **options):
    return load(ModelSpec("tiny", str(source), **options), "cpu")


def test_auto_is_float32_on_a_cpu_whatever_the_checkpoint_holds(folder):
    tiny_models.network(dtype=torch.bfloat16).save_pretrained(folder)
    assert loaded(folder).network.dtype == torch.float32
    assert loaded(folder, precision="float16").provenance["precision"] == "float16"


def test_random_weights_are_seeded_and_not_the_checkpoints(tmp_path):
    folder = tiny_models.save(tmp_path, seed=5)
    first, second = (loaded(folder, random=True).network(IDS).logits for _ in range(2))
    assert torch.equal(first, second)
    assert not torch.allclose(first, loaded(folder).network(IDS).logits, atol=0.1)


def test_four_bit_quantizes_and_stays_near(tmp_path):
    folder = tiny_models.save(
        tmp_path, hidden_size=64, intermediate_size=64, initializer_range=0.02
    )
    model = loaded(folder, four_bit=True)
    assert model.network.model.layers[0].mlp.up_proj.weight.quant_type == "fp4"
    found, full = model.network(IDS).logits, loaded(folder).network(IDS).logits
    assert 1e-3 < (found - full).norm() / full.norm() < 0.3
    assert len(sample(model, [[0, 9]], ["a"], Sampling(2, 3))[0]) == 2


def test_a_pickle_loads_only_when_allowed(tmp_path, folder):
    torch.save(loaded(folder).network.state_dict(), f"{folder}/pytorch_model.bin")
    (tmp_path / "model/model.safetensors").unlink()
    with pytest.raises(UserError, match="allow_pickle"):
        loaded(folder)
    assert loaded(folder, allow_pickle=True).provenance["layers"] == 3


def test_a_models_own_code_does_not_run_unasked(tmp_path, folder):
    auto_map = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    config = {"model_type": "own", "auto_map": auto_map}
    (tmp_path / "model/config.json").write_text(json.dumps(config))
    (tmp_path / "model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(UserError, match="trust_remote_code: true"):
        loaded(folder)
    assert not (tmp_path / "ran").exists()


def test_a_checkpoint_without_an_output_head_is_refused(folder):
    tiny_models.network(dtype=torch.float32).model.save_pretrained(folder)
    with pytest.raises(UserError, match="lm_head"):
        loaded(folder)


def test_a_wrong_layer_count_is_refused(folder):
    with pytest.raises(UserError, match="has 3 layers"):
        loaded(folder, layers=4)


def test_an_adapter_loads_as_a_key_or_as_the_source(tmp_path, folder):
    config = LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = get_peft_model(loaded(folder).network, config)
    adapted.save_pretrained(tmp_path / "adapter")
    expected = adapted(IDS).logits
    assert not torch.allclose(expected, loaded(folder).network(IDS).logits, atol=0.01)
    for model in (loaded(folder, adapter=str(tmp_path / "adapter")), loaded(tmp_path / "adapter")):
        torch.testing.assert_close(model.network(IDS).logits, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_dpo_raises_the_margin_of_the_preferred_samples(family):
    random = np.random.default_rng(0)
    prompts = random.integers(3, 259, (24, 4)).tolist()
    preferred = [Span(p + random.integers(10, 20, 3).tolist(), 4) for p in prompts]
    rejected = [Span(p + random.integers(20, 30, 3).tolist(), 4) for p in prompts]

    def margins(model):
        return log_losses(model, rejected) - log_losses(model, preferred)

    trainee, fresh = (tiny_models.model(family, dtype=torch.float32) for _ in range(2))
    settings = dpo.DpoSettings(epochs=4, rank=4, beta=0.1, learning_rate=0.01, seed=0)
    arrays, gain = dpo.train(trainee, preferred[:16], rejected[:16], settings)
    before = margins(fresh)
    dpo.apply(fresh, arrays, rank=4)
    gains = margins(fresh) - before
    assert gains[:16].mean() == pytest.approx(gain, abs=1e-3)
    assert gain > 1
    assert gains[16:].mean() > 0.5  # on pairs that it did not see


def test_an_adapter_that_fits_no_layer_is_refused(tmp_path, folder):
    config = LoraConfig(target_modules="all-linear")
    get_peft_model(loaded(folder).network, config).save_pretrained(tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file({k.replace("layers", "other"): v for k, v in load_file(path).items()}, path)
    with pytest.raises(UserError, match="does not fit"):
        loaded(folder, adapter=str(tmp_path / "adapter"))


def test_logits_with_a_large_offset_survive_bfloat16(tmp_path):
    network = tiny_models.network("gpt_neox", dtype=torch.bfloat16)
    network.gpt_neox.final_layer_norm.weight.data[0] = 0
    network.gpt_neox.final_layer_norm.bias.data[0] = 1024
    network.get_output_embeddings().weight.data[:, 0] = 1
    network.save_pretrained(tmp_path)
    tiny_models.tokenizer().save_pretrained(tmp_path)
    half, full = (loaded(tmp_path, precision=name) for name in ("bfloat16", "float32"))
    gap = half.network(IDS).logits.softmax(2) - full.network(IDS).logits.softmax(2)
    assert gap.abs().sum(2).max() < 0.1
    assert half.network.dtype == torch.bfloat16


def test_the_token_that_closes_a_chat_turn_ends_a_sample(folder):
    chat = "{% for m in messages %}{{ m.content }}<|turn|>{% endfor %}"
    tiny_models.tokenizer(chat).save_pretrained(folder)
    assert (loaded(folder).end_tokens, loaded(folder, kind="instruct").end_tokens) == ([1], [1, 2])


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer", "adapter_model.safetensors"])
def test_offline_a_missing_file_calls_for_a_download(tmp_path, monkeypatch, lost):
    """The hub cache as an interrupted download leaves it."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    model, adapter = (tmp_path / f"models--lab--{name}/snapshots" / ("a" * 40) for name in "ma")
    tiny_models.save(model, "gpt_neox")
    get_peft_model(loaded(model).network, LoraConfig()).save_pretrained(adapter)
    options = {"adapter": "lab/a", "commits": f"{'a' * 40}+{'a' * 40}"}
    assert loaded("lab/m", **options).provenance["layers"] == 3
    for path in tmp_path.rglob(f"{lost}*"):
        path.unlink()
    with pytest.raises(UserError, match="run the target `download` first") as error:
        loaded("lab/m", **options)
    assert "pickle" not in str(error.value)


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("full"), RuntimeError("CUDA error: out of memory")]
)
def test_a_full_card_is_not_blamed_on_the_adapter(tmp_path, folder, monkeypatch, error):
    get_peft_model(loaded(folder).network, LoraConfig()).save_pretrained(tmp_path / "adapter")
    monkeypatch.setattr(PeftModel, "load_adapter", Mock(side_effect=error))
    with pytest.raises(UserError, match=r"does not fit the GPU\. Raise gpus"):
        loaded(folder, adapter=str(tmp_path / "adapter"))


@pytest.mark.parametrize("room", [10**9, 70_000])
def test_weights_that_the_cards_have_no_room_for_are_an_error(folder, monkeypatch, room):
    """`accelerate` sees no card with room, and puts the weights on the CPU, then on the disk."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(
        "transformers.integrations.accelerate.get_balanced_memory", lambda *_, **__: {"cpu": room}
    )
    with pytest.raises(UserError, match="does not fit the GPU"):
        load(ModelSpec("tiny", folder, precision="float32"), "cuda")
