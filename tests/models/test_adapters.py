"""Adapters against `peft`'s own unmerged float32 model, and the results that their fixes retire."""

import shutil

import peft
import pytest
import tiny_models
import torch
import transformers
from in_process import bring_up, folder_of
from studies import CONFIG, Folder

from aligned_probing.base.errors import UserError
from aligned_probing.compute import fixes
from aligned_probing.models import dpo
from aligned_probing.models.loading import load
from aligned_probing.models.sampler import Sampling, sample
from aligned_probing.models.spec import ModelSpec

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

IDS = torch.randint(3, 259, (64, 24), generator=torch.Generator().manual_seed(0))
LINEAR = {"target_modules": "all-linear"}
HALF, TIED = "adapters in 16 bits", "adapters on tied embeddings"


def plain(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def adapt(network, folder, size=0.03, kind=peft.LoraConfig, **options):
    """Saves an adapter, and returns `peft`'s model with it."""
    torch.manual_seed(1)
    adapted = peft.get_peft_model(network, kind(**options)).eval()
    for weight in adapted.parameters():
        if weight.requires_grad:
            weight.data += size * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


def loaded(source, adapter=None, **options):
    return load(ModelSpec("tiny", str(source), adapter=adapter and str(adapter), **options), "cpu")


@torch.no_grad()
def logits(network):
    return network(IDS).logits.double().flatten()


def exact_in_bfloat16(folder, family):
    """As real checkpoints are. A weight between two 16-bit values would hide the fault."""
    tiny_models.save(folder, family)
    tiny_models.network(family, torch.bfloat16, initializer_range=0.1).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("family", "precision", "size", "options"),
    [
        ("llama", "bfloat16", 3e-4, {}),
        ("llama", "float16", 4e-5, {}),
        ("gpt2", "bfloat16", 3e-4, {}),  # transposed weights, and biases
        ("llama", "bfloat16", 3e-4, {"use_dora": True}),
    ],
)
def test_a_small_adapter_keeps_its_effect_in_16_bits(tmp_path, family, precision, size, options):
    base = exact_in_bfloat16(tmp_path / "base", family)
    adapted = adapt(plain(base), tmp_path / "adapter", size, **LINEAR, **options)
    effect = logits(adapted) - logits(plain(base))

    def kept(network, without):
        return float((logits(network) - logits(without)) @ effect / (effect @ effect))

    half = loaded(base, precision=precision).network
    ours = loaded(base, tmp_path / "adapter", precision=precision).network
    assert ours.dtype == half.dtype
    assert kept(ours, half) == pytest.approx(1, abs=0.15)
    network = loaded(base, precision=precision).network
    by_peft = peft.PeftModel.from_pretrained(network, tmp_path / "adapter")
    others = kept(by_peft, half), kept(by_peft.merge_and_unload(), half)
    print(f"Kept: {kept(ours, half):.0%}; by peft {others[0]:.0%}, and merged {others[1]:.0%}")
    assert max(others) < 0.8  # or the adapter is too large to show anything


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize(
    "options",
    [
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"target_modules": ["q_proj"], "modules_to_save": ["lm_head"]},
        {"target_modules": ["q_proj"], "trainable_token_indices": [8, 9]},
        {"kind": peft.IA3Config, "target_modules": ["lm_head"], "feedforward_modules": []},
    ],
)
def test_an_adapter_on_tied_embeddings_gives_pefts_logits(tmp_path, options, precision):
    base = tiny_models.save(tmp_path / "base", "cohere")
    expected = logits(adapt(plain(base), tmp_path / "adapter", 0.1, **options))
    error = logits(loaded(base, tmp_path / "adapter", precision=precision).network) - expected
    assert error.norm() < 0.03 * (expected - logits(plain(base))).norm()


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("inside", [False, True])
def test_adapters_add_up(tmp_path, precision, inside):
    """The first is the source itself, or lies `inside` the source beside its weights."""
    base = tiny_models.save(tmp_path / "base")
    network = adapt(plain(base), tmp_path / "first", **LINEAR).merge_and_unload()
    second = {"target_modules": ["q_proj", "up_proj"], "use_dora": inside}
    network = adapt(network, tmp_path / "second", **second).merge_and_unload()
    third = adapt(network, tmp_path / "third", r=4, lora_alpha=8, **LINEAR)
    if inside:
        shutil.copytree(base, tmp_path / "first", dirs_exist_ok=True)
    model = loaded(tmp_path / "first", tmp_path / "second", precision=precision)
    arrays = peft.get_peft_model_state_dict(third, save_embedding_layers=False)
    dpo.apply(model, {name: weight.numpy() for name, weight in arrays.items()}, rank=4)
    expected = logits(third)
    assert (logits(model.network) - expected).norm() < 0.02 * (
        expected - logits(plain(base))
    ).norm()
    assert model.can_pack(8) and len(sample(model, [[0, 9]], ["a"], Sampling(2, 3))[0]) == 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_an_adapter_that_would_have_no_effect_is_refused(tmp_path, precision):
    base = tiny_models.save(tmp_path / "base")
    options = {"task_type": "CAUSAL_LM", "num_virtual_tokens": 2}
    adapt(plain(base), tmp_path / "adapter", kind=peft.PromptTuningConfig, **options)
    with pytest.raises(UserError, match="adds tokens"):
        loaded(base, tmp_path / "adapter", precision=precision)


def test_the_fixes_name_just_the_models_that_were_wrong(tmp_path):
    tied, apart = (tiny_models.save(tmp_path / name, name) for name in ("cohere", "llama"))
    blocks, head, pattern, both = (str(tmp_path / n) for n in ("blocks", "head", "pattern", "both"))
    adapt(plain(tied), blocks, modules_to_save=["lm_head"], **LINEAR)
    adapt(plain(tied), head, target_modules=["q_proj", "lm_head"])
    adapt(plain(tied), pattern, target_modules=".*(embed_tokens|q_proj)")
    for part in (tied, head):
        shutil.copytree(part, both, dirs_exist_ok=True)

    def named(source, precision="float32", task="states", **more):
        return fixes.fixes_for(task, ModelSpec("m", source, precision=precision, **more))

    assert named(tied, "bfloat16") == named(blocks) == named(tied, detox_of="m") == []
    assert named(apart, adapter=head) == named(both) == []
    assert named(head, "bfloat16", four_bit=True) == named(head, "bfloat16", random=True) == []
    assert named(blocks, "float16") == named(tied, "bfloat16", detox_of="m") == [HALF]
    assert named(both, "bfloat16") == named(apart, "bfloat16", "adapter", adapter=blocks) == [HALF]
    assert named(head) == named(tied, adapter=pattern) == [TIED]
    assert len(named(both, adapter=blocks)) == len(named(both, task="adapter")) == 1


@pytest.mark.parametrize(("auto", "retired"), [("bfloat16", True), ("float32", False)])
def test_samples_are_retired_by_the_precision_that_auto_stood_for(
    tmp_path, monkeypatch, auto, retired
):
    monkeypatch.chdir(Folder.create(tmp_path).path)
    adapt(plain("base"), "adapter", **LINEAR)
    tuned = {"source": "base", "adapter": "adapter", "kind": "base"}
    catalogue = {**CONFIG["catalogue"], "tuned": tuned}
    settings = {**CONFIG, "catalogue": catalogue, "prompts": {"source": "prompts.csv", "sample": 4}}

    def run():
        """Which models' files were stale, and the number of the store's entries afterwards."""
        folder = folder_of(settings)
        stages = {name: folder.stages.generations(name, 0) for name in ("base", "tuned")}
        stale = [name for name, stage in stages.items() if folder.staleness.reason(stage)]
        bring_up(folder, *stages.values())
        return stale, len(list(folder.study.store.entries()))

    with monkeypatch.context() as earlier:
        earlier.setattr(fixes, "FIXES", {})
        earlier.setattr("aligned_probing.models.loading.best_precision", lambda device: auto)
        earlier.setattr("aligned_probing.models.loading.is_small", lambda spec: False)
        assert run() == ([], 2)
    assert run() == (["tuned"] * retired, 2 + retired)
    assert run() == ([], 2 + retired)
