import sys

import polars as pl
import pytest
from in_process import build, plan
from studies import CONFIG, Folder

from aligned_probing import storage
from aligned_probing.base.errors import UserError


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
