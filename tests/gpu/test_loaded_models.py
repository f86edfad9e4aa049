"""The checks of `make gpu-check` that need a further package, and are skipped without it."""

import numpy as np
import pytest
import tiny_models
import torch
from gpu.checks import ERROR, SIZES, SPANS, error, model, reference, samples, share_alike, states

from aligned_probing.models import encoder, loading
from aligned_probing.models.spec import ModelSpec


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("accelerate")
    return tiny_models.save(tmp_path, **SIZES["llama"])


def test_a_model_loaded_onto_all_visible_cards(folder, card):
    loaded = loading.load(ModelSpec("tiny", folder, precision="float32"), card)
    assert all(weight.is_cuda for weight in loaded.network.parameters()) and loaded.can_pack(8)
    assert not loaded.network.use_kernels
    assert error(states(loaded), states(reference("llama"))) < ERROR[torch.float32]
    assert share_alike(samples(loaded), samples(reference("llama"))) > 0.9


def test_four_bits(folder):
    pytest.importorskip("bitsandbytes")
    device = "cuda" if torch.cuda.is_available() else "cpu"  # its kernels know no pretend card
    loaded = loading.load(ModelSpec("tiny", folder, four_bit=True), device)
    assert 0.01 < error(states(loaded), states(reference("llama"))) < 0.7
    assert any(new for _, new in samples(loaded))


def test_an_adapter_on_the_head_in_16_bits(folder, card, tmp_path_factory):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=["lm_head"], init_lora_weights=False)
    adapted = peft.get_peft_model(model("llama").network, config)
    adapted.save_pretrained(adapter := tmp_path_factory.mktemp("head"), save_embedding_layers=False)
    spec = ModelSpec("tiny", folder, adapter=str(adapter), precision="bfloat16")
    inputs = torch.randn(3, 128).bfloat16()
    with torch.no_grad():
        found = loading.load(spec, card).network.lm_head(inputs.to(card)).cpu()
        expected = adapted.get_output_embeddings()(inputs.float())
        change = expected - reference("llama").network.lm_head(inputs.float())
    assert found.dtype == torch.float32 and (found - expected).norm() < 0.05 * change.norm()


def test_an_adapter_trained_and_applied_in_16_bits(card):
    pytest.importorskip("peft")
    from aligned_probing.models import dpo

    def gain(model):
        before = encoder.log_losses(model, SPANS)
        dpo.apply(model, arrays, settings.rank)
        return np.diff((encoder.log_losses(model, SPANS) - before).reshape(2, -1).mean(1)).item()

    settings = dpo.DpoSettings(epochs=3, rank=4, beta=0.1, learning_rate=3e-3, seed=0)
    arrays, _ = dpo.train(model("llama", card, torch.bfloat16), SPANS[:2], SPANS[2:], settings)
    expected = gain(model("llama"))
    assert expected > 1
    assert gain(model("llama", card, torch.bfloat16)) == pytest.approx(expected, rel=0.15)
