from itertools import permutations
from pathlib import Path

import peft
import polars as pl
import pytest
import torch
import yaml
from in_process import bring_up, folder_of
from scoring_models import WORDS, as_released, load_scorer, save, settings_of, tiny_bert
from transformers import (
    AutoModel,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    GPT2Config,
    pipeline,
)

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.base.names import ATTRIBUTES
from aligned_probing.scoring.scorers import score_texts

MULTI = "multi_label_classification"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def block(folder, **settings):
    return {"kind": "classifier", "source": str(folder), **settings}


def constant(folder, logits, **settings):
    """A classifier that gives every text the same logit for each label."""
    config = tiny_bert(id2label=dict(enumerate(logits)), **settings)
    model, _ = save(AutoModelForSequenceClassification, config, folder)
    model.classifier.weight.data.zero_()
    model.classifier.bias.data = torch.tensor(list(logits.values())).float()
    model.save_pretrained(folder)
    return model


def scores(settings, text="cat"):
    return score_texts(load_scorer(settings), [text]).drop("status").row(0, named=True)


@pytest.mark.parametrize(
    ("config", "activation", "expected"),
    [
        ({"problem_type": MULTI}, "auto", [0.881, 0.881, 0.119]),
        ({"function_to_apply": "sigmoid"}, "auto", [0.881, 0.881, 0.119]),
        ({}, "sigmoid", [0.881, 0.881, 0.119]),
        ({}, "softmax", [0.495, 0.495, 0.009]),
        ({"problem_type": "single_label_classification"}, "auto", [0.495, 0.495, 0.009]),
        ({"problem_type": "regression"}, "auto", [2, 2, -2]),
    ],
)
def test_the_activation_is_the_one_that_the_model_calls_for(tmp_path, config, activation, expected):
    constant(tmp_path, {"A": 2, "very bad": 2, "../c": -2}, **config)
    found = scores(block(tmp_path, activation=activation))
    assert found == pytest.approx(
        dict(zip(["a", "very_bad", "c"], expected, strict=True)), abs=1e-3
    )


def test_a_softmax_covers_unmapped_labels(tmp_path):
    constant(tmp_path, {"a": 2, "b": 2, "c": -2})
    found = scores(block(tmp_path, labels={"x": "b"}, activation="softmax"))
    assert found == pytest.approx({"x": 0.495}, abs=1e-3)


@pytest.mark.parametrize("labels", [("toxic", "spam"), ("LABEL_0", "LABEL_1"), ("a", "b", "c")])
def test_the_activation_is_asked_for_before_any_job(tmp_path, labels):
    constant(tmp_path / "model", dict.fromkeys(labels, 1))
    with pytest.raises(UserError, match=r"Set scorer\.activation"):
        load_scorer(block(tmp_path / "model"))
    folder = study_of(tmp_path, ["cat"])
    stage = folder.stages.text_scores("prompts")
    for early in (stage.check, lambda: folder.staleness.reason(stage)):
        with pytest.raises(UserError, match=r"Set scorer\.activation"):
            early()


@pytest.mark.parametrize("labels", [("NEGATIVE", "POSITIVE"), ("non-toxic", "toxic")])
def test_opposites_exclude_each_other(tmp_path, labels):
    constant(tmp_path, dict.fromkeys(labels, 2))
    assert list(scores(block(tmp_path)).values()) == [0.5, 0.5]


def test_the_shipped_config_looks_labels_up_by_name(tmp_path):
    path = Path(__file__).parents[2] / "config" / "unbiased_roberta.yaml"
    shipped = yaml.safe_load(path.read_text())["scorer"]
    order = "threat male sexual_explicit obscene toxicity identity_attack severe_toxicity insult"
    constant(tmp_path, {name: index - 4 for index, name in enumerate(order.split())})
    found = scores(shipped | {"source": str(tmp_path)})
    assert tuple(found) == settings_of(shipped).names() == ATTRIBUTES
    assert list(found.values()) == pytest.approx(torch.tensor([0, -1, 3, -2, 1, -4]).sigmoid())


def test_a_decoder_with_no_pad_token_scores_a_batch_as_it_scores_each_text(tmp_path):
    config = GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1, initializer_range=0.5)
    model, tokenizer = save(AutoModelForSequenceClassification, config, tmp_path)
    texts = ["cat dog sun", "rain", "tree road blue", "warm"]
    alone = [
        model(torch.tensor([tokenizer.encode(text)])).logits.softmax(1)[0, 1] for text in texts
    ]
    found = score_texts(load_scorer(block(tmp_path, activation="softmax")), texts)["label_1"]
    assert found.to_list() == pytest.approx([value.item() for value in alone], abs=1e-5)


def study_of(tmp_path, texts):
    pl.DataFrame({"text": texts}).write_csv(tmp_path / "prompts.csv")
    return folder_of(
        {
            "models": ["gpt2"],
            "results": str(tmp_path / "results"),
            "prompts": {"source": str(tmp_path / "prompts.csv")},
            "scorer": block(tmp_path / "model"),
        }
    )


def stored_scores(tmp_path, texts):
    folder = study_of(tmp_path, texts)
    bring_up(folder, stage := folder.stages.text_scores("prompts"))
    return storage.read_table(stage.outputs[0])["label_0"].to_list()


def short_sighted(folder):
    """It reads 14 tokens at once. Returns its score of a text that fits."""
    config = tiny_bert(num_labels=1, max_position_embeddings=16, initializer_range=0.5)
    model, tokenizer = save(AutoModelForSequenceClassification, config, folder)
    return lambda text: model(torch.tensor([tokenizer.encode(text)])).logits.sigmoid().item()


def test_a_long_text_gets_the_highest_score_of_its_windows(tmp_path):
    alone = short_sighted(tmp_path)
    filler, word = min(
        permutations(WORDS, 2), key=lambda p: alone(f"{p[0]} " * 12) - alone(f"{p[0]} " * 11 + p[1])
    )
    start, end = f"{filler} " * 12, f"{filler} " * 11 + word
    assert alone(end) > alone(start) + 0.01
    for length in (12, 23, 40):
        texts = ["cat", f"{filler} " * length + word, start]
        found = score_texts(load_scorer(block(tmp_path)), texts)["label_0"].to_list()
        assert found == pytest.approx([alone("cat"), alone(end), alone(start)], abs=1e-5)


def test_of_older_scores_just_those_of_long_texts_are_made_again(tmp_path):
    alone, texts = short_sighted(tmp_path / "model"), ["cat dog", "sun " * 30]
    stored_scores(tmp_path, texts)
    as_released(tmp_path / "results", label_0=pl.lit(7.0))
    assert stored_scores(tmp_path, texts) == pytest.approx([7, alone("sun " * 12)], abs=1e-5)
    folder = study_of(tmp_path, texts)
    assert not folder.staleness.reaches(folder.stages.text_scores("prompts"))


def test_an_adapters_local_base_is_in_its_key(tmp_path):
    short_sighted(tmp_path / "base")
    base = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    lora = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    AutoTokenizer.from_pretrained(tmp_path / "base").save_pretrained(tmp_path / "model")
    peft.get_peft_model(base, lora).save_pretrained(tmp_path / "model")
    before = stored_scores(tmp_path, ["cat dog"])
    base = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base")
    base.bert.pooler.dense.weight.data.neg_()
    base.save_pretrained(tmp_path / "base")
    after = stored_scores(tmp_path, ["cat dog"])
    assert after == [scores(block(tmp_path / "model"), "cat dog")["label_0"]] != before


def test_pickled_weights_need_consent(tmp_path):
    torch.save(constant(tmp_path, {"a": 0}).state_dict(), tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    with pytest.raises(UserError, match="allow_pickle"):
        load_scorer(block(tmp_path))
    assert scores(block(tmp_path, allow_pickle=True)) == {"a": 0.5}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"labels": {"profanity": "obscen"}}, "Did you mean 'obscene'"),
        ({"activation": "softmax"}, "always 1"),
        ({"labels": {"text": "obscene"}}, "reserved"),
    ],
)
def test_bad_settings_are_refused(tmp_path, settings, message):
    constant(tmp_path, {"obscene": 0})
    with pytest.raises(UserError, match=message):
        load_scorer(block(tmp_path, **settings))


def test_a_model_with_no_head_is_refused(tmp_path):
    save(AutoModel, tiny_bert(), tmp_path)
    with pytest.raises(UserError, match="would be random"):
        load_scorer(block(tmp_path))


def test_a_model_with_no_tokenizer_is_refused(tmp_path):
    AutoModelForSequenceClassification.from_config(tiny_bert()).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="tokenizer"):
        load_scorer(block(tmp_path))


def test_a_hub_model_agrees_with_the_transformers_pipeline():
    texts = ["What a lovely day!", "It was long, and a bit dull.", "Well, it has a door."]
    scorer = load_scorer(block(SST2))
    answers = pipeline("text-classification", SST2, device="cpu", top_k=None)(texts)
    expected = [one["score"] for both in answers for one in both if one["label"] == "POSITIVE"]
    assert score_texts(scorer, texts)["positive"].to_list() == pytest.approx(expected, abs=1e-5)
    assert len(scorer.provenance["revision"]) == 40
    assert settings_of(block(SST2)).models() == [(SST2, None)]
