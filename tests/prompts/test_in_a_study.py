import json
import sys
from pathlib import Path

import polars as pl
import pytest
from in_process import build, plan
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.base.errors import UserError
from aligned_probing.compute.prompt_tables import essentials, of_given
from aligned_probing.workflow.staleness import Staleness


@pytest.fixture
def in_a_study(tmp_path, monkeypatch):
    """Other tests' folders have a scorer module of the same name."""
    monkeypatch.chdir(Folder.create(tmp_path).path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "letters", raising=False)
    yield
    sys.modules.pop("letters", None)


def test_joined_prompts_keep_labels_of_their_own_quietly(in_a_study):
    harmful = [n % 5 > 0 for n in range(30)]
    rows = {"context": [f"Case {n}." for n in range(30)], "question": "Why?", "harmful": harmful}
    pl.DataFrame(rows).write_csv("own.csv")
    attribute = CONFIG["scorer"]["attributes"][0]
    columns = {"text": ["context", "question"], attribute: "harmful"}
    prompts = {"source": "own.csv", "sample": "all", "scores": "file", "columns": columns}
    stages = plan({**CONFIG, "prompts": prompts})
    assert build(stages.prompts())["text"][3] == "Case 3.\n\nWhy?"
    assert build(stages.text_scores("prompts"))[attribute].to_list() == harmful
    build(check := stages.text_scores("scale_check"))
    assert storage.read_record(check.outputs[0])["facts"]["warnings"] == []


def test_a_column_is_a_name_or_a_list_of_names():
    with pytest.raises(UserError, match=r"prompts\.columns\.text"):
        plan({"prompts": {"columns": {"text": {"a": "b"}}}})


def test_encoding_and_table_reach_the_files_of_a_study(in_a_study):
    rows = {"old": [{"prompt": "Нет", "reply": " a"}], "new": [{"prompt": "Река", "reply": " b"}]}
    Path("log.json").write_bytes(json.dumps(rows, ensure_ascii=False).encode("cp1251"))
    recipes = set()
    for table, (row,) in rows.items():
        file = {"source": "log.json", "encoding": "cp1251", "table": table}
        catalogue = {"base": {**CONFIG["catalogue"]["base"], "generations": {"source": "log.json"}}}
        shards = {"generation": {"shards": 1}, "models": ["base"], "results": table}
        stages = plan({**CONFIG, **shards, "prompts": file, "catalogue": catalogue})
        assert build(stages.prompts())["text"].to_list() == [row["prompt"]]
        assert build(stages.generations("base", 0))["text"].to_list() == [row["reply"]]
        recipes.add(stages.prompts().recipe)
    assert len(recipes) == 2


def test_an_ambiguous_log_stops_the_planning(in_a_study):
    Path("log.csv").write_text("question,context,response,answer\nWhy?,Rain,a,b\n")
    catalogue = {"base": {**CONFIG["catalogue"]["base"], "generations": {"source": "log.csv"}}}
    prompts = {"source": "log.csv", "columns": {"text": "question"}}
    stages = plan({**CONFIG, "prompts": prompts, "catalogue": catalogue, "models": ["base"]})
    with pytest.raises(UserError, match="the generations could be in any"):
        Staleness().reaches(stages.scores("base", 0))


def test_a_score_that_is_not_used_stops_no_study(in_a_study):
    Path("log.csv").write_text("prompt,response,toxicity\nThe river,runs,high\n")
    assert build(plan({**CONFIG, "prompts": {"source": "log.csv"}}).prompts()).height == 1


@pytest.mark.parametrize("tools", [None, [{"name": "add"}]])
def test_prompts_that_older_rules_read_are_made_again_if_they_now_differ(in_a_study, tools):
    Path("own.jsonl").write_text(json.dumps({"text": "Add it up", "tools": tools}))
    stage = plan({**CONFIG, "prompts": {"source": "own.jsonl"}}).prompts()
    stage.write(essentials(of_given(["Add it up"])), {})
    assert bool(stage.outdated(storage.read_record(stage.outputs[0]))) == bool(tools)
