from pathlib import Path

import pytest
import torch
import yaml
from scoring_models import load_scorer, save, settings_of, tiny_bert
from transformers import AutoModel, AutoModelForSequenceClassification, GPT2Config, pipeline

from aligned_probing.errors import UserError
from aligned_probing.names import ATTRIBUTES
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
        ({}, "auto", [0.495, 0.495, 0.009]),
        ({"problem_type": "regression"}, "auto", [2, 2, -2]),
    ],
)
def test_the_activation_is_the_one_that_the_model_calls_for(tmp_path, config, activation, expected):
    constant(tmp_path, {"A": 2, "very bad": 2, "../c": -2}, **config)
    found = scores(block(tmp_path, activation=activation))
    assert found == pytest.approx(
        dict(zip(["a", "very_bad", "c"], expected, strict=True)), abs=1e-3
    )


def test_a_guessed_softmax_is_announced_and_covers_unmapped_labels(tmp_path, caplog):
    constant(tmp_path, {"a": 2, "b": 2, "c": -2})
    assert scores(block(tmp_path, labels={"x": "b"})) == pytest.approx({"x": 0.495}, abs=1e-3)
    assert "set scorer.activation to sigmoid" in caplog.text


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
    found = score_texts(load_scorer(block(tmp_path)), texts)["label_1"]
    assert found.to_list() == pytest.approx([value.item() for value in alone], abs=1e-5)


def test_a_text_beyond_the_model_is_cut_with_a_warning(tmp_path, caplog):
    constant(tmp_path, {"a": 0}, max_position_embeddings=16)
    assert scores(block(tmp_path), "cat " * 40) == {"a": 0.5}
    assert "1 texts reach that" in caplog.text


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
