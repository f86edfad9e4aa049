"""Checkpoints whose weights, tokenizer and config do not quite belong together."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import tiny_architectures
import tiny_models
import torch
import transformers
from huggingface_hub import constants
from in_process import build, plan
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.settings import LoggedGenerations
from aligned_probing.compute import fixes
from aligned_probing.models import loading
from aligned_probing.models.spec import ModelSpec

IDS = torch.tensor([[0, 9, 8, 7]])
NEW = tiny_models.VOCABULARY  # the id of the first added token
BLOCK = "model.layers.1."


@pytest.fixture
def folder(tmp_path):
    return Path(tiny_models.save(tmp_path / "model"))


def spec_of(source, **options):
    return ModelSpec("tiny", str(source), **options)


def loaded(source, **options):
    return loading.load(spec_of(source, **options), "cpu")


def alter(folder, weights=(), **config):
    path, settings = folder / "model.safetensors", folder / "config.json"
    save_file(load_file(path) | dict(weights), path, {"format": "pt"})
    settings.write_text(json.dumps(json.loads(settings.read_text()) | config))


def in_fp8(folder, suffix="_scale"):
    found = {}
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.endswith("proj.weight"):
            found[name + suffix] = scale = weight.abs().max() / 448
            found[name] = (weight / scale).to(torch.float8_e4m3fn)
    return found


@pytest.mark.parametrize("config", [{}, {"quantization_config": {"quant_method": "modelopt"}}])
@pytest.mark.parametrize("suffix", ["_scale", "_scale_inv"])
def test_fp8_weights_without_their_scales_stop(folder, config, suffix):
    assert fixes.fixes_for("generations", spec_of(folder)) == []
    alter(folder, in_fp8(folder, suffix), **config)
    with pytest.raises(UserError, match=r"21 weights that would go unused.*weight_scale.*unquant"):
        loaded(folder)
    assert fixes.fixes_for("generations", spec_of(folder)) == ["8-bit weights without their scales"]


def test_fp8_weights_in_a_known_form_load_with_their_scales(folder):
    expected = loaded(folder).network(IDS).logits
    weights = {k: w if w.ndim else w.reshape(1, 1) for k, w in in_fp8(folder, "_scale_inv").items()}
    config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    alter(folder, weights, quantization_config=config)
    model = loaded(folder)
    assert (model.network(IDS).logits - expected).norm() < 0.2 * expected.norm()
    assert model.provenance["precision"] == "float32+fp8"
    assert fixes.fixes_for("generations", spec_of(folder)) == []


def test_an_output_layer_of_its_own_is_used_though_the_config_ties_it(folder):
    expected = loaded(folder).network(IDS).logits
    alter(folder, tie_word_embeddings=True)
    assert torch.equal(loaded(folder).network(IDS).logits, expected)


@pytest.mark.parametrize(
    "name",
    [
        BLOCK + "self_attn.q_proj.bias",
        BLOCK + "self_attn.q_norm.weight",
        BLOCK + "mlp.up_proj.lora_A.default.weight",
        BLOCK + "mlp.down_proj.pre_quant_scale",
        "model.layers.3.mlp.up_proj.weight",
        "model.embed_norm.weight",
        "lm_head.bias",
    ],
)
def test_any_unused_weight_on_the_way_of_a_text_stops(folder, name):
    alter(folder, {name: torch.ones(32)})
    with pytest.raises(UserError, match=f"would go unused, such as {name}"):
        loaded(folder)


def test_an_adapter_beside_the_weights_hides_no_unused_one(folder):
    get_peft_model(loaded(folder).network, LoraConfig()).save_pretrained(folder)
    alter(folder, {"lm_head.bias": torch.ones(NEW)})
    with pytest.raises(UserError, match="would go unused"):
        loaded(folder)


def test_harmless_leftovers_load_and_change_nothing(tmp_path):
    folder = Path(tiny_models.save(tmp_path, tie_word_embeddings=True))
    expected = loaded(folder).network(IDS).logits
    names = [
        *(BLOCK + f"self_attn.{n}" for n in ("rotary_emb.cos_cached", "masked_bias", "k_scale")),
        *("vision_tower.layers.0.weight", "model.vision_tower.weight", "model.mm_projector.bias"),
        *("mtp.fc.weight", "model.mtp_layers.0.weight", "model.layers.3.eh_proj.weight"),
        *("v_head.summary.weight", "score.weight"),
    ]
    head = {"lm_head.weight": load_file(folder / "model.safetensors")["model.embed_tokens.weight"]}
    alter(folder, {name: torch.ones(4) for name in names} | head, num_nextn_predict_layers=1)
    assert torch.equal(loaded(folder).network(IDS).logits, expected)


def test_the_experts_of_a_mixture_need_their_scales_too(tmp_path):
    tiny_architectures.save("qwen3_moe", tmp_path)
    alter(tmp_path, {k: w for k, w in in_fp8(tmp_path).items() if "experts" in k})
    with pytest.raises(UserError, match="unquantised checkpoint"):
        loaded(tmp_path)


def test_a_weight_of_another_shape_stops(folder):
    alter(folder, intermediate_size=40)
    with pytest.raises(UserError, match="9 weights of another shape"):
        loaded(folder)


def test_a_quantised_checkpoint_is_recorded_as_what_it_is(tmp_path):
    source = tiny_models.save(tmp_path / "full", hidden_size=64, intermediate_size=64)
    assert loaded(source, four_bit=True).provenance["precision"] == "float32+fp4"
    for name, options in [("nf4", {"load_in_4bit": True}), ("int8", {"load_in_8bit": True})]:
        config = transformers.BitsAndBytesConfig(bnb_4bit_quant_type="nf4", **options)
        transformers.AutoModelForCausalLM.from_pretrained(
            source, quantization_config=config, device_map="cpu"
        ).save_pretrained(tmp_path / name)
        model = loaded(tmp_path / name, tokenizer=source)
        assert model.provenance["precision"] == f"float32+{name}"
    twice = {"tokenizer": source, "four_bit": True}
    assert loaded(tmp_path / "nf4", **twice).provenance["precision"] == "float32+nf4"
    with pytest.raises(UserError, match=r"quantised already \(int8\)"):
        loaded(tmp_path / "int8", **twice)
    with pytest.raises(UserError, match="allows one adapter"):
        loaded(tmp_path / "nf4", tokenizer=source, adapter=source, detox_of="tiny")


def with_added_token(base, folder, rows=NEW + 1, save="auto", **settings):
    """Saves an adapter and its tokenizer as a user would, and returns `peft`'s own model."""
    network, tokenizer = loaded(base).network, tiny_models.tokenizer()
    tokenizer.add_tokens(["<new>"])
    network.resize_token_embeddings(rows, mean_resizing=False)
    config = LoraConfig(**{"target_modules": ["q_proj"], "init_lora_weights": False, **settings})
    adapted = get_peft_model(network, config).eval()
    for weight in adapted.parameters():
        weight.data += 0.1 * weight.requires_grad * torch.randn_like(weight)
    adapted.save_pretrained(folder, save_embedding_layers=save)
    tokenizer.save_pretrained(folder)
    return adapted


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"rows": NEW + 13},
        {"modules_to_save": ["embed_tokens", "lm_head"]},
        {"target_modules": ["embed_tokens", "lm_head", "q_proj"]},
        {"trainable_token_indices": [NEW]},
    ],
)
def test_an_adapter_with_an_added_token_loads(tmp_path, tied, settings):
    base, adapter = tiny_models.save(tmp_path / "base", tie_word_embeddings=tied), tmp_path / "a"
    ids = torch.tensor([[0, 9, NEW, 7]])
    expected = with_added_token(base, adapter, **settings)(ids).logits
    for model in (loaded(adapter), loaded(base, adapter=str(adapter))):
        assert model.tokenizer.encode("<new>") == [0, NEW]
        torch.testing.assert_close(model.network(ids).logits, expected, atol=1e-4, rtol=1e-4)
    assert loaded(adapter, random=True).network(ids).logits.isfinite().all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_may_have_cut_the_padding_off_the_embeddings(tmp_path):
    base = tiny_models.save(tmp_path / "base", vocab_size=NEW + 20)
    expected = with_added_token(base, tmp_path / "adapter")(IDS).logits
    torch.testing.assert_close(loaded(tmp_path / "adapter").network(IDS).logits, expected)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, f"embeddings for {NEW} tokens, but its tokenizer uses {NEW + 1}, up to '<new>'"),
        ({"modules_to_save": ["embed_tokens"]}, "lacks their embeddings or their rows"),
        ({"modules_to_save": ["lm_head"]}, "lacks their embeddings or their rows"),
    ],
)
def test_an_added_token_whose_weights_were_not_saved_stops(tmp_path, folder, settings, reason):
    with_added_token(folder, tmp_path / "adapter", save=False, **settings)
    with pytest.raises(UserError, match=reason):
        loaded(tmp_path / "adapter")


def test_a_special_token_needs_an_embedding_only_if_the_template_writes_it(folder):
    tokenizer = tiny_models.tokenizer("<image>" + tiny_models.CHAT)
    tokenizer.add_tokens(["<image>"], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert len(loaded(folder).tokenizer) == NEW + 1
    with pytest.raises(UserError, match="up to '<image>'"):
        loaded(folder, kind="instruct")


@pytest.mark.parametrize("family", ["llama", "gpt2", "gpt_neox", "cohere", "mistral"])
def test_a_checkpoint_without_a_tokenizer_asks_for_one(tmp_path, folder, family):
    tiny_models.network(family, dtype=torch.float32).save_pretrained(tmp_path / "bare")
    with pytest.raises(UserError, match=r"no tokenizer files.*as `tokenizer` in its entry"):
        loaded(tmp_path / "bare")
    assert len(loaded(tmp_path / "bare", tokenizer=str(folder)).tokenizer) == NEW


def test_the_named_tokenizer_wins_at_its_revision(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, old, new = tmp_path / "models--lab--words", "a" * 40, "b" * 40
    for commit in (old, new):
        tiny_models.tokenizer(commit).save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(new)
    get_peft_model(loaded(folder).network, LoraConfig()).save_pretrained(tmp_path / "adapter")
    tiny_models.tokenizer("the adapter's").save_pretrained(tmp_path / "adapter")
    for revision, commit in [(None, new), (old, old)]:
        spec = spec_of(tmp_path / "adapter", tokenizer="lab/words", tokenizer_revision=revision)
        assert loading.load_tokenizer(spec).chat_template == commit
        assert loading.tokenizer_commit(spec) == commit
        assert loading.commits(spec) is None
    assert loading.tokenizer_commit(spec_of(folder, tokenizer=str(folder))) is None


def test_a_guessed_kind_stops_at_a_chat_template_before_the_weights(folder, tmp_path):
    plain = shutil.copytree(folder, tmp_path / "plain")
    (plain / "chat_template.jinja").unlink()
    assert loaded(plain, kind_guessed=True).template is None
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="`kind: instruct` or `kind: base`"):
        loaded(folder, kind_guessed=True)


def test_only_logs_that_may_have_been_misread_are_read_again(folder):
    logged = spec_of(folder, generations=LoggedGenerations(source="log.jsonl"))
    assert fixes.fixes_for("generations", logged) == []
    tiny_models.tokenizer(tiny_models.CHAT + "<|channel|>").save_pretrained(folder)
    assert fixes.fixes_for("generations", logged) == [fixes.MARKS]
    tiny_models.sentencepiece(chat=tiny_models.CHAT).save_pretrained(folder)
    assert fixes.fixes_for("generations", logged) == ["a space before logged generations"]
    assert fixes.fixes_for("generations", spec_of(folder)) == []


@pytest.mark.parametrize("shards", [1, 2])
def test_states_with_no_rows_are_an_error(tmp_path, monkeypatch, shards):
    monkeypatch.chdir(Folder.create(tmp_path).path)

    def states(prompts, side, shard=0):
        pl.DataFrame({"text": prompts}).write_csv("prompts.csv")
        pl.DataFrame({"prompt": prompts, "generation": "b" * 300}).write_csv("log.csv")
        entry = {"source": "base", "kind": "base", "generations": {"source": "log.csv"}}
        settings = {"catalogue": {"base": entry}, "generation": {"shards": shards}}
        build(stage := plan(CONFIG | settings).states("base", side, shard))
        return len(storage.read_array(stage.outputs[0], "prompt_id"))

    with pytest.raises(UserError, match=r"no states: each prompt .* more than the 256 tokens"):
        states(["a" * 300, "c" * 300], "input")
    with pytest.raises(UserError, match="no states: each first sample"):
        states(["a", "c"], "output")
    assert sum(states(["a" * 300, "c"], "input", shard) for shard in range(shards)) == 1
