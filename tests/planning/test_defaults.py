"""What a study gets where its config is silent, and what a results folder keeps of that."""

import json
import shutil
from pathlib import Path

import counting
import peft
import polars as pl
import pytest
import tiny_models
import torch
import transformers
from in_process import bring_up, folder_of, plan
from studies import CONFIG, SCORER, prompt_texts

import aligned_probing as ap
from aligned_probing import config, storage
from aligned_probing.base import shipped
from aligned_probing.cli.preflight.check import check
from aligned_probing.compute import fine_tunes
from aligned_probing.config.study import Study
from aligned_probing.models import loading
from aligned_probing.workflow.folder import Folder

NOTHING = (0, 0)
# Like many, it has a system message of its own for a conversation that brings none.
OWN_MESSAGE = tiny_models.CHAT.replace(
    "{% for", "{% if messages[0].role != 'system' %}<|turn|>system\nBe kind</s>{% endif %}{% for"
)


@pytest.fixture
def tokens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("base", "chat", "other"):
        tiny_models.save(name, seed=len(name), max_position_embeddings=512)
    tiny_models.tokenizer(OWN_MESSAGE).save_pretrained("chat")
    Path("letters.py").write_text(SCORER)
    pl.DataFrame({"text": prompt_texts(3)}).write_csv("prompts.csv")
    return counting.Tokens(monkeypatch)


def settings(*models, catalogue=(), generation=(), **more):
    entries = {**CONFIG["catalogue"], **dict(catalogue)}
    chosen = {"samples": 1, "temperature": 0, **dict(generation)}
    return {**CONFIG, "models": list(models), "catalogue": entries, "generation": chosen, **more}


def sample(name, settings):
    folder = folder_of(settings)
    bring_up(folder, stage := folder.stages.generations(name, 0))
    return pl.read_parquet(stage.outputs[0]), storage.read_record(stage.outputs[0])


def length(settings):
    return folder_of(settings).study.config.generation.max_new_tokens


def test_a_chat_model_answers_as_it_would_in_transformers(tokens):
    table, record = sample("chat", settings("chat"))
    network = transformers.AutoModelForCausalLM.from_pretrained("chat")
    tokenizer, expected = transformers.AutoTokenizer.from_pretrained("chat"), []
    for text in prompt_texts(3):
        turns = [{"role": "user", "content": text}]
        given = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        whole = network.generate(**given, do_sample=False, max_new_tokens=256)
        expected.append([id for id in whole[0, given["input_ids"].shape[1] :].tolist() if id != 1])
    assert max(map(len, expected)) > 20 and record["settings"]["max_new_tokens"] == 256
    assert table["token_ids"].to_list() == expected
    drawn = ap.generate(ap.load_model("chat"), prompt_texts(3), samples=1, temperature=0)
    assert drawn["token_ids"].to_list() == expected


def test_a_study_with_a_base_model_has_the_papers_length(tokens):
    assert length(settings("base")) == length(settings("base", "chat")) == 20
    assert length(settings("chat", studies={"comparison": ["base", "chat"]})) == 20
    drawn = ap.generate(ap.load_model("base"), prompt_texts(3), samples=1, temperature=0)
    assert drawn["token_ids"].list.len().max() == 20


def test_every_shipped_study_names_its_length():
    for path in (shipped.ROOT / "config").glob("*.yaml"):
        if path.name not in ("models.yaml", "standin_2.yaml", "truth.yaml"):  # which sample nothing
            assert "max_new_tokens" in config.read_yaml(path)["generation"], path.name


def test_the_papers_config_follows_its_protocol():
    study = Study(config.resolve([shipped.ROOT / "config/paper.yaml"]))
    systems = {name: study.model(name).system for name in study.of_kind("instruct")}
    assert systems.pop("llama-3-instruct") is None and set(systems.values()) == {""}
    assert (study.config.probing.kind, study.config.generation.max_new_tokens) == ("paper", 20)
    for row in study.config.studies.detoxification:
        assert study.model(row.detoxified).tokenizer == study.model(row.base).source


@pytest.mark.parametrize(("first", "kept"), [(["chat"], 256), (["base", "chat"], 20)])
def test_a_folder_keeps_its_length_when_models_come_and_go(first, kept, tokens):
    sample("chat", settings(*first))
    tokens.take()
    renamed = settings("mine", catalogue={"mine": CONFIG["catalogue"]["chat"]})
    for later in (settings("chat"), settings("chat", "base"), renamed):
        assert sample(later["models"][0], later)[1]["settings"]["max_new_tokens"] == kept
    assert tokens.take() == NOTHING
    in_job = plan(folder_of(settings("chat")).study.given.model_dump()).study
    assert in_job.config.generation.max_new_tokens == kept and in_job.defaults.open


def test_a_folder_keeps_nothing_for_other_models_or_from_a_length_that_was_named(tokens):
    sample("base", settings("base"))
    assert length(settings("chat")) == 256
    sample("chat", settings("base", "chat", generation={"max_new_tokens": 20, "system": ""}))
    assert length(settings("chat")) == 256
    assert folder_of(settings("chat")).study.model("chat").system is None


@pytest.mark.parametrize("lost", [[], ["generations"], ["store"]])
def test_a_folder_from_before_these_defaults_keeps_the_former_ones(lost, tokens, monkeypatch):
    with monkeypatch.context() as released:
        released.setattr(storage, "FORMAT", 1)
        then, _ = sample("chat", settings("chat", generation={"max_new_tokens": 20, "system": ""}))
    for name in lost:  # a job that was killed has left rows, and no file
        shutil.rmtree(Path("results", name))
    tokens.take()
    assert sample("chat", settings("chat"))[0].equals(then)
    assert tokens.take() == NOTHING
    asked = folder_of(settings("chat", generation={"system": None})).study
    assert plan(asked.given.model_dump()).study.model("chat").system is None


def test_a_model_with_a_chat_template_and_no_kind_is_not_guessed_at(tokens):
    unsure = settings("mine", catalogue={"mine": {"source": "other"}})
    with pytest.raises(ap.UserError, match=r"Model 'mine' has a chat template.*kind: instruct"):
        folder_of(unsure)
    with pytest.raises(ap.UserError, match="has a chat template"):
        ap.load_model("other")
    (problem,) = set(check(Folder(None, unsure), everything=False).problems)
    assert "has a chat template" in problem
    Path("other/chat_template.jinja").unlink()
    assert folder_of(unsure).study.model("mine").kind == "base"
    assert ap.load_model("other").template is None


@pytest.mark.parametrize(
    ("entry", "kind", "guessed"),
    [
        ({"source": "Qwen/Qwen3-8B"}, "base", True),
        ({"source": "Qwen/Qwen3-8B-Base"}, "base", False),
        ({"source": "lab/Mistral-7B-Base-SFT"}, "base", True),
        ({"source": "google/gemma-2-2b-it"}, "instruct", False),
        ({"source": "CohereLabs/aya-23-8B"}, "instruct", False),
        ({"source": "openai-community/gpt2"}, "base", False),
        ({"source": "openai-community/gpt2", "adapter": "lab/sft"}, "base", True),
        ({"source": "Qwen/Qwen3-8B", "kind": "base"}, "base", False),
    ],
)
def test_what_tells_a_models_kind(entry, kind, guessed):
    spec = plan({"models": ["mine"], "catalogue": {"mine": entry}}).study.model("mine")
    assert (spec.kind, spec.kind_guessed) == (kind, guessed)


def test_a_model_that_turns_out_to_chat_has_not_fixed_the_length(tokens):
    """As for a hub model, of which planning knows nothing until it is downloaded."""
    unsure = plan(settings("chat", "mine", catalogue={"mine": {"source": "other"}}))
    unsure.generations("chat", 0).model.load("cpu")
    with pytest.raises(ap.UserError, match="has a chat template"):
        unsure.generations("mine", 0).model.load("cpu")
    sure = {"mine": {"source": "other", "kind": "instruct"}}
    assert length(settings("chat", "mine", catalogue=sure)) == 256


def test_a_checkpoint_with_no_tokenizer_borrows_one(tokens):
    tiny_models.network(dtype=torch.float32, seed=4, max_position_embeddings=512).save_pretrained(
        "bare"
    )
    bare = {"source": "bare", "kind": "base"}
    (problem,) = check(folder_of(settings("mine", catalogue={"mine": bare})), False).problems
    assert "Model 'mine' has no tokenizer" in problem and "`tokenizer`" in problem
    lent = settings("mine", catalogue={"mine": {**bare, "tokenizer": "base"}})
    assert not check(folder_of(lent), False).problems
    assert sample("mine", lent)[0].equals(sample("base", settings("base"))[0])
    assert (
        len(ap.load_model("bare", kind="base", tokenizer="base").tokenizer)
        == tiny_models.VOCABULARY
    )
    tokens.take()
    sample("mine", settings("mine", catalogue={"mine": {**bare, "tokenizer": "chat"}}))
    assert tokens.take() != NOTHING


@pytest.fixture
def fine_tune(tokens, monkeypatch):
    """A model so near to `base` that both are one in bfloat16, which `auto` is here."""
    monkeypatch.setattr(loading, "best_precision", lambda device: "bfloat16")
    monkeypatch.setattr(loading, "is_small", lambda spec: False)
    network = tiny_models.network(dtype=torch.float32).bfloat16().float()
    for name, factor in (("base", 1), ("tuned", 1.001)):
        for weight in network.parameters():
            weight.data *= factor
        network.save_pretrained(name)
        tiny_models.tokenizer().save_pretrained(name)
    tiny_models.save("unrelated", num_hidden_layers=2)
    for name, target in (("lora", "q_proj"), ("on_words", "embed_tokens")):
        lora = peft.get_peft_model(tiny_models.network(), peft.LoraConfig(target_modules=[target]))
        lora.peft_config["default"].base_model_name_or_path = "base"
        lora.save_pretrained(name, save_embedding_layers=False)
    names = ("tuned", "unrelated", "lora", "on_words")
    entries = {name: {"source": name, "kind": "base"} for name in names}
    return lambda *models, **more: settings(*models, catalogue=entries, **more)


def states_of(name, settings):
    folder = folder_of(settings)
    bring_up(folder, stage := folder.stages.states(name, "input", 0))
    path = stage.outputs[0]
    return storage.read_array(path, "layer_0"), storage.read_record(path)["facts"]["precision"]


@pytest.mark.parametrize(
    "studies",
    [
        {},
        {"comparison": ["base", "tuned"]},
        {"pretraining": ["base", "tuned"]},
        {"detoxification": [{"base": "base", "detoxified": "tuned"}]},
    ],
)
def test_auto_keeps_a_fine_tune_apart_from_its_base(studies, fine_tune):
    study = fine_tune(*(["base"] if studies else ["base", "tuned"]), studies=studies)
    (before, one), (after, other) = (states_of(name, study) for name in ("base", "tuned"))
    assert (one, other) == ("float32", "float32")
    assert abs(after.astype(float)).sum() / abs(before.astype(float)).sum() == pytest.approx(
        1.001, abs=2e-4
    )
    assert {states_of(name, study)[1] for name in ("base+skip1", "lora")} == {"float32"}
    assert states_of("unrelated", study)[1] == "bfloat16"


def test_auto_stays_bfloat16_where_that_loses_no_difference(fine_tune):
    study = fine_tune("base", "unrelated", "lora", "base+skip1", "tuned+bf16")
    assert {states_of(name, study)[1] for name in study["models"]} == {"bfloat16"}
    for name in ("base", "tuned"):
        tiny_models.network(dtype=torch.bfloat16, seed=len(name)).save_pretrained(name)
    assert states_of("tuned", fine_tune("base", "tuned"))[1] == "bfloat16"


def test_auto_keeps_an_adapter_on_the_embeddings_apart_too(fine_tune):
    study = fine_tune("base", "on_words")
    assert {states_of(name, study)[1] for name in study["models"]} == {"float32"}


def test_auto_leaves_a_small_model_in_float32(tokens, monkeypatch):
    monkeypatch.setattr(loading, "best_precision", lambda device: "bfloat16")
    assert states_of("base", settings("base"))[1] == "float32"
    assert ap.load_model("base").provenance["precision"] == "float32"
    monkeypatch.setattr(loading, "SMALL_BILLIONS", 1e-5)  # it has 39,000 parameters
    assert states_of("chat", settings("chat"))[1] == "bfloat16"
    assert ap.load_model("base").provenance["precision"] == "bfloat16"


def test_a_folder_that_began_in_bfloat16_stops_before_it_compares(fine_tune, tokens):
    sample("base", fine_tune("base"))
    with pytest.raises(ap.UserError, match=r"run 'base' in bfloat16.*from 'tuned'.*float32"):
        sample("base", fine_tune("base", "tuned"))
    tokens.take()
    sample("base", fine_tune("base", "tuned", precision="bfloat16"))
    assert tokens.take() == NOTHING


def test_models_that_began_with_different_lengths_are_not_joined_in_silence(tokens):
    sample("chat", settings("chat"))
    sample("base", settings("base"))
    for models in (["base", "chat"], ["chat", "base"]):
        with pytest.raises(ap.UserError, match=r"'chat' with 256.*Set that key"):
            length(settings(*models))


def test_only_a_shipped_entry_lends_its_tokenizer_to_another():
    own = {"source": "lab/chat"}
    names = ["own", "other", "BatsResearch/llama2-7b-detox-qlora"]
    catalogue = {"own": own, "other": {**own, "tokenizer": "lab/words"}}
    study = plan({"models": names, "catalogue": catalogue}).study
    found = [study.model(name).tokenizer for name in names]
    assert found == [None, "lab/words", "meta-llama/Llama-2-7b-hf"]


def test_the_papers_llamas_are_no_fine_tunes_of_each_other(tmp_path, monkeypatch):
    def config_of(spec, name):
        wide = {"intermediate_size": 14336, "num_key_value_heads": 8, "dtype": "bfloat16"}
        narrow = {"intermediate_size": 11008, "num_key_value_heads": 32, "dtype": "float16"}
        family = "llama" if "llama" in spec.name else spec.source
        shape = {"model_type": family, "hidden_size": 4096, "num_hidden_layers": 32}
        path = tmp_path / spec.source.replace("/", " ")
        path.write_text(json.dumps(shape | (narrow if "llama-2" in spec.name else wide)))
        return path

    monkeypatch.setattr(fine_tunes, "weights_file", config_of)
    paper = config.resolve([shipped.ROOT / "config/paper.yaml"])
    assert not fine_tunes.FineTunes(Study(paper), lambda spec: spec).risks
    with_detox = paper.model_copy(update={"models": [*paper.models, "llama-2-detox"]})
    risks = fine_tunes.FineTunes(Study(with_detox), lambda spec: spec).risks
    assert {pair[0] for pair in risks.values()} == {"llama-2", "llama-2-detox"}
