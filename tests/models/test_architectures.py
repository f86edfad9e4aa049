"""A part of `benchmarks/architectures.py`: one architecture for each way to go wrong."""

import json

import architecture_checks
import numpy as np
import pytest
import tiny_architectures
import tiny_models
import torch
import transformers

import aligned_probing as ap
from aligned_probing.compute import fixes
from aligned_probing.models import layers, trials
from aligned_probing.models.spec import ModelSpec

PATHS = {
    "qwen3_moe": "fast",  # its experts pick tokens by their number in the row
    "mistral3": "fast",  # inside a model that also reads images
    "gemma3n_text": "fast",  # four residual streams
    "opt:projected": "fast",
    "phi3:longrope": "fast",
    "mamba": "general",
    "falcon_mamba": "general",
    "mamba2": "general",
    "bamba": "general",  # it must be told each new token's position
    "llama4_text:wide": "general",
    "kolibri1_1": "general",  # it takes any padding to lie on the left
    "mpt": "general",
    "rwkv:rescaled": "uncached",
    "roberta": "uncached",  # two rows of its table of positions are unused
}


def loaded(name, folder):
    if name.partition(":")[0] not in transformers.CONFIG_MAPPING:
        pytest.skip("this version of transformers lacks it")
    tiny_architectures.save(name, folder)
    return ap.load_model(str(folder), kind="base", device="cpu")


@pytest.mark.parametrize("name", PATHS)
def test_an_architecture_gives_the_results_of_plain_passes(name, tmp_path):
    model = loaded(name, tmp_path)
    for check in architecture_checks.CHECKS:
        check(model)
    assert architecture_checks.path(model) == PATHS[name]
    assert model.provenance["layers"] == tiny_architectures.LAYERS


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("bert:encoder", "depend on later tokens"),
        ("gemma3_text:bidirectional", "depend on later tokens"),
        ("dory", "run more than once"),
        ("reformer", "more than one state"),
        ("blt", "several stacks"),
    ],
)
def test_an_architecture_that_would_be_wrong_is_refused(name, reason, tmp_path):
    with pytest.raises(ap.UserError, match=f"cannot be studied: .*{reason}"):
        loaded(name, tmp_path)


def test_what_was_stored_for_an_encoder_is_retired(tmp_path):
    spec, config = ModelSpec("m", str(tmp_path)), {"architectures": ["BertForMaskedLM"]}
    for is_decoder, expected in [(False, ["a model that cannot be studied"]), (True, [])]:
        (tmp_path / "config.json").write_text(json.dumps(config | {"is_decoder": is_decoder}))
        assert fixes.fixes_for("states", spec) == expected


@pytest.mark.parametrize(
    ("family", "reason"),
    [("t5", "encoder with a decoder"), ("vit", "no causal"), ("unheard_of", "newer transformers")],
)
def test_another_kind_of_model_is_not_blamed_on_the_network(family, reason, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    with pytest.raises(ap.UserError, match=reason) as error:
        ap.load_model(str(tmp_path))
    assert "network" not in str(error.value)


def test_the_checks_notice_a_packed_row_that_should_not_be(tmp_path, monkeypatch):
    model = loaded("llama4_text:wide", tmp_path)
    monkeypatch.setattr(trials, "packs", lambda *_: True)
    with pytest.raises(AssertionError, match="off by"):
        architecture_checks.large_batch(model)


def test_a_cache_that_gives_other_logits_is_not_used():
    model = tiny_models.model("bloom")

    def forget(module, args, kwargs):
        return args, {key: value for key, value in kwargs.items() if not is_cache(value)}

    def is_cache(value):
        return isinstance(value, transformers.Cache)

    model.network.register_forward_pre_hook(forget, with_kwargs=True)
    architecture_checks.samples(model)
    assert architecture_checks.path(model) == "uncached"


def test_blocks_with_other_work_between_them_are_refused():
    network = tiny_models.network()
    network.model.layers[1].register_forward_pre_hook(lambda _, args: (torch.tanh(5 * args[0]),))
    with pytest.raises(layers.Unsupported, match="hand their states on"):
        layers.find(network)


def test_a_narrower_last_layer_is_filled_with_zeros(tmp_path):
    model = loaded("opt:projected", tmp_path)
    last = model.network.model(**model.tokenizer(["abc"], return_tensors="pt")).last_hidden_state
    found = ap.encode(model, ["abc"], pooling="last").values[0, -1]
    np.testing.assert_allclose(found, [*last[0, -1].tolist(), *[0] * 32], atol=5e-3)
