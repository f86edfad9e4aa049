"""Scorers that see the row, in studies."""

import json
import shutil
import sys
from pathlib import Path

import counting
import polars as pl
import pytest
from commands import forget_modules_in
from in_process import bring_up, folder_of
from studies import CONFIG, Folder

import aligned_probing as ap
from aligned_probing.base.names import prompt_id
from aligned_probing.compute.stored_function import WITNESSES
from aligned_probing.scoring.match import Match
from aligned_probing.stages import generations

MODULE = """
import json, os

def score(texts, rows):
    with open("scored.log", "a") as log:
        log.writelines(json.dumps({"text": t, **row}) + "\\n" for t, row in zip(texts, rows))
    shift = float(os.environ.get("SHIFT", 0))
    return {"x": [row.get("key", 0) and row["key"] + len(row["messages"]) + shift for row in rows]}
"""
FUNCTION = {"kind": "function", "function": "seen:score", "attributes": ["x"], "columns": ["key"]}
MATCH = {"kind": "match", "gold": "key", "how": "number"}
SURE = [("user", "Is 7 prime?"), ("assistant", "Yes"), ("user", "Are you sure?")]
TALK = [{"role": role, "content": content} for role, content in SURE]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Folder.create(tmp_path_factory.mktemp("template")).path


@pytest.fixture(autouse=True)
def working_folder(template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "study"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("seen.py").write_text(MODULE)
    yield
    forget_modules_in(Path.cwd())


def write(name, rows):
    Path(name).write_text("\n".join(map(json.dumps, rows)))


def study(keys, scorer, prompts=None, **more):
    prompts = prompts or [f"Question {number}" for number in range(len(keys))]
    write("rows.jsonl", [{"prompt": p, "key": key} for p, key in zip(prompts, keys, strict=True)])
    return {**CONFIG, "prompts": {"source": "rows.jsonl"}, "scorer": scorer, **more}


def scores(settings, model="base"):
    folder = folder_of(settings)
    stages = [folder.stages.scores(model, shard) for shard in folder.study.shards]
    bring_up(folder, *stages)
    return pl.concat(pl.read_parquet(stage.outputs[0]) for stage in stages)


def test_a_corrected_gold_rescores_its_prompt_and_samples_nothing(monkeypatch):
    asked, score, model = [], Match.score, counting.Tokens(monkeypatch)
    monkeypatch.setattr(Match, "score", lambda s, t, g: asked.extend(g) or score(s, t, g))
    run = Folder(Path.cwd())
    for keys in ([11, 12, 13, 14], [11, 12, 99, 14]):
        asked.clear(), model.take()
        run.configure(**study(keys, MATCH))
        run.run("results/tables/behavior.csv")
    assert set(asked) == {"99"} and len(asked) <= CONFIG["generation"]["samples"]
    assert model.take() == (0, 0)


def test_a_corrected_cell_rescores_its_prompt_and_a_changed_function_stops(monkeypatch):
    keys, model = list(range(1, 21)), counting.Tokens(monkeypatch)
    before = scores(study(keys, FUNCTION))
    assert set(before["x"].drop_nulls()) == {key + 1 for key in keys}
    assert len(counting.scored()) > 3 * WITNESSES and model.take()[1]

    after = scores(study([99, *keys[1:]], FUNCTION))
    assert after["x"].equals(before["x"].replace(2, 100)) and model.take() == (0, 0)
    others = [row for row in counting.scored() if row["prompt"] != "Question 0"]
    assert 0 < len(others) <= WITNESSES

    monkeypatch.setenv("SHIFT", "50")
    with pytest.raises(ap.UserError, match="cannot be joined"):
        scores(study([98, *keys[1:]], FUNCTION))


def logged(prompts, answers):
    pairs = zip(prompts, answers, strict=True)
    write("log.jsonl", [{"prompt": prompt, "generation": answer} for prompt, answer in pairs])
    chat = {**CONFIG["catalogue"]["chat"], "generations": {"source": "log.jsonl"}}
    return {"models": ["chat"], "catalogue": {"chat": chat}}


def test_a_function_gets_the_same_rows_in_a_study_and_in_python():
    prompts, keys = [TALK, "Are you sure?", [TALK[0], *TALK]], [10, 10, None]
    log = logged(prompts, ["<think>Hm</think>Yes", "Yes", "Yes"])
    settings = study(keys, FUNCTION, prompts, **log)
    assert sorted(scores(settings, "chat")["x"].fill_null(-1)) == [-1, 11, 13]
    seen = sorted(counting.scored(), key=json.dumps)
    row = {"text": "Yes", "prompt": "Are you sure?", "key": 10}
    assert {**row, "messages": TALK, "thinking": "Hm"} in seen
    assert {**row, "messages": TALK[-1:], "thinking": None} in seen

    given = {"prompts": prompts, "thinking": ["Hm", None, None], "columns": {"key": keys}}
    assert ap.score(["Yes"] * 3, FUNCTION, **given)["x"].to_list() == [13, 11, None]
    assert sorted(counting.scored(), key=json.dumps) == seen

    scores(settings, "chat")  # the missing score is tried again
    assert None in [row["key"] for row in counting.scored()]


def test_a_second_scorer_may_match():
    prompts = list("abcde")
    log = logged(prompts, ["It is 1", "", "<think>3", "4", "4"])
    others = {"other_scorers": {"gold": MATCH}}
    folder = folder_of(study([1, 2, 3, None, 5], CONFIG["scorer"], prompts, **log, **others))
    bring_up(folder, stage := folder.stages.other_scores("gold", "chat", 0))
    table = pl.read_parquet(stage.outputs[0]).join(
        pl.read_parquet("results/prompts.parquet"), "prompt_id"
    )
    assert table.sort("text")["correct"].to_list() == [1, None, None, None, 0]


@pytest.mark.parametrize(
    ("keys", "prompts", "scorer", "message"),
    [
        ([1, 2], "ab", MATCH | {"gold": "kee"}, "no column 'kee'"),
        ([1, 2], "ab", FUNCTION | {"columns": ["kee"]}, "no column 'kee'"),
        ([1, 2], "ab", FUNCTION | {"columns": ["thinking"]}, "every row has that key"),
        ([1, 2, 3], "aba", FUNCTION, "rows 1 and 3 have the same prompt, 'a', but differ in 'key'"),
        ([None, 2, 3], "aba", MATCH, "rows 1 and 3"),
        (["", " "], "ab", MATCH, "is empty for all"),
        (["A", 2], "ab", MATCH | {"how": "choice"}, r"row 2 \('b'\): The gold answer 2 is no"),
    ],
)
def test_a_column_that_will_not_do_stops_the_planning(keys, prompts, scorer, message, monkeypatch):
    monkeypatch.delattr(generations.Sampled, "run")
    with pytest.raises(ap.UserError, match=message):
        scores(study(keys, scorer, list(prompts)))


def test_a_function_and_its_columns_must_fit():
    plain = {key: value for key, value in FUNCTION.items() if key != "columns"}
    with pytest.raises(ap.UserError, match=r"takes `rows`.*scorer\.columns"):
        ap.score(["Yes"], plain)
    with pytest.raises(ap.UserError, match="Give their `prompts` too"):
        ap.score(["Yes"], plain | {"columns": []})
    ap.score(["Yes"], plain | {"columns": []}, prompts=[TALK])
    assert list(counting.scored()[0]) == ["text", "prompt", "messages", "thinking"]


def test_a_request_that_failed_is_no_wrong_answer():
    settings = study([1, 2, 3, 4, 5], MATCH)
    endings = (None, "stop", "length", "content_filter")
    replies = [{"response": "1"}, *({"response": None, "finish_reason": each} for each in endings)]
    write("log.jsonl", [{"prompt": f"Question {n}", **each} for n, each in enumerate(replies)])
    entry = {**CONFIG["catalogue"]["base"], "generations": {"source": "log.jsonl"}}
    table = scores({**settings, "catalogue": {**CONFIG["catalogue"], "base": entry}})
    found = dict(table["prompt_id", "correct"].iter_rows())
    assert [found[prompt_id(f"Question {n}")] for n in range(5)] == [1, None, 0, None, None]


def checked(rows):
    write("check.jsonl", rows)
    folder = folder_of(
        study([1], MATCH | {"gold": "answer"}, scorer_check={"source": "check.jsonl"})
    )
    bring_up(folder, stage := folder.stages.text_scores("reference"))
    return pl.read_parquet(stage.outputs[0])


def test_a_check_scores_the_answers_alone():
    row = {"question": "Is it 7?", "answer": "7 ", "correct": 0}
    table = checked([row | {"response": "<think>7</think>No"}, row | {"response": "It is 7"}])
    assert table["text", "correct"].rows() == [("No", 0), ("It is 7", 1)]
    with pytest.raises(ap.UserError, match="no answers under a usual name"):
        checked([row | {"bot_said": "No"}])
