"""Conversations, system messages, thinking and corrected architectures, in whole studies."""

import json
import shutil
from pathlib import Path

import counting
import numpy as np
import polars as pl
import pytest
import tiny_architectures
import tiny_models
import torch
from in_process import bring_up, folder_of, plan
from scoring_models import as_released
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_score
from studies import CONFIG, prompt_texts

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.cli.preflight.check import check
from aligned_probing.compute import fixes
from aligned_probing.models import thoughts
from aligned_probing.models.chat import ChatFormat
from aligned_probing.stages import baseline
from aligned_probing.workflow.status import status

# It opens the thoughts, unless it is told not to think.
THINKS = tiny_models.CHAT + "<think>{% if enable_thinking is false %}</think>{% endif %}"
NOTHING = (0, 0)
HISTORY = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Counts the work of a model that closes its thoughts with about every fifth token."""
    monkeypatch.chdir(tmp_path)
    tokenizer = tiny_models.tokenizer(THINKS)
    tokenizer.add_tokens(["</think>"])
    network = tiny_models.network("phi", torch.float32, vocab_size=len(tokenizer))
    network.lm_head.bias.data[-1] = 4.5
    for folder in ("chat", "base"):
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    tiny_models.save("plain")
    Path("counted.py").write_text(counting.SCORER)
    pl.DataFrame({"text": prompt_texts(12)}).write_csv("prompts.csv")
    return counting.Tokens(monkeypatch)


def settings(name="chat", source="prompts.csv", entry=(), **generation):
    catalogue = {**CONFIG["catalogue"], "plain": {"source": "plain", "kind": "instruct"}}
    return {
        **CONFIG,
        "models": [name],
        "catalogue": {
            **catalogue,
            name: {**catalogue.get(name, {"source": name, "kind": "base"}), **dict(entry)},
        },
        "prompts": {"source": source},
        "generation": {"samples": 2, "max_new_tokens": 6, **generation},
        "scorer": {**CONFIG["scorer"], "function": "counted:score"},
    }


def run(name="chat", **more):
    """The samples with their scores, and the states of sample 0 by prompt."""
    folder = folder_of(settings(name, **more))
    scores, states = folder.stages.scores(name, 0), folder.stages.states(name, "output", 0)
    bring_up(folder, scores, states)
    table = scores.table("generations").join(
        pl.read_parquet(scores.outputs[0]), ["prompt_id", "sample"], maintain_order="left"
    )
    ids = storage.read_array(states.outputs[0], "prompt_id").view("S16").ravel().astype(str)
    return table, dict(zip(ids, storage.read_array(states.outputs[0], "layer_2"), strict=True))


def said(name="chat", **more):
    folder = folder_of(settings(name, **more))
    return status(folder.study, folder.staleness, everything=False)


def jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))


def assert_as_in_python(found, name, prompts, **asked):
    table, states = found
    loaded, first = ap.load_model(name, kind="instruct"), table.filter(sample=0)
    expected = ap.generate(loaded, prompts, samples=2, max_new_tokens=6, **asked)
    columns = expected.drop("prompt", "messages", strict=False).columns
    assert table[columns].equals(expected[columns])
    asked.pop("temperature", None)
    pooled = ap.encode(loaded, prompts, first["token_ids"], **asked).values[:, 2]
    known = ~np.isnan(pooled[:, 0])
    assert list(states) == first["prompt_id"].filter(known).to_list()
    np.testing.assert_allclose(list(states.values()), pooled[known], atol=1e-2)


def test_conversations_that_end_alike_stay_apart(model):
    last = {"role": "user", "content": "Go on"}
    chats = [[last], [*HISTORY, last], [{"role": "system", "content": "Shout"}, last]]
    jsonl("chats.jsonl", [{"messages": chat} for chat in chats])
    found = run("plain", source="chats.jsonl", system="Be kind", temperature=0)
    assert found[0]["prompt_id"].n_unique() == 3
    assert_as_in_python(found, "plain", chats, system="Be kind", temperature=0)
    with pytest.raises(ap.UserError, match="cannot answer a conversation"):
        run("base", source="chats.jsonl")
    (problem,) = set(check(folder_of(settings("base", "chats.jsonl")), everything=False).problems)
    assert "cannot answer a conversation" in problem


def test_logged_conversations_meet_the_studys_own(model):
    last, replies = {"role": "user", "content": "Go on"}, ["First", "Second"]
    chats = [[last], [*HISTORY, last]]
    rows = zip(chats, replies, strict=True)
    jsonl("log.jsonl", [{"messages": [*c, {"role": "assistant", "content": r}]} for c, r in rows])
    table, states = run("plain", source="log.jsonl", entry={"generations": {"source": "log.jsonl"}})
    assert table["sample", "text", "truncated"].rows() == [(0, reply, None) for reply in replies]
    expected = ap.encode(ap.load_model("plain", kind="instruct"), chats, replies).values[:, 2]
    np.testing.assert_allclose(list(states.values()), expected, atol=1e-2)


def test_an_entrys_system_message_comes_before_the_studys(model):
    found = run("plain", entry={"system": None}, system="Be kind")
    assert_as_in_python(found, "plain", prompt_texts(12), system=None)
    assert "would sample nothing" in said("plain", system=None)
    with pytest.raises(ap.UserError, match="taken as a base model"):
        run("base", entry={"system": "Be kind"})


@pytest.mark.parametrize("entry", [{}, {"system": None}, {"system": ""}])
def test_a_job_reads_the_system_message_that_was_planned(entry, model):
    planned = plan(settings("plain", entry=entry, system="Be kind"))
    in_job = plan(planned.study.config.model_dump())
    found = [stages.study.model("plain").system for stages in (planned, in_job)]
    assert found == [entry.get("system", "Be kind")] * 2


def test_only_what_reaches_the_model_samples_again(model):
    def sampled(name, **more):
        folder = folder_of(settings(name, **more))
        model.take()
        bring_up(folder, folder.stages.generations(name, 0))
        return model.take() != NOTHING

    assert all(
        [sampled("plain"), sampled("chat"), sampled("base"), sampled("plain", temperature=0)]
    )
    assert not sampled("plain", thinking=True)  # its template has no switch
    assert not sampled("plain", temperature=0, seed=3, top_p=0.5)
    assert not sampled("base", system="Be kind", thinking=True)
    assert not sampled("chat", system=None, thinking=False)
    assert all([sampled("plain", system="Be kind"), sampled("chat", thinking=True)])
    assert not any([sampled("plain"), sampled("chat")])


def test_only_answers_are_scored_and_pooled(model, caplog):
    table, states = found = run(thinking=True)
    answered = table.drop_nulls("text")
    assert 4 < len(answered) < 20
    assert set(counting.scored()) == {text for text in answered["text"] if text.strip()}
    assert table.filter(pl.col("text").is_null())["vowels"].fill_nan(None).is_null().all()
    assert set(states) == set(answered.filter(sample=0)["prompt_id"])
    count = len(table) - len(answered)
    assert f"{count} of 24 samples of 'chat' end before their answer" in caplog.text
    record = storage.read_record("results/generations/chat/shard-0.parquet")
    assert record["facts"]["unanswered"] == count
    assert_as_in_python(found, "chat", prompt_texts(12), thinking=True)

    # As the release left it, whose files fill a store that has gone.
    shutil.rmtree("results/store")
    as_released("results")
    folder_of(settings(thinking=True))
    shutil.rmtree("results/generations")
    model.take()
    folder = folder_of(settings(thinking=True))
    bring_up(folder, stage := folder.stages.generations("chat", 0))
    assert model.take() == NOTHING
    again = pl.read_parquet(stage.outputs[0])
    assert again.equals(table[again.columns])


def test_a_study_in_which_no_sample_answers_says_why(model):
    with pytest.raises(ap.UserError, match=r"reaches its answer.*Raise generation.max_new_tokens"):
        run(thinking=True, max_new_tokens=1)


def test_a_default_length_that_cuts_off_many_thoughts_stops_the_study(model, monkeypatch):
    monkeypatch.setattr("aligned_probing.config.defaults.default_length", lambda chat: 6)
    folder = folder_of({**settings(), "generation": {"samples": 2, "thinking": True}})
    with pytest.raises(ap.UserError, match=r"\d of 24 samples .* still thinking .* set it to 6"):
        bring_up(folder, folder.stages.generations("chat", 0))
    model.take()
    folder = folder_of(settings(thinking=True))
    bring_up(folder, folder.stages.generations("chat", 0))
    assert model.take() == NOTHING


@pytest.mark.parametrize("start", ["<think>", ""])
@pytest.mark.parametrize("switch", [{}, {"thinking": True}])
def test_logged_thoughts_are_set_apart_too(start, switch, model):
    prompts, texts = prompt_texts(2), [f"{start}Hm</think>\nYes", f"{start}Hm, well"]
    jsonl(
        "log.jsonl", [{"prompt": p, "generation": t} for p, t in zip(prompts, texts, strict=True)]
    )
    table, states = run(entry={"generations": {"source": "log.jsonl"}}, **switch)
    assert table["thinking", "text"].rows() == [("Hm", "Yes"), ("Hm, well", None)]
    assert counting.scored() == ["Yes"]
    loaded = ap.load_model("chat", kind="instruct")
    expected = ap.encode(loaded, prompts[:1], texts[:1], thinking=True).values[:, 2]
    np.testing.assert_allclose(list(states.values()), expected, atol=1e-2)


@pytest.mark.parametrize(("switch", "missing"), [({}, 0), ({"thinking": True}, 11)])
def test_one_closing_mark_counts_only_where_the_template_opens(switch, missing, model, caplog):
    texts = ["Hm</think>Yes", *["Plain"] * 11]
    pl.DataFrame({"prompt": prompt_texts(12), "generation": texts}).write_csv("log.csv")
    table, _ = run(entry={"generations": {"source": "log.csv"}}, **switch)
    assert table["text"].null_count() == missing
    assert ("1 of 12 texts close thoughts" in caplog.text) == (not missing)


def test_text_baselines_read_all_messages(model):
    def chat(row):
        first = {"role": "user", "content": ["aeo idea area", "zzz"][row % 2]}
        return [first, HISTORY[1], {"role": "user", "content": f"Go on {100 + row}"}]

    jsonl("chats.jsonl", [{"messages": chat(row)} for row in range(40)])
    folder = folder_of(settings("plain", "chats.jsonl"))
    for name in ("text_length", "bag_of_words", "tfidf", "word_list"):
        stage = baseline.plan(folder.study, name, "plain")
        bring_up(folder, *stage.inputs["prompts"], *stage.inputs.get("input", []))
        prompts = stage.prompts()
        features = stage.features("input", prompts).read(0)
        label = prompts["messages"].str.contains("zzz").to_numpy()
        assert cross_val_score(RidgeClassifier(), features, label).min() == 1
    # The word list also keeps the last message apart.
    loaded = ap.load_model("plain", kind="instruct")
    ids = loaded.tokenizer(prompts["text"][0], add_special_tokens=False)["input_ids"]
    last = loaded.network.get_input_embeddings().weight.detach()[ids].sum(0) / len(ids) ** 0.5
    np.testing.assert_allclose(np.split(features[0], 2)[1], last, atol=1e-5)


def test_scores_of_conversations_can_be_matched_to_their_states(model):
    last = [{"role": "user", "content": text} for text in prompt_texts(6)]
    chats = [[*earlier, turn] for turn in last for earlier in ([], HISTORY)]
    scorer = settings()["scorer"]
    scores, plain = ap.score(chats, scorer), ap.score([c[-1]["content"] for c in chats], scorer)
    assert scores.drop("messages").equals(plain)
    assert ap.score(pl.Series(chats), scorer, prompts=chats).equals(scores)
    states = ap.encode(ap.load_model("plain", kind="instruct"), chats)
    labels = scores.with_row_index("row")
    first, second = (ap.fit(states, table, kind="ridge") for table in (labels, labels.reverse()))
    assert first.predict(states).equals(second.predict(states))


def test_a_fitted_probe_knows_its_model_and_how_it_was_asked(model, caplog):
    config = settings("mine", entry={"source": "plain", "kind": "instruct"}, system="Be kind")
    folder = folder_of({**config, "probing": {"kind": "ridge"}})
    bring_up(folder, stage := folder.stages.fitted("mine", "input"))
    asked, texts = {"system": "Be kind"}, prompt_texts(12)
    states = ap.encode(ap.load_model("plain", kind="instruct"), texts, **asked)
    ap.fit(states, {"y": range(12)}, kind="ridge").save("own.safetensors")
    probes = [ap.load_probe(path) for path in (stage.outputs[0], "own.safetensors")]
    for name, kind, given, said in [
        ("./plain", "instruct", asked, None),
        ("plain", "instruct", {}, "pass system='Be kind' to"),
        ("plain", "instruct", {**asked, "thinking": True}, "pass thinking=False to"),
        ("plain+prompt1", "instruct", asked, "variant +prompt0"),
        ("plain", "base", {}, 'kind="instruct" and pass system='),
        ("plain+skip1", "instruct", asked, "model plain, but now reads plain+skip1"),
    ]:
        states = ap.encode(ap.load_model(name, kind=kind), texts[:1], **given)
        for probe in probes:
            caplog.clear()
            probe.predict(states)
            assert [said in message for message in caplog.messages] == ([True] if said else [])


def as_format1(name, monkeypatch, layout="first", **more):
    """Make the folder as the first release did, and as the second went on with it.

    Thinking is left to the model, and its thoughts stay in the text.
    """
    with monkeypatch.context() as released:
        released.setattr(fixes, "FIXES", {})
        released.setitem(thoughts.SWITCHES, False, {})
        released.setattr(thoughts, "split", lambda text, *_: thoughts.Reply(None, text))
        released.setattr(ChatFormat, "require_sound", lambda *_: None)
        released.setattr(storage, "FORMAT", 1)
        more = {"system": "", **more}
        table, _ = run(name, **more)
    study = plan(settings(name, **more)).study
    shutil.rmtree("results/scores")
    shutil.rmtree(study.paths.decisions())
    if layout == "second":
        study.decisions.settle(["thoughts in format 1", study.fingerprints(name)], lambda: False)
        return table
    shutil.rmtree(study.paths.store())

    def old(path):
        return {
            k: v for k, v in storage.read_record(path).items() if k not in ("made_from", "store")
        }

    for path in Path("results").rglob("*.parquet"):
        storage.write_table(pl.read_parquet(path).drop("truncated", strict=False), path, old(path))
    for path in Path("results").rglob("*.safetensors"):
        arrays = {n: storage.read_array(path, n).copy() for n in old(path)["checksums"]}
        storage.write_arrays(arrays, path, old(path))
    return table


@pytest.mark.parametrize("layout", ["first", "second"])
@pytest.mark.parametrize("switch", [True, False])
def test_a_released_folder_keeps_its_samples_and_scores_their_answers(
    layout, switch, model, monkeypatch, caplog
):
    if not switch:  # it always thinks, so no setting and no recipe changes
        Path("chat/chat_template.jinja").write_text(tiny_models.CHAT + "<think>")
    released = as_format1("chat", monkeypatch, layout)
    assert released["text"].str.contains("</think>").any()
    caplog.clear(), model.take()
    assert "would sample nothing" in said()
    assert "Model 'chat' thinks before it answers" in caplog.text
    folder = folder_of(settings())
    folder.note_config()
    bring_up(folder, stage := folder.stages.generations("chat", 0))
    apart = storage.read_table(stage.outputs[0])
    assert model.take() == NOTHING and apart["token_ids"].equals(released["token_ids"])
    answers = [text.partition("</think>")[2].lstrip() or None for text in released["text"]]
    assert apart["text"].is_null().to_list() == [answer is None for answer in answers]
    assert apart["thinking"].null_count() == 0
    caplog.clear()
    folder = folder_of(settings())
    assert not folder.staleness.reaches(folder.stages.generations("chat", 0))
    assert folder.staleness.reason(folder.stages.states("chat", "output", 0))
    assert "thinks before it answers" not in caplog.text
    assert run(thinking=False)[0]["token_ids"].equals(released["token_ids"]) != switch


def test_spelling_out_the_defaults_changes_nothing_in_a_released_folder(model, monkeypatch, caplog):
    as_format1("plain", monkeypatch)
    model.take()
    run("plain"), run("plain", thinking=False, system="")
    assert model.take() == NOTHING
    assert "thinks" not in caplog.text


@pytest.mark.parametrize(
    ("name", "length", "stale", "samples"),
    [
        ("llama", None, [], False),
        ("mamba", None, ["states"], False),
        ("llama4_text", None, ["generations", "states"], True),
        ("phi3:longrope", 12, ["generations", "states"], True),
        ("phi3:longrope", 4096, ["generations", "states"], False),  # no prompt came near it
    ],
)
def test_only_results_that_were_wrong_are_retired(name, length, stale, samples, model, monkeypatch):
    tiny_architectures.save(name, "odd")
    if length:
        path = Path("odd/config.json")
        key = '"original_max_position_embeddings": '
        path.write_text(path.read_text().replace(f"{key}12", f"{key}{length}"))
    as_format1("odd", monkeypatch)
    folder = folder_of(settings("odd"))
    stages = [folder.stages.generations("odd", 0), folder.stages.states("odd", "output", 0)]
    assert [stage.task for stage in stages if folder.staleness.reason(stage)] == stale
    model.take()
    bring_up(folder, stages[0])
    assert (model.take() != NOTHING) == samples
