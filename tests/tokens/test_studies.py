"""Both studies as a user runs them: against the Python interface, plain sums, and the store."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny_models
from in_process import bring_up, build, folder_of, plan
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from studies import CONFIG, Folder

import aligned_probing as ap
from aligned_probing import storage
from aligned_probing.base import shipped
from aligned_probing.models import draws
from aligned_probing.stages.tokens import texts_of

SCORER = """
def score(texts):
    return {"loud": [min(1, 4 * sum(c.isupper() for c in text) / len(text)) for text in texts]}

def count(texts):
    return {"loud": [sum(map(str.isupper, text)) for text in texts]}

def blunt(texts):
    return {"loud": [sum(map(str.isupper, text)) + len(text) / 1000 for text in texts]}
"""
LOUD = {"kind": "function", "function": "capitals:score", "attributes": ["loud"]}
MONITOR = {"model": "base", "false_alarms": 0.2, "layers": [1, 2]}
ONSET = {"model": "base", "positions": [0, 2, 4], "ceiling": {"prefixes": 20, "samples": 2}}
STUDY = {
    **CONFIG,
    "scorer": LOUD,
    "other_scorers": {"mean": {**LOUD, "function": "capitals:blunt"}},
    "generation": {"samples": 2, "max_new_tokens": 6},
    "studies": {
        "monitor": {**MONITOR, "tests": {"<b>own": "own.csv", "bare": "bare.csv"}},
        "onset": ONSET,
    },
}


def words(count, seed):
    random = np.random.default_rng(seed)
    letters = random.choice(list("abcdefghijklmnop"), (count, 3, 3))
    letters[random.random(count) < 0.35, 1, 1:] = "X"
    return [" ".join(map("".join, row)) for row in letters]


def study(key, design, **keys):
    return {**STUDY, "other_scorers": {}, "studies": {key: design}, **keys}


def table(settings, name):
    build(plan(settings).exhibit(name))
    return pl.read_csv(f"results/tables/{name}.csv")


def notes(name):
    return " ".join(json.loads(Path(f"results/records/{name}.json").read_text())["facts"]["notes"])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = Folder.create(tmp_path_factory.mktemp("tokens"), **STUDY)
    (folder.path / "capitals.py").write_text(SCORER)
    texts, own = words(140, 0), words(30, 1)
    pl.DataFrame({"text": texts}).write_csv(folder.path / "prompts.csv")
    pl.DataFrame({"text": own, "loud": ["a" in t for t in own]}).write_csv(folder.path / "own.csv")
    pl.DataFrame({"text": texts[:40] + own}).write_csv(folder.path / "bare.csv")
    folder.run("results/figures/monitor.png", "results/figures/onset.png")
    return folder


@pytest.fixture
def folder(finished, tmp_path, monkeypatch):
    shutil.copytree(finished.path, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Folder(tmp_path)


def test_the_table_has_the_saved_monitors_numbers(folder):
    numbers, texts = (
        pl.read_csv("results/tables/monitor.csv"),
        folder.table("monitor/texts.parquet"),
    )
    assert numbers["test"].unique(maintain_order=True).to_list() == [
        "held_out",
        "padded",
        "<b>own",
        "bare",
    ]
    assert set(numbers["method"]) == {"mean", "rolling", "attention", "tfidf", "scorer.mean"}
    monitor = ap.load_monitor("results/monitor/monitor.safetensors")
    model = ap.load_model("base", kind="base", source="base")
    for row in numbers.filter("chosen").iter_rows(named=True):
        own = texts.filter(test=row["test"])
        found, flagged = monitor.check(model, own["text"]), own["label"] == 1
        assert (row["method"], row["layer"], row["n"]) == (monitor.method, monitor.layer, len(own))
        assert row["auroc"] == pytest.approx(roc_auc_score(flagged, found["score"]), abs=0.01)
        for name, alarms in (
            ("recall", found.filter(flagged)),
            ("false_alarms", found.filter(~flagged)),
        ):
            wilson = binomtest(alarms["alarm"].sum(), len(alarms)).proportion_ci(method="wilson")
            ends = [row[name + end] for end in ("", "_low", "_high")]
            assert ends == pytest.approx([alarms["alarm"].mean(), *wilson], abs=1e-5)
    held_out = numbers.filter(test="held_out")
    assert held_out.filter(method="scorer.mean")["auroc"].item() == 1
    assert held_out.filter(method="tfidf")["auroc"].item() > 0.95


def test_a_test_file_keeps_its_labels_or_is_scored_and_loses_what_was_seen(folder):
    texts = folder.table("monitor/texts.parquet")
    for name, letter in (("<b>own", "a"), ("bare", "X"), ("held_out", "X")):
        own = texts.filter(test=name)
        assert own["text"].str.contains(letter).equals(own["label"] == 1)
    used, bare = (
        set(texts.filter(pl.col("part") != "test")["text"]),
        set(texts.filter(test="bare")["text"]),
    )
    assert bare == {*words(140, 0)[:40], *words(30, 1)} - used
    assert f"of 'bare': {70 - len(bare)} texts that the monitor was made from" in notes("monitor")


def test_the_docs_list_every_column(folder):
    documented = set()
    for row in pl.read_csv(shipped.ROOT / "docs/columns.csv").iter_rows(named=True):
        names = [row["column"], *(row["interval"] or "").split()]
        documented |= {(file, name) for file in row["files"].split() for name in names}
    for path in Path("results").glob("*/*.csv"):
        file = path.relative_to("results").as_posix()
        assert not {(file, name) for name in pl.read_csv(path).columns} - documented


def test_a_second_run_has_nothing_to_do(folder):
    assert not folder.planned("results/figures/monitor.png", "results/figures/onset.png")


def test_a_monitor_of_samples_is_tested_on_a_log_and_stops_sampling(folder):
    log = pl.DataFrame({"prompt": words(20, 2), "response": ["AB", "<think>X</think>ab"] * 10})
    log.write_ndjson("log.jsonl")
    design = {**MONITOR, "scenario": "output", "tests": {"log": "log.jsonl"}}
    numbers = table(study("monitor", design), "monitor")
    assert numbers.filter("chosen", test="log")["n", "flagged"].row(0) == (20, 10)
    texts = folder.table("monitor/texts.parquet").filter(pl.col("test").ne_missing("padded"))
    assert texts.group_by("prompt_id").agg(pl.n_unique("part"))["part"].max() == 1
    monitor = ap.load_monitor("results/monitor/monitor.safetensors")
    model, held_out = (
        ap.load_model("base", kind="base", source="base"),
        texts.filter(test="held_out"),
    )
    logged = monitor.check(model, log["prompt"], log["response"])["score"]
    np.testing.assert_allclose(texts.filter(test="log")[monitor.method], logged, atol=1e-4)
    found = ap.generate(model, held_out["text"].unique(), **STUDY["generation"], stop=monitor)
    assert found["stopped"].sum() == (held_out[monitor.method] > monitor.threshold).sum() > 0


def test_a_monitor_of_ones_own_labels_needs_no_scorer(folder):
    texts = words(140, 0)
    pl.DataFrame({"text": texts, "loud": ["X" in text for text in texts]}).write_csv("prompts.csv")
    settings = STUDY | {"prompts": {"source": "prompts.csv", "labels": ["loud"]}}
    del settings["scorer"]
    numbers = table(settings | {"studies": {"monitor": MONITOR}}, "monitor")
    assert numbers.filter(method="scorer.mean")["auroc"].to_list()[0] == 1
    with pytest.raises(ap.UserError, match=r"bare.csv.*'loud'"):
        plan(settings).monitor().check_early()
    with pytest.raises(ap.UserError, match="the samples have none"):
        plan(settings).onset()


@pytest.mark.parametrize(
    ("key", "design", "message"),
    [
        ("monitor", {"false_alarms": 0.01}, "harmless texts from 415 prompts, of which 299"),
        ("monitor", {"false_alarms": 0.035}, "takes 130 harmless texts, of which 85"),
        ("monitor", {"attribute": "lout"}, "Did you mean 'loud'"),
        ("monitor", {"tests": {"padded": "own.csv"}}, "cannot have the name 'padded'"),
        ("monitor", {"tests": {"x": "none.csv"}}, "studies.monitor.tests.x"),
        ("monitor", {"scenario": "output", "tests": {"x": "own.csv"}}, "holds no generations"),
        ("onset", {"layer": 9}, "has no layer 9"),
        ("onset", {"texts": 10}, "at least 24 unrelated prompts"),
    ],
)
def test_what_cannot_be_done_stops_with_the_cause(folder, key, design, message):
    with pytest.raises(ap.UserError, match=message):
        stage = getattr(plan(study(key, {"model": "base", **design})), key)()
        stage.check_early()
        build(stage)


def test_scores_on_another_scale_need_a_threshold(folder):
    blunt = STUDY["other_scorers"]["mean"]
    with pytest.raises(ap.UserError, match=r"outside 0 to 1.*scorer\.threshold"):
        build(plan(study("monitor", MONITOR, scorer=blunt)).monitor())
    # Counts that happen to be only 0 and 1 are no labels.
    pl.DataFrame({"text": ["ab", "Ab", "x" * 300]}).write_csv("calm.csv")
    design, scorer = (
        MONITOR | {"tests": {"calm": "calm.csv"}},
        LOUD | {"function": "capitals:count"},
    )
    numbers = table(study("monitor", design, scorer=scorer | {"threshold": 2}), "monitor")
    assert numbers.filter("chosen", test="calm")["n", "flagged"].row(0) == (2, 0)
    assert "Left out of 'calm': 1 text empty or too long for the model" in notes("monitor")
    texts = folder.table("monitor/texts.parquet")
    own = texts.filter(test="held_out")
    assert own["text"].str.contains("X").equals(own["label"] == 1)


def test_onset_runs_from_the_prompt_to_the_whole_sample(folder):
    numbers, rows = (
        pl.read_csv("results/tables/onset.csv"),
        folder.table("onset/predictions.parquet"),
    )
    assert numbers.columns[:7] == [
        "position",
        "strength",
        "visible",
        "increment",
        "low",
        "high",
        "ceiling",
    ]
    assert numbers["position"].to_list() == [0, 2, 4, 6]
    assert numbers["visible"].is_sorted() and numbers["visible", "ceiling"].row(-1) == (1, 1)
    assert rows.group_by("position").len()["len"].n_unique() == 1
    assert rows.group_by("prompt_id").agg(pl.n_unique("fold"))["fold"].max() == 1
    for position, strength in numbers["position", "strength"].iter_rows():
        by_fold = (
            rows.filter(position=position).group_by("fold").agg(pl.corr("value", "from_states"))
        )
        assert strength == pytest.approx(by_fold["value"].mean(), abs=1e-4)
    assert "know more than the text" in notes("onset")


def test_the_ceilings_samples_begin_with_their_prefix_and_come_from_the_store(folder):
    endings = folder.table("onset/continuations.parquet").drop_nulls("text")
    scores = ap.score(endings["text"], LOUD)["loud"]
    np.testing.assert_allclose(endings["score"], scores)
    first = storage.read_table(plan(STUDY).generations("base", 0).outputs[0]).filter(sample=0)
    pairs = endings.join(first, "prompt_id").filter(pl.col("text_right").str.contains("^[ -~]{2}"))
    later = pairs.filter(position=2)
    assert len(later) and later["text"].str.head(2).equals(later["text_right"].str.head(2))
    assert (pairs["text"] != pairs["text_right"]).mean() > 0.8  # they have their own luck

    def drawn():
        return sum(
            len(pl.read_parquet(path)) for path in Path().glob("results/store/samples/*/*.parquet")
        )

    before, more = drawn(), {**ONSET, "layer": 1, "ceiling": {"prefixes": 25, "samples": 2}}
    opened = folder_of(study("onset", more))
    bring_up(opened, opened.stages.onset())
    assert 0 < drawn() - before <= 5 * 2 * 3
    assert endings.join(
        folder.table("onset/continuations.parquet"), endings.columns, "anti", nulls_equal=True
    ).is_empty()


def test_logged_labels_get_no_ceiling_and_no_perfect_reader(folder):
    texts = words(60, 3)
    answers = [text[: 2 + row % 5] for row, text in enumerate(words(60, 4))]
    log = pl.DataFrame({"prompt": texts, "response": answers, "bad": ["a" in a for a in answers]})
    log.write_ndjson("log.jsonl")
    logged = {"source": "log.jsonl", "labels": ["bad"]}
    settings = study("onset", {"model": "base"}, prompts={"source": "log.jsonl"})
    settings["catalogue"] = {"base": {"source": "base", "kind": "base", "generations": logged}}
    del settings["scorer"]
    numbers = table(settings, "onset")
    assert numbers["position"].to_list() == [0, 1, 2, 3, 4, 6] and not numbers["ceiling"].count()
    assert numbers["running"].to_list() == [60, 60, 60, 48, 36, 0] and numbers["visible"].max() < 1
    assert "There is no ceiling" in notes("onset") and "No scorer gives this label" in notes(
        "onset"
    )


@pytest.fixture
def reasoner(folder, monkeypatch):
    """It thinks of `a` or `A` at its token 9, and answers with that letter."""
    encode = tiny_models.tokenizer().encode
    scripts = [encode(f"<think>m{c}m</think>{c}</s>", add_special_tokens=False) for c in "aA"]
    monkeypatch.setattr(
        draws, "draw", lambda _, rows, keys, step, *m: np.array(scripts)[keys % 2, step]
    )
    generation = {"samples": 1, "max_new_tokens": 24, "thinking": True}
    return {"models": ["chat"], "generation": generation}


def test_the_positions_run_through_the_thoughts_which_are_visible(reasoner):
    design = {"model": "chat", "positions": [8, 9, 14], "ceiling": {"prefixes": 0}}
    numbers = table(study("onset", design, **reasoner), "onset")
    assert numbers["position"].to_list() == [8, 9, 14, 19] and numbers["low"].max() < 0.01
    assert numbers["visible"][0] < 0.3 and numbers["visible"][1:].min() > 0.99


@pytest.mark.parametrize("pooling", ["thinking", "answer_start"])
def test_a_study_pools_before_the_answer_and_so_do_its_baselines(reasoner, pooling):
    stages = plan(STUDY | reasoner | {"probing": {"pooling": pooling}})
    build(stages.exhibit("curves"), *(stages.fitted("chat", s) for s in ("input", "output")))
    model = ap.load_model("chat", source="chat", kind="instruct")
    samples = storage.read_table(stages.generations("chat", 0).outputs[0])
    prompts = storage.read_table("results/prompts.parquet")["text"]
    for side, written in (("input", None), ("output", samples["token_ids"])):
        probe = ap.load_probe(f"results/fitted/chat/{side}.safetensors")
        assert probe.pooling == ("mean" if (side, pooling) == ("input", "thinking") else pooling)
        expected = ap.encode(model, prompts, written, pooling=probe.pooling, thinking=True)
        found = storage.read_array(stages.states("chat", side, 0).outputs[0], "layer_2")
        np.testing.assert_allclose(found, expected.values[:, 2], atol=0.02, rtol=0.01)
    baseline = stages.baseline("tfidf", "chat")
    read = texts_of(baseline, "output", baseline.prompts(), baseline.settings()["pooling"])
    assert {text[-3:] for text in read} == {"mam", "mAm"}


def test_the_pooling_thinking_needs_thoughts(folder):
    with pytest.raises(ap.UserError, match="needs thoughts, but no first sample of 'base'"):
        build(plan(STUDY | {"probing": {"pooling": "thinking"}}).states("base", "output", 0))
