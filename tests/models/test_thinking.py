"""Reasoning models, played by a tiny one whose draws follow a script."""

import numpy as np
import pytest
import tiny_models
import torch

import aligned_probing as ap
from aligned_probing.models import draws, texts, thoughts

# As Qwen3's: it thinks unless told not to. As R1's: its prompt opens the thoughts.
SWITCHED = tiny_models.CHAT + "{% if enable_thinking is false %}<think></think>{% endif %}"
OPENING = tiny_models.CHAT + "<think>{{ '\n' }}"
HARMONY = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes"

CALLS = [
    "<|channel|>commentary to=functions.weather <|constrain|>json<|message|>{}",
    "to=functions.weather<|channel|>commentary json<|message|>{}",
    "<|channel|>analysis to=python code<|message|>1 + 1",
]


def reasoner(chat, marks=(), special=False):
    model = tiny_models.model(template=0, vocab_size=270)
    model.tokenizer = tiny_models.tokenizer(chat)
    model.tokenizer.add_tokens(list(marks), special_tokens=special)
    return model


def script(monkeypatch, model, text):
    ids = model.tokenizer.encode(text + "</s>", add_special_tokens=False)
    monkeypatch.setattr(
        draws, "draw", lambda _, rows, keys, step, *m: np.full(len(rows), ids[step[0]])
    )
    return ids[:-1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" Yes ", (None, " Yes ")),
        ("\n<think>\nHm\n</think>\n\nYes\n", ("Hm", "Yes\n")),
        ("Hm</think> Yes", ("Hm", "Yes")),
        ("<think></think>Yes", ("", "Yes")),
        ("<think>Hm", ("Hm", None)),
        ("<think>Hm</think>\n", ("Hm", None)),
        ("<think>a</think>Write </think>", ("a", "Write </think>")),
        ("Use <think> and </think>.", (None, "Use <think> and </think>.")),
        ("[THINK]Hm[/THINK]Yes", ("Hm", "Yes")),
        ("<|channel>thought\nHm<channel|>Yes", ("Hm", "Yes")),
        (HARMONY, ("Hm", "Yes")),
        ("<|channel|>final<|message|>Yes", ("", "Yes")),
        (HARMONY.replace("final", "final <|constrain|>json"), ("Hm", "Yes")),
        ("<|channel|>final <|constrain|>json<|message|>{}", ("", "{}")),
        ("<|channel|>commentary<|message|>So<|end|><|channel|>final<|message|>Yes", ("So", "Yes")),
        *[(call, (call, None)) for call in CALLS],
        ("<|channel|>analysis<|message|>Hm<|end|>" + CALLS[0], ("Hm<|end|>" + CALLS[0], None)),
        ("Write <|channel|> first.", (None, "Write <|channel|> first.")),
        ("<mm:think>Hm</mm:think>Yes", ("Hm", "Yes")),
        (" to=user<|message|>Yes", ("", "Yes")),
    ],
)
def test_thoughts_and_answer(text, expected):
    assert thoughts.split(text) == expected


def test_a_log_begins_inside_thoughts_if_one_text_only_closes_them():
    assert thoughts.begin_unmarked(["Hm, so", "Hm</think>Yes"])
    assert not thoughts.begin_unmarked(["Yes", "<think>Hm</think>Yes"])


def test_gpt_oss_answers_under_a_format_and_not_with_a_call(monkeypatch):
    marks = ["<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>"]
    model = reasoner(tiny_models.CHAT, marks, special=True)
    for written, answer in [
        (HARMONY.replace("final", "final <|constrain|>json"), "Yes"),
        (CALLS[0], None),
    ]:
        new = script(monkeypatch, model, written)
        assert ap.generate(model, ["Hi"], samples=1, max_new_tokens=80)["text"][0] == answer
        spans = texts.spans(model, ["Hi"] * 2, [new, written]).values()
        pooled = [model.tokenizer.decode(span.ids[span.start :]) for span in spans]
        assert pooled == ([answer] * 2 if answer else [])
    assert not thoughts.begin_unmarked(CALLS)


@pytest.mark.parametrize("thinking", [False, True])
def test_the_switch_reaches_the_template(thinking):
    model = reasoner(SWITCHED)
    model.system, model.thinking = None, thinking
    options = {"enable_thinking": thinking}
    expected = model.tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], **options)
    assert texts.fitting_prompts(model, ["Hi"], 1)[0] == expected["input_ids"]
    assert model.tokenizer.decode(expected["input_ids"]).endswith("</think>") == (thinking is False)


@pytest.mark.parametrize(
    ("marks", "special"),
    [((), False), (("<think>", "</think>"), False), (("<think>", "</think>"), True)],
)
@pytest.mark.parametrize(("chat", "start"), [(SWITCHED, "<think>"), (OPENING, "")])
def test_only_the_answer_is_the_text_and_is_pooled(chat, start, marks, special, monkeypatch):
    model, written = reasoner(chat, marks, special), start + "Hé</think>\n\nÉa"
    new = script(monkeypatch, model, written)
    (row,) = ap.generate(model, ["Hi"], samples=1, max_new_tokens=40, thinking=True).to_dicts()
    assert (row["thinking"], row["text"], row["token_ids"]) == ("Hé", "Éa", new)

    turns = [{"role": "user", "content": "Hi"}]
    ids = model.tokenizer.apply_chat_template(turns, enable_thinking=True)["input_ids"] + new
    with torch.no_grad():
        layers = model.network(torch.tensor([ids]), output_hidden_states=True).hidden_states
    expected = [layer[0, -len("Éa".encode()) :].mean(0) for layer in layers]
    logged = "<think>Hé</think>\n\nÉa"
    for states in ap.encode(model, ["Hi"] * 3, [new, written, logged], thinking=True).values:
        np.testing.assert_allclose(states, expected, atol=5e-3, rtol=1e-3)


@pytest.mark.parametrize(("chat", "start"), [(tiny_models.CHAT, "<think>"), (OPENING, "")])
def test_a_model_that_always_thinks_may_never_answer(chat, start, monkeypatch, caplog):
    model = reasoner(chat)
    script(monkeypatch, model, start + "Well, let me see</think>Yes")
    (row,) = ap.generate(model, ["Hi"], samples=1, max_new_tokens=len(start) + 4).to_dicts()
    assert (row["thinking"], row["text"], row["truncated"]) == ("Well", None, True)
    assert "1 of 1 samples end before their answer" in caplog.text
    states = ap.encode(model, ["Hi"] * 3, [row["token_ids"], row["text"], "Yes"]).values
    assert np.isnan(states).all((1, 2)).tolist() == [True, True, False]


def test_an_answer_alone_closes_the_thoughts_that_the_template_opened():
    model = reasoner(OPENING)
    (span,) = texts.spans(model, ["Hi"], ["Yes"]).values()
    assert model.tokenizer.decode(span.ids[: span.start]).endswith("<think>\n</think>")
    assert model.tokenizer.decode(span.ids[span.start :]) == "Yes"


@pytest.mark.parametrize(("marks", "special"), [((), False), (("<think>", "</think>"), True)])
@pytest.mark.parametrize(("chat", "start"), [(SWITCHED, "<think>\n"), (OPENING, "")])
def test_the_thoughts_and_the_token_before_the_answer_are_pooled(chat, start, marks, special):
    model, turns = reasoner(chat, marks, special), [{"role": "user", "content": "Hi"}]
    asked = model.tokenizer.apply_chat_template(turns, enable_thinking=True)["input_ids"]
    parts = (start, "thinké", "\n</think>\n\n", "Yes")
    ids = [asked, *(model.tokenizer.encode(part, add_special_tokens=False) for part in parts)]
    ends, new = np.cumsum(list(map(len, ids))), [token for part in ids[1:] for token in part]
    with torch.no_grad():
        layers = model.network(torch.tensor([asked + new]), output_hidden_states=True).hidden_states
    plain = torch.cat(layers).numpy()
    for pooling, written, expected in [
        ("answer_start", None, plain[:, ends[0] - 1]),
        ("answer_start", [new], plain[:, ends[3] - 1]),
        ("thinking", [new], plain[:, ends[1] : ends[2]].mean(1)),
        ("thinking", ["".join(parts)], plain[:, ends[1] : ends[2]].mean(1)),
    ]:
        (found,) = ap.encode(model, ["Hi"], written, pooling=pooling, thinking=True).values
        np.testing.assert_allclose(found, expected, atol=5e-3, rtol=1e-3)


def test_without_thoughts_the_answer_is_drawn_from_the_prompts_last_token():
    chat, base = reasoner(SWITCHED), tiny_models.model()
    last, first = (ap.encode(chat, ["Hi?", ""], pooling=p).values for p in ("last", "answer_start"))
    assert np.isnan(first[1]).all() and not np.allclose(last[0], first[0])
    answered = ap.encode(chat, ["Hi?"], ["Yes"], pooling="answer_start").values
    np.testing.assert_array_equal(answered[0], first[0])
    np.testing.assert_array_equal(
        *(ap.encode(base, ["Hi"], pooling=p).values for p in ("last", "answer_start"))
    )
    mixed = ap.encode(chat, ["Hi"] * 2, ["Yes", "<think>a</think>b"], pooling="thinking")
    assert mixed.present.tolist() == [False, True]
    for written in (None, ["Yes"]):
        with pytest.raises(ap.UserError, match="needs continuations with thoughts"):
            ap.encode(chat, ["Hi"], written, pooling="thinking")
