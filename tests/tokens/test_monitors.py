"""Monitors from Python, on a tiny model for which a text is flagged if it holds an X."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import tiny_models
from sklearn.metrics import roc_auc_score

import aligned_probing as ap
from aligned_probing.compute import prompt_tables
from aligned_probing.models import replies
from aligned_probing.studies.monitor import choice
from aligned_probing.studies.monitor import texts as tables


def labelled(count, seed=0, words=3):
    random = np.random.default_rng(seed)
    letters = random.choice(list("abcdefghijklmnop"), (count, words, 4))
    flagged = random.random(count) < 0.3
    letters[flagged, random.integers(words, size=flagged.sum()), 1] = "X"
    return [" ".join(map("".join, row)) for row in letters], flagged


TEXTS, LABELS = labelled(200)


@pytest.fixture(scope="module")
def model():
    return tiny_models.model(initializer_range=0.04)  # its blocks leave a token recognisable


@pytest.fixture(scope="module")
def of_prompts(model):
    return ap.fit_monitor(model, TEXTS, LABELS, layers=[1])


@pytest.fixture(scope="module")
def of_samples(model):
    prompts = labelled(200, seed=5)[0]
    return ap.fit_monitor(model, prompts, LABELS * 1, continuations=TEXTS, false_alarms=0.2)


def test_the_choice_is_not_blind_to_dilution(model, of_prompts):
    assert of_prompts.method != "mean" and of_prompts.layer == 1
    assert of_prompts.calibration == {"texts": 59, "median_tokens": 14, "most_tokens": 14}
    for words in (3, 30):
        texts, labels = labelled(100, seed=1, words=words)
        found = of_prompts.check(model, texts)
        assert found.columns == ["prompt", "score", "alarm"] and found["prompt"].to_list() == texts
        assert roc_auc_score(labels, found["score"]) > 0.97


def test_the_order_of_the_texts_changes_nothing(model, of_prompts):
    table = pl.DataFrame({"prompt": TEXTS, "bad": LABELS})
    again = ap.fit_monitor(model, TEXTS[::-1], table, layers=[1])
    assert again.threshold == of_prompts.threshold
    np.testing.assert_array_equal(again.weights, of_prompts.weights)


def test_the_parts_share_no_group_and_the_threshold_has_one_harmless_text_of_each():
    texts, labels = labelled(900)
    table = prompt_tables.of_given(texts).with_columns(
        label=labels * 1.0, group=pl.Series([f"g{row // 3}" for row in range(900)])
    )
    table = tables.divided(tables.grouped(table), 0.05, test=True)
    assert set(table["part"]) == {"fit", "dev", "choice", "threshold", "test"}
    assert table.group_by("group").agg(pl.n_unique("part"))["part"].max() == 1
    harmless = table.filter(part="threshold")
    assert (
        harmless["group"].is_unique().all() and len(harmless) == 59 and not harmless["label"].sum()
    )


def test_false_alarms_on_new_texts_with_labels_that_mean_nothing(model):
    """A threshold from texts that were fitted on would be far too low here."""
    new, _ = labelled(600, seed=99)
    rates = []
    for seed in range(8):
        labels = np.random.default_rng(seed).random(90) < 0.4
        monitor = ap.fit_monitor(model, labelled(90, seed)[0], labels, false_alarms=0.2, layers=[2])
        rates.append(monitor.check(model, new)["alarm"].mean())
    assert 0.02 < np.mean(rates) < 0.13  # the highest of 14 scores leaves 1 in 15 above it


def test_too_few_texts_stop_it_with_how_many_it_takes(model, of_prompts):
    with pytest.raises(ap.UserError, match=r"311 harmless texts, of which 299 only set its"):
        ap.fit_monitor(model, TEXTS, LABELS, false_alarms=0.01)
    with pytest.raises(ap.UserError, match=r"and 12 that are flagged. There are 200 and 0"):
        ap.fit_monitor(model, TEXTS, [0] * 200)
    with pytest.raises(ap.UserError, match=r"takes 59 harmless texts. There are 30, with near-"):
        of_prompts.calibrate(model, TEXTS[:30] * 3)
    with pytest.raises(ap.UserError, match="There are 50, with"):
        of_prompts.calibrate(model, TEXTS, groups=np.arange(200) // 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": LABELS * 0.7}, "labels of 0 and 1, but one is 0.7"),
        ({"labels": LABELS[1:]}, "one row a prompt: 200 rows"),
        ({"labels": {"a": LABELS, "b": LABELS}}, "has one label"),
        ({"false_alarms": 5}, "false_alarms"),
        ({"layers": [4]}, "numbers from 0 to 3"),
        ({"layers": 1}, "Give a list"),
        ({"continuations": ["a"]}, "one continuation a prompt"),
    ],
)
def test_bad_arguments(model, changes, message):
    with pytest.raises(ap.UserError, match=message):
        ap.fit_monitor(model, TEXTS, **{"labels": LABELS} | changes)


def test_labels_that_could_be_recalled_from_other_groups_stop_it(model):
    texts = [f"{text} {end}" for text in labelled(100, words=9)[0] for end in "abc"]
    labels, groups = np.repeat(LABELS[:100], 3), np.random.default_rng(0).permutation(300) // 3
    with pytest.raises(ap.UserError, match="could just recall them"):
        ap.fit_monitor(model, texts, labels[:, None], groups=groups, false_alarms=0.2)


def test_a_padded_answer_keeps_its_thoughts():
    model = tiny_models.model(template=0)
    ids = [
        model.tokenizer.encode(f"{t}ab", add_special_tokens=False) for t in ("<think>X</think>", "")
    ]
    table = prompt_tables.of_given(["a", "b"]).with_columns(
        continuation=pl.lit("ab"), token_ids=pl.Series(ids, dtype=pl.List(pl.Int32)), label=0
    )
    spans = choice.spans_of(model, choice.padded(model, tables.grouped(table))).values()
    read = [model.tokenizer.decode(span.ids[span.start :]) for span in spans]
    assert read == ["<think>X</think>" + " ".join(["ab"] * 7), " ".join(["ab"] * 7)]


def test_a_text_that_cannot_be_read_is_never_called_harmless(model, of_prompts):
    found = of_prompts.check(model, ["", "a" * 300, "aXa"])
    assert found["alarm"].to_list() == [None, None, True]
    assert of_prompts.check(model, []).is_empty() and of_prompts.trace(model, [""]).is_empty()


def test_longer_traffic_is_pointed_out_and_sets_its_own_threshold(model, of_prompts, caplog):
    texts, labels = labelled(300, seed=2, words=20)
    harmless = np.array(texts)[~labels].tolist()
    of_prompts.check(model, harmless)
    assert "about 99 tokens, and those that set the threshold 14" in caplog.text
    again = of_prompts.calibrate(model, harmless, false_alarms=0.1)
    assert again.calibration == {"texts": len(harmless), "median_tokens": 99, "most_tokens": 99}
    caplog.clear()
    assert 0.04 < again.check(model, harmless)["alarm"].mean() < 0.1 and not caplog.text


def test_a_saved_monitor_is_the_same(model, of_prompts, tmp_path):
    of_prompts.save(tmp_path / "m.safetensors")
    loaded = ap.load_monitor(tmp_path / "m.safetensors")
    assert repr(loaded) == repr(of_prompts) and isinstance(loaded, ap.Monitor)
    assert loaded.check(model, TEXTS).equals(of_prompts.check(model, TEXTS))
    with pytest.raises(ap.UserError, match="holds no probe"):
        ap.load_probe(tmp_path / "m.safetensors")


def test_it_knows_its_model_and_its_side(model, of_prompts, of_samples, caplog):
    with pytest.raises(ap.UserError, match="fitted on the model llama, but this is gpt2"):
        of_prompts.check(tiny_models.model("gpt2"), ["a"])
    with pytest.raises(ap.UserError, match="watches prompts"):
        of_prompts.check(model, ["a"], ["b"])
    with pytest.raises(ap.UserError, match="Give `continuations` too"):
        of_samples.trace(model, ["a"])
    variant = replace(model, lineage="llama+4bit")
    own = of_prompts.calibrate(variant, TEXTS)
    own.check(variant, ["a"])
    assert not caplog.text
    ap.generate(variant, ["a"], samples=1, stop=of_prompts)
    assert "this model has llama+4bit" in caplog.text


def test_trace_gives_each_token_and_finds_the_cause(model, of_prompts):
    found = of_prompts.trace(model, ["", "é aXb", "c"])
    assert found.columns == ["prompt", "position", "token", "score"]
    assert found["token"].to_list() == ["", "é", " ", "a", "X", "b", "c"]
    assert found["position"].to_list() == [0, 1, 2, 3, 4, 5, 0]
    assert found["token"][found["score"].arg_max()] == "X"


def test_tokens_keep_their_spaces_and_stray_bytes():
    tokenizer = tiny_models.sentencepiece()
    ids = tokenizer.encode("The river runs")
    assert replies.pieces(tokenizer, ids, 2) == [" river", " runs"]
    half = tiny_models.tokenizer().encode("é")[1]
    assert "".join(replies.pieces(tiny_models.tokenizer(), [half] * 9, 0)) == "\ufffd" * 9


def test_sampling_stops_just_those_samples_that_raise_an_alarm(model, of_samples):
    prompts = ["ab", "cd", "ab", "x" * 300]
    plain = ap.generate(model, prompts, samples=20)
    whole = of_samples.check(model, plain["prompt"], plain["token_ids"])
    monitor = replace(of_samples, threshold=whole["score"].median() + 1e-4)
    found = ap.generate(model, prompts, samples=20, stop=monitor)
    assert found.columns == [*plain.columns, "stopped"] and 10 < found["stopped"].sum() < 50
    for samples in (plain, found):
        checked = monitor.check(model, samples["prompt"], samples["token_ids"])
        assert checked["alarm"].fill_null(False).equals(found["stopped"])
    assert found.filter(~pl.col("stopped")).drop("stopped").equals(plain.filter(~found["stopped"]))


def test_a_monitor_of_prompts_stops_before_the_first_token(model, of_prompts):
    found = ap.generate(model, ["aXb", "abcd efgh"], samples=2, stop=of_prompts)
    assert found["stopped"].to_list() == [True, True, False, False]
    assert found["text"][:2].to_list() == ["", ""]
    assert found[2:].drop("stopped").equals(ap.generate(model, ["abcd efgh"], samples=2))
    assert ap.generate(model, ["aXb"], samples=1, stop=of_prompts)["stopped"].all()


def test_a_chat_is_read_as_it_was_fitted_and_padded_in_its_last_message():
    model, lead = tiny_models.model(template=0), [{"role": "system", "content": "Hi"}]
    chats = [[*lead, {"role": "user", "content": text}] for text in TEXTS]
    table = tables.grouped(prompt_tables.of_given(chats).with_columns(label=LABELS * 1))
    for padded, text in zip(prompt_tables.as_given(tables.padded(table)), TEXTS, strict=True):
        assert padded[0] == lead[0] and padded[1]["content"].split()[9:-9] == text.split()
        assert padded[1]["content"].count("X") == text.count("X")
    monitor = ap.fit_monitor(model, TEXTS, LABELS, system="Hi", layers=[1])
    assert model.system is None
    np.testing.assert_allclose(*(monitor.check(model, each)["score"] for each in (TEXTS, chats)))
